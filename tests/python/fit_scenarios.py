"""Usage: fit_scenarios.py FOLDER SCENARIO... Each is a fit, whose outcome goes to FOLDER/SCENARIO.RANK.json."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import torch
from fit_models import (
    Matcher,
    Sentences,
    Tagger,
    Taught,
    dense_parameters,
    digest,
    embed_pairs,
    fit_matcher,
    fit_tagger,
    fit_taught,
    score_pairs,
    tagging_loss,
    two_optimizers,
)

import lockstep

RANK = next((os.environ[name] for name in ("LOCKSTEP_RANK", "OMPI_COMM_WORLD_RANK", "RANK", "SLURM_PROCID")
             if name in os.environ), "0")  # fmt: skip


def exact(out, own=False, **keywords):
    model, data = Tagger(rough=True), Sentences(noisy=True)
    if RANK != "0":
        torch.nn.init.zeros_(model.head.weight)  # Rank 0's weights count.
    keywords |= two_optimizers(model) if own else {"lr": 0.02}
    keywords |= {"exact": True, "micro_batch": 4, "ema": 0.9, "clip_norm": 1, "check_replicas_every": 2}
    result = fit_tagger(model, data, eval_share=0.2, cost=data.length, out=out, checkpoint_every=1, **keywords)
    return {"digest": digest(model), "metrics": result.metrics, "workers": result.workers, "rank": result.rank}


def own(out, **keywords):
    return exact(out, own=True, **keywords)


def stopped(out):
    return own(out.with_name("resumed"), stop_at=3)


def resumed(out):
    return own(out)


def changed_on_one_rank(out, change):
    model = Tagger()
    optimizer = torch.optim.SGD(dense_parameters(model), lr=0.1)

    class Change(lockstep.Callback):
        def on_step(self, step):
            if RANK == "1" and step.step == 3:
                change(model, optimizer)
            elif RANK == "0":
                model.first.weight.data.norm()  # Reading is no change.

    return fit_tagger(model, optimizer=optimizer, callbacks=Change(), out=out).steps


def other_weights(out):
    return changed_on_one_rank(out, lambda model, _: model.head.bias.data.add_(1))


def other_freezing(out):
    return changed_on_one_rank(out, lambda model, _: model.head.bias.requires_grad_(False))


def other_rate(out):
    return changed_on_one_rank(out, lambda _, optimizer: optimizer.param_groups[0].update(lr=0.5))


def lopsided(out):
    """Two ranks are idle, so they never switch that part's mode. They have no callback either."""

    def loss(model, batch):
        model.frozen.eval()
        return tagging_loss(model, batch)

    return fit_tagger(
        Tagger(), loss=loss, micro_batch=12, callbacks=[lockstep.Callback()] * (RANK == "0"), out=out
    ).steps


def gathered(out):
    def metrics(_, batch):
        lengths = batch["real"].sum(1)
        return {"ordered": lockstep.Gather(lambda column: (column * torch.arange(len(column))).sum(), lengths)}

    return fit_tagger(Tagger(), eval_data=Sentences(20), metrics=metrics, out=out).metrics["ordered"]


def matched(out):
    return {name: each.tolist() for name, each in fit_matcher(Matcher(), out=out).named_parameters()}


def matched_exactly(out):
    """A weighted draw, a batch-wide loss with parts, dropout and bf16 weights."""
    model = Matcher(dropout=0.3).bfloat16()
    narrow = lockstep.BatchLoss(
        lambda model, batch: embed_pairs(model, [batch[0].bfloat16(), batch[1].bfloat16(), batch[2]]), score_pairs
    )
    scalars = []

    class Keep(lockstep.Callback):
        def on_step(self, step):
            scalars.append(step.scalars | {"norm": step.grad_norm})

    fit_matcher(model, narrow, out=out, exact=True, batch=12, micro_batch=2, weights=range(24), callbacks=Keep())
    return [digest(model), scalars]


def classified(out):
    """The metrics of `fit`, and those of scikit-learn on what `predict` gives."""
    from sklearn.metrics import f1_score, roc_auc_score

    torch.manual_seed(0)
    points = torch.randn(101, 2)
    labels = (points.sum(1) + torch.randn(101) > 1).float()
    data, model = torch.utils.data.TensorDataset(points, labels), torch.nn.Linear(2, 1)

    def metrics(model, batch):
        scores = model(batch[0])[:, 0]
        return {
            "auc": lockstep.Gather(roc_auc_score, batch[1], scores),
            "f1": lockstep.Gather(f1_score, batch[1], scores > 0),
        }

    def loss(model, batch):
        return torch.nn.functional.binary_cross_entropy_with_logits(model(batch[0])[:, 0], batch[1])

    found = lockstep.fit(
        model, data, loss, eval_data=data, metrics=metrics, batch=8, lr=0.1, exact=True, out=out
    ).metrics
    scores, order = lockstep.predict(model, data, lambda model, batch: (model(batch[0])[:, 0], batch[0]), batch=2)
    assert torch.equal(order, points)
    return [[found["auc"], found["f1"]], [roc_auc_score(labels, scores), f1_score(labels, scores > 0)]]


def taught(out, **keywords):
    model = Taught()
    if RANK == "1":
        model.base.bias.data.zero_()  # Rank 0's frozen weights count too.
    return digest(fit_taught(model, out=out, **keywords))


def taught_across_a_kill(out):
    def die_once(step):
        if step.step == 5 and RANK == "0" and not out.with_name("killed").exists():
            out.with_name("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    return taught(out, after_step=die_once)


def other_predictions(out):
    torch.manual_seed(int(RANK))
    lockstep.predict(torch.nn.Linear(1, 1), torch.ones(4, 1), lambda model, batch: model(batch))


def finished(out):
    return own(out.with_name("resumed"))


def weights_after(out, model, fitted=None):
    fit_tagger(fitted or model, out=out, optimizer="sgd", lr=0.1, bucket_size=64)
    return {name: each.tolist() for name, each in model.named_parameters()}


def plain(out):
    return weights_after(out, Tagger())


def reentrant(out):
    return weights_after(out, Tagger(reentrant=True))


def not_reentrant(out):
    return weights_after(out, Tagger(reentrant=False))


def compiled(out):
    model = Tagger()
    return weights_after(out, model, torch.compile(model, backend="aot_eager", dynamic=True))


def bad_loss(out):
    def loss_that_raises(model, batch):
        if RANK == "1":
            raise ValueError("a mistake in the loss")
        return tagging_loss(model, batch)

    fit_tagger(Tagger(), loss=loss_that_raises, out=out)


def bad_sample(out):
    class Damaged(Sentences):
        def __getitem__(self, index):
            if index in (13, 14, 15, 16, 17):
                raise OSError(f"file {index} is damaged")
            return super().__getitem__(index)

    fit_tagger(Tagger(), Damaged(), out=out, batch=45)


def bad_optimizer(out):
    class Broken(torch.optim.SGD):
        def step(self):
            raise ZeroDivisionError("a mistake in the optimizer")

    model = Tagger()
    fit_tagger(model, optimizer=Broken(model.parameters()), out=out)


def other_data(out):
    fit_tagger(Tagger(), [torch.tensor([int(RANK), index]) for index in range(20)], out=out)


def callback_stops(out):
    class StopOnRankOne(lockstep.Callback):
        def on_step(self, step):
            return step.rank == 1 and step.step == 2

    result = fit_tagger(Tagger(), callbacks=StopOnRankOne(), out=out)
    return {"finished": result.finished, "steps": result.steps}


class Thaw(lockstep.Callback):
    """What a joiner's own script never does: it starts later than the first step."""

    def __init__(self, model, optimizer):
        self.model, self.optimizer, self.calls = model, optimizer, 0

    def on_step(self, step):
        self.calls += 1
        if self.calls == 1:
            self.optimizer.add_param_group({"params": self.model.frozen.requires_grad_().parameters()})
            self.model.rough[1].eval()

    def saved_state(self):
        return self.calls

    def restore_state(self, state):
        self.calls = state


def thawing(model):
    own = two_optimizers(model)
    return own, Thaw(model, own["optimizer"][0])


def survivor(out):
    """Rank 0 dies once. The rest slow down until the worker that takes its place has joined."""
    first_life = not (died := out.with_name("died")).exists()

    class Fault(lockstep.Callback):
        def on_step(self, step):
            if not first_life:
                out.with_name("joined").touch()
            elif RANK == "0" and step.step == 2:
                died.touch()
                os.kill(os.getpid(), 9)
            elif step.step > 2 and not out.with_name("joined").exists():
                time.sleep(0.1)
            return step.step > 2 and not first_life

    model, data = Tagger(rough=True), Sentences(noisy=True)
    job = {"exact": True, "micro_batch": 4, "steps": 2000, "check_replicas_every": 1, "out": out}
    own, thaw = thawing(model)
    result = fit_tagger(model, data, callbacks=[thaw, Fault()], min_workers=1, **job, **own)
    return {"digest": digest(model), "steps": result.steps, "workers": result.workers}


def unbroken(out, steps):
    class Stop(lockstep.Callback):
        def on_step(self, step):
            return step.step == steps

    model, data = Tagger(rough=True), Sentences(noisy=True)
    own, thaw = thawing(model)
    fit_tagger(model, data, callbacks=[thaw, Stop()], exact=True, micro_batch=4, steps=2000, out=out, **own)
    return digest(model)


def endless(out):
    class Announce(lockstep.Callback):
        def on_step(self, step):
            if step.step == 1:
                os.write(1, f"{os.getpid()}\n".encode())
            time.sleep(0.01)

    fit_tagger(Tagger(), callbacks=Announce(), out=out, steps=10**6, loader_threads=2)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for scenario in sys.argv[2:]:
        if RANK == "0":
            os.write(2, f"<{scenario}>\n".encode())
        try:
            outcome = globals()[scenario](folder / scenario)
        except (lockstep.Failed, lockstep.Stopped) as ending:
            if scenario == sys.argv[-1]:
                raise
            outcome = {"status": ending.code}
        (folder / f"{scenario}.{RANK}.json").write_text(json.dumps(outcome))
