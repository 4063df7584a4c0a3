"""lockstep.Table, and `shard` in `fit`."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import jobs
import pytest
import torch
from safetensors.torch import load_file
from table_models import IDS, Clicks, PlainClicks, click_loss, clicks
from torch import nn

import lockstep

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
WHOLE_BATCHES = dict(batch=48, schedule="constant")


def first_rows(**settings):
    lockstep.fit(model := Clicks(), clicks(), click_loss, out="first", steps=1, lr=0, **settings)
    return model.rows()


def plain_loop(model, optimizers, steps, clip_norm=None):
    for _ in range(steps):
        model.zero_grad()
        click_loss(model, clicks()[:]).backward()
        if clip_norm:
            assert nn.utils.clip_grad_norm_(model.parameters(), clip_norm) > clip_norm
        for optimizer in optimizers:
            optimizer.step()


def assert_same_model(model, plain):
    torch.testing.assert_close(model.rows(), plain.rows(), rtol=0, atol=1e-5)
    torch.testing.assert_close(model.head.state_dict(), plain.head.state_dict(), rtol=0, atol=1e-5)


@pytest.mark.parametrize(("name", "kind"), [("adamw", torch.optim.AdamW), ("adagrad", torch.optim.Adagrad)])
def test_a_table_trains_as_an_embedding_with_the_same_first_values(name, kind):
    plain = PlainClicks(first_rows())
    plain_loop(plain, [kind(plain.parameters(), 0.02, eps=1e-4, weight_decay=0)], 12, clip_norm=0.02)
    settings = dict(optimizer=name, lr=0.02, epsilon=1e-4, clip_norm=0.02, micro_batch=7, shard="all")
    lockstep.fit(model := Clicks(), clicks(), click_loss, steps=12, **settings, **WHOLE_BATCHES)
    assert_same_model(model, plain)


def test_a_table_has_an_optimizer_of_its_own_beside_the_scripts():
    plain = PlainClicks(first_rows())
    plain_loop(plain, [torch.optim.SGD(plain.rows(), 0.5, 0.9), torch.optim.RMSprop(plain.head.parameters())], 8)
    model = Clicks(optimizer="sgd", lr=0.5)
    lockstep.fit(model, clicks(), click_loss, optimizer=torch.optim.RMSprop(model.head.parameters()), steps=8, batch=48)
    assert_same_model(model, plain)


def test_first_values_depend_on_the_seed_and_the_table():
    users, items = first_rows()
    assert not torch.equal(first_rows(seed=1, fresh=True)[0], users)
    assert 0.25 < items.std() < 0.33
    assert items.abs().max() <= 0.5
    assert len(torch.cat([users.flatten(), items.flatten()]).unique()) == IDS * 10


def test_a_frozen_table_stays_as_it_is():
    model = Clicks()
    model.users.requires_grad_(False)
    lockstep.fit(model, clicks(), click_loss, steps=2)
    assert [torch.equal(*pair) for pair in zip(model.rows(), first_rows(), strict=True)] == [True, False]


def test_trained_rows_are_saved_copied_loaded_and_trained_on():
    out = lockstep.fit(model := Clicks(), clicks(), click_loss, eval_share=0.2, steps=6, lr=0.1, ema=0.5).out
    loaded, from_state = Clicks(), Clicks()
    loaded.twin = loaded.items
    loaded.load_state_dict(load_file(out / "model.safetensors") | {"twin.anchor": torch.empty(0)})
    from_state.load_state_dict(state := model.state_dict())
    state["items.weight"].zero_()
    table = pickle.loads(pickle.dumps(model.items))
    assert torch.equal(table(torch.arange(IDS)), model.rows()[1])
    lockstep.fit(again := copy.deepcopy(model), clicks(), click_loss, out="again", steps=1, lr=0, seed=5)
    assert torch.equal(again.items(torch.tensor([-7])), model.items(torch.tensor([-7])))  # It was never updated.
    for each in (loaded, from_state, again):
        assert torch.equal(each(clicks()[:]), model(clicks()[:]))
    assert torch.equal(lockstep.predict(model, clicks(), lambda net, batch: net(batch)), model(clicks()[:]))


def test_load_best_gives_the_averaged_rows_and_weights_that_were_evaluated():
    settings = dict(eval_data=clicks(), steps=6, eval_every=2, lr=0.1, ema=0.5, shard="all")
    out = lockstep.fit(Clicks(), clicks(), click_loss, **settings).out
    best = min(line["eval"]["loss"] for line in jobs.Run(out).lines if "eval" in line)
    assert click_loss(lockstep.load_best(Clicks(), out), clicks()[:]).item() == pytest.approx(best, abs=1e-6)


def test_a_run_that_a_callback_stops_leaves_its_rows_in_the_model():
    class Stops(lockstep.Callback):
        def on_step(self, step):
            return step.step == 3

    lockstep.fit(stopped := Clicks(), clicks(), click_loss, steps=9, callbacks=Stops(), **WHOLE_BATCHES)
    lockstep.fit(short := Clicks(), clicks(), click_loss, steps=3, out="short", **WHOLE_BATCHES)
    assert_same_model(stopped, short)


def test_after_a_stop_the_rows_are_the_checkpoints_and_after_a_failure_they_are_not_guessed(failure):
    with pytest.raises(lockstep.Stopped):
        lockstep.fit(model := Clicks(), clicks(), click_loss, steps=9, stop_at=3, **WHOLE_BATCHES)
    lockstep.fit(short := Clicks(), clicks(), click_loss, steps=3, out="short", **WHOLE_BATCHES)
    assert_same_model(model, short)

    def fit(**keywords):
        return lockstep.fit(model, clicks(), click_loss, steps=9, **WHOLE_BATCHES, **keywords)

    failure(lambda: fit(callbacks=Peeks(lambda: 1 / 0)), 1)
    with pytest.raises(RuntimeError, match="rows are in the checkpoints of 'runs/Clicks'"):
        model.rows()
    assert "rows are in the checkpoints" in failure(lambda: fit(out="other"), 2)
    assert fit().finished


def test_a_frozen_copy_of_a_table_starts_equal_to_it():
    model = Clicks()
    model.reference = copy.deepcopy(model.items).requires_grad_(False)
    lockstep.fit(model, clicks(), click_loss, steps=1, lr=0)
    assert torch.equal(model.reference(torch.arange(IDS)), model.rows()[1])


def test_a_compiled_model_may_differentiate_a_tables_output_in_evaluation_too():
    def adversarial(model, batch):
        rows = model.items(batch["user"])
        (slope,) = torch.autograd.grad(rows.square().sum(), rows)
        return click_loss(model, batch) + (rows + slope).square().mean()

    plain = PlainClicks(first_rows())
    for _ in range(3):
        plain.zero_grad()
        adversarial(plain, clicks()[:]).backward()
        torch.optim.SGD(plain.parameters(), 0.5).step()
    settings = dict(optimizer="sgd", momentum=0, lr=0.5, steps=3, eval_data=clicks(), **WHOLE_BATCHES)
    lockstep.fit(torch.compile(model := Clicks(), backend="aot_eager"), clicks(), adversarial, **settings)
    assert_same_model(model, plain)


def test_a_penalty_over_all_parameters_is_refused(failure):
    def penalised(model, batch):
        return click_loss(model, batch) + sum(each.square().sum() for each in model.parameters())

    assert "which does not reach its rows" in failure(lambda: lockstep.fit(Clicks(), clicks(), penalised), 2)


class Peeks(lockstep.Callback):
    def __init__(self, peek):
        self.on_step = lambda step: peek() and None


def undeclared(model):
    model.items.ids = "seen"
    return dict(batch=1)


def tied(model):
    model.head[2].weight.data = model.head[0].weight.data.view(-1)[:8].view(1, 8)
    return dict(shard="optimizer")


def clamped(model):
    model.head.register_forward_pre_hook(lambda head, _: head[0].weight.data.clamp_(-0.01, 0.01) is None or None)
    return dict(shard="optimizer")


@pytest.mark.parametrize(
    ("prepare", "status", "words"),
    [
        (undeclared, 2, "the table 'items' was asked for the id"),
        (
            lambda model: setattr(model.items, "ids", "shares") or {},
            2,
            "the table 'items' has ids of type torch.float32",
        ),
        (
            lambda model: setattr(model.items, "ids", "item") or {},
            2,
            "`ids` of the table 'items' has 'item', which is no",
        ),
        (lambda model: dict(callbacks=Peeks(model.rows)), 2, "only a step or an evaluation can read it"),
        (lambda model: dict(callbacks=Peeks(model.state_dict)), 1, "it cannot be saved or copied"),
        (
            lambda model: dict(optimizer=torch.optim.SGD(model.parameters())),
            2,
            "Give that Table an `optimizer` and an `lr`",
        ),
        (
            lambda model: dict(optimizer=torch.optim.SGD(model.parameters()), shard="all"),
            2,
            "only a built-in optimizer's",
        ),
        (
            lambda model: dict(callbacks=Peeks(lambda: model.items.anchor.detach().mul_(2) is None)),
            2,
            "not reach its rows",
        ),
        (tied, 2, "shares its memory with another tensor"),
        (clamped, 2, "forward changed a weight"),
    ],
)
def test_what_cannot_be_right_is_refused(failure, prepare, status, words):
    model = Clicks()
    assert words in failure(lambda: lockstep.fit(model, clicks(), click_loss, steps=2, **prepare(model)), status)


def test_a_resume_with_other_tables_is_refused(failure):
    with pytest.raises(lockstep.Stopped):
        lockstep.fit(Clicks(), clicks(), click_loss, steps=4, stop_at=2)
    said = failure(lambda: lockstep.fit(Clicks(lr=0.3), clicks(), click_loss, steps=4), 2)
    assert "and now has width 6, bound 0.5, optimizer adamw, lr 0.3" in said
    model = Clicks()
    model.renamed = model._modules.pop("items")
    assert "also has 'model/items." in failure(lambda: lockstep.fit(model, clicks(), click_loss, steps=4), 2)


def test_one_hash_with_thawing_masters_and_callbacks_however_a_run_is_sharded_and_resumed():
    def run(out, workers, *flags, status=0):
        script = Path(__file__).with_name("table_models.py")
        command = [jobs.LOCKSTEP, "run", "-n", str(workers), script, f"--out={out}", *flags]
        done = subprocess.run(
            command,
            env=os.environ | {"LOCKSTEP_PYTHON": sys.executable, "PYTHONPATH": str(jobs.BUILD / "python")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return {line for line in done.stdout.splitlines() if "rows" in line}

    expected = run("alone", 1)
    run("moved", 3, "--shard=all", "--stop-at=5", "--transport=tcp", status=75)
    assert run("moved", 2, "--shard=optimizer", "--copies=1") == expected
    assert jobs.Run(Path("moved")).hash == jobs.Run(Path("alone")).hash
