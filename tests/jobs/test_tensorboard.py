"""The event files, as TensorBoard's own reader sees them."""

import pytest
from jobs import train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

pytestmark = pytest.mark.quick


def assert_shows(reader, run):
    reader.Reload()
    losses = reader.Scalars("train/loss")
    assert [event.step for event in losses] == [line["step"] for line in run.steps]
    assert [event.value for event in losses] == pytest.approx(run.losses)
    evaluations = {line["step"]: line["eval"]["loss"] for line in run.lines if "eval" in line}
    assert [event.step for event in reader.Scalars("eval/loss")] == list(evaluations)
    assert [event.value for event in reader.Scalars("eval/loss")] == pytest.approx(list(evaluations.values()))


def test_each_step_appears_once_when_steps_are_redone(tmp_path):
    settings = dict(steps=12, eval_samples=21, eval_every=3, checkpoint_every=3)
    folder = tmp_path / "tensorboard"
    stopped = train(tmp_path, 2, status=75, stop_at=8, **settings)
    watching = EventAccumulator(str(folder))
    assert_shows(watching, stopped)

    stopped.checkpoints[-1].unlink()
    run = train(tmp_path, 1, **settings)
    assert "Continuing after step 6" in run.log
    assert_shows(watching, run)
    assert_shows(EventAccumulator(str(folder)), run)
    assert [event.value for event in watching.Scalars("speed/workers")] == [2] * 6 + [1] * 6

    events = [event for file in sorted(folder.iterdir()) for event in LegacyEventFileLoader(str(file)).Load()]
    losses = [event.step for event in events for value in event.summary.value if value.tag == "train/loss"]
    assert losses == list(range(1, 13)), "even for a reader that forgets nothing"
