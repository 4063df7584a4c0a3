"""lockstep.BatchLoss on one worker. test_fit_jobs.py has it on several."""

import jobs
import pytest
import torch
from fit_models import Matcher, digest, embed_pairs, fit_matcher, matched_in_a_plain_loop, pairs, score_pairs

import lockstep

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("in_scratch_folder")]


@pytest.mark.parametrize("micro_batch", ["auto", 5, 1])
def test_the_negatives_are_the_whole_batch(tmp_path, micro_batch):
    model = fit_matcher(Matcher(), micro_batch=micro_batch, eval_data=pairs(), out="run")
    torch.testing.assert_close(model.state_dict(), matched_in_a_plain_loop(Matcher(), 3).state_dict())
    first = jobs.Run(tmp_path / "run").steps[0]
    assert first["loss"] == pytest.approx(first["scalars"]["left"] + first["scalars"]["right"])


def test_forward_is_replayed_with_its_dropout_when_memory_is_short(capfd):
    settings = dict(exact=True, micro_batch=2, steps=2)
    free = fit_matcher(Matcher(0.3, 50_000), out="free", **settings)
    held = fit_matcher(Matcher(0.3, 50_000), out="held", memory_limit="17MiB", **settings)
    assert "forward is now run again" in capfd.readouterr().err
    assert digest(held) == digest(free)


def test_a_clamped_temperature_and_a_layer_that_is_thawed_train_as_in_a_plain_loop():
    def score(model, *rows):
        model.sharpness.data.clamp_(max=1.5)
        return score_pairs(model, *rows)

    class Thaw(lockstep.Callback):
        def on_step(self, step):
            model.right.requires_grad_(True)

    model, expected, loss = Matcher(), Matcher(), lockstep.BatchLoss(embed_pairs, score)
    for each in (model, expected):
        each.right.requires_grad_(False)
    fit_matcher(model, loss, micro_batch=5, callbacks=Thaw())
    matched_in_a_plain_loop(expected, 1, loss).right.requires_grad_(True)
    torch.testing.assert_close(model.state_dict(), matched_in_a_plain_loop(expected, 2, loss).state_dict())


def test_score_is_given_only_whole_batches():
    sizes = set()

    def score(model, mine, everyone, first):
        sizes.add(len(everyone[0]))
        return score_pairs(model, mine, everyone, first)

    fit_matcher(Matcher(), lockstep.BatchLoss(embed_pairs, score), out="run")
    assert sizes == {24}


def writes(model, batch):
    model.right.weight.data.mul_(0.9)
    return embed_pairs(model, batch)


@pytest.mark.parametrize(
    ("embed", "score", "cause"),
    [
        (embed_pairs, lambda model, mine, everyone, first: mine[0].sum(1), "what `score` returns is of shape [24]"),
        (embed_pairs, lambda model, *_: {"total": model.sharpness}, 'what is to be minimised as "loss"'),
        (lambda model, batch: {"left": batch[0]}, score_pairs, "`embed` must return a tuple of tensors"),
        (lambda model, batch: (model.right(batch[0]).T,), score_pairs, "needs a row for each sample"),
        (lambda model, batch: (batch[0] @ batch[0].T,), lambda model, *_: model.sharpness, "of one shape in all"),
        (writes, score_pairs, "'right.weight' was changed in `embed`"),
    ],
)
def test_a_wrong_use_is_refused_before_any_step(tmp_path, failure, embed, score, cause):
    assert cause in failure(lambda: fit_matcher(Matcher(), lockstep.BatchLoss(embed, score), out="run"), 2)
    assert not jobs.Run(tmp_path / "run").has_begun
