"""A start never ignores, in silence, what was changed since the last one."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from fit_models import digest, numbers, squares
from safetensors.torch import load_file
from torch import nn, optim
from torch.optim import lr_scheduler

import lockstep

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("in_scratch_folder")]


def net(activation=nn.Tanh):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 2), activation(), nn.Linear(2, 1))


def run(steps, schedule=None, head_lr=0.1, **keywords):
    model = net()
    optimizer = optim.SGD(
        [{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": head_lr}], lr=1e-2, momentum=0.5
    )
    scheduler = schedule(optimizer, steps) if schedule else ()
    result = lockstep.fit(model, numbers(), squares, steps=steps, optimizer=optimizer, scheduler=scheduler, **keywords)
    return [json.loads(line)["lr"] for line in (result.out / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    "schedule",
    [
        lr_scheduler.CosineAnnealingLR,
        lambda optimizer, steps: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=steps),
        lambda optimizer, steps: lr_scheduler.SequentialLR(
            optimizer, [lr_scheduler.ConstantLR(optimizer), lr_scheduler.PolynomialLR(optimizer, steps)], [1]
        ),
    ],
)
def test_a_scheduler_of_another_length_is_refused(schedule, failure):
    with pytest.raises(lockstep.Stopped):
        run(4, schedule, stop_at=2)
    assert run(4, schedule) == run(4, schedule, out="unbroken")
    assert "of scheduler 1 was" in failure(lambda: run(8, schedule), 2)


def test_a_run_stored_in_format_1_continues_with_a_warning_that_it_lacks_its_first_options(capfd):
    """The folder was made by the first release's `fit`, with stop_at=2. It must never be made again."""
    shutil.copytree(Path(__file__).with_name("fit-format-1"), "old")
    run(4, lr_scheduler.CosineAnnealingLR, out="old")
    assert "come from the checkpoint" in capfd.readouterr().err
    run(4, lr_scheduler.CosineAnnealingLR, out="new")
    torch.testing.assert_close(load_file("old/model.safetensors"), load_file("new/model.safetensors"))


def test_a_longer_lambda_schedule_takes_over_at_once():
    def linear(optimizer, steps):
        return lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)

    run(4, linear)
    assert run(8, linear)[4:] == pytest.approx([0.01 * (1 - step / 8) for step in range(4, 8)])


def test_an_edited_rate_of_a_group_is_refused(failure):
    run(2)
    assert "lr of parameter group 2 of optimizer 1 was 0.1 and is now 0.3" in failure(lambda: run(4, head_lr=0.3), 2)


def test_a_second_call_may_bring_the_same_optimizer_as_the_first_left_it():
    model = net()
    optimizer = optim.SGD(model[0].parameters(), lr=0.1)

    class Grow(lockstep.Callback):
        def on_step(self, step):
            if step.step == 1:
                optimizer.add_param_group({"params": model[2].parameters()})

    own = {"optimizer": optimizer, "scheduler": lr_scheduler.ExponentialLR(optimizer, 0.5), "callbacks": Grow()}
    for steps in (2, 4):
        assert lockstep.fit(model, numbers(), squares, steps=steps, **own).steps == steps
    assert [group["lr"] for group in optimizer.param_groups] == pytest.approx([0.1 / 16, 0.1 / 8])


def absolutes(model, batch):
    return model(batch[0]).abs().mean()


@pytest.mark.parametrize(("activation", "loss"), [(nn.ReLU, squares), (nn.Tanh, absolutes)])
def test_an_edited_script_is_warned_and_can_start_afresh(activation, loss, capfd, monkeypatch):
    old = (lockstep.fit(net(), numbers(), squares).out / "model.safetensors").read_bytes()
    lockstep.fit(net(), numbers(), squares)
    said = capfd.readouterr().err
    assert "NOTHING WAS TRAINED" in said and "EDITED" not in said
    lockstep.fit(net(activation), numbers(), loss)
    said = capfd.readouterr().err
    assert "HAS BEEN EDITED" in said and "fresh=True" in said

    out = lockstep.fit(anew := net(activation), numbers(), loss, lr=0.1, fresh=True).out
    lockstep.fit(elsewhere := net(activation), numbers(), loss, lr=0.1, out="elsewhere")
    assert digest(anew) == digest(elsewhere) and len((out / "metrics.jsonl").read_text().splitlines()) == 1
    assert (out / "earlier/1/model.safetensors").read_bytes() == old
    assert lockstep.fit(net(), numbers(), squares, epochs=2, out=out / "earlier/1").steps == 2

    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    lockstep.fit(net(activation), numbers(), loss, lr=0.1, fresh=True)
    assert not (out / "earlier/2").exists() and "fresh = false" in (out / "job.toml").read_text()


class Countdown(lockstep.Callback):
    def __init__(self):
        self.left = torch.tensor(5)

    def on_step(self, step):
        self.left -= 1
        return lockstep.FINISH if self.left == 0 else step.step == 2

    def saved_state(self):
        return {"left": self.left}

    def restore_state(self, state):
        self.left = state["left"]


def test_a_callback_keeps_its_state_and_finishes_the_run_for_good(capfd):
    def start(callbacks, steps=20):
        return lockstep.fit(net(), numbers(), squares, eval_data=numbers(), callbacks=callbacks, steps=steps)

    paused = start(Countdown())
    assert (paused.finished, paused.steps) == (False, 2) and not (paused.out / "model.safetensors").exists()
    for steps in (20, 20, 30):
        ended = start(Countdown(), steps)
        assert (ended.finished, ended.steps) == (True, 5) and (ended.out / "model.safetensors").exists()
    start(())
    assert "state of a callback Countdown" in capfd.readouterr().err


def test_a_buffer_that_the_script_now_fills_otherwise_earns_a_warning(capfd):
    for steps, temperature in enumerate([1.0, 1.0, 5.0], 1):
        assert "'temperature'" not in capfd.readouterr().err
        (model := net()).register_buffer("temperature", torch.tensor(temperature))
        lockstep.fit(model, numbers(), squares, steps=steps)
    assert "['temperature'] with other values" in capfd.readouterr().err
