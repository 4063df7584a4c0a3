"""lockstep.fit as a job of one, inside this process."""

import json
import os
import random
import re
import threading
from pathlib import Path

import numpy
import pytest
import torch
from fit_models import (
    Sentences,
    Tagger,
    dense_parameters,
    digest,
    fit_tagger,
    numbers,
    pad,
    squares,
    tagging_loss,
    two_optimizers,
)
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn, optim
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import lockstep

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("in_scratch_folder")]


def lines_of(result):
    return [json.loads(line) for line in (result.out / "metrics.jsonl").read_text().splitlines()]


def trained(model):
    return [each for each in model.parameters() if each.requires_grad]


def with_one_cycle(model):
    optimizer = optim.SGD(trained(model), lr=0.1, momentum=0.9)
    return {"optimizer": [optimizer], "scheduler": optim.lr_scheduler.OneCycleLR(optimizer, 0.2, total_steps=7)}


@pytest.mark.parametrize(
    ("make", "sparse"),
    [
        (two_optimizers, True),
        (with_one_cycle, False),
        (lambda model: {"optimizer": [optim.Adagrad(trained(model), lr=0.1)]}, True),
        (lambda model: {"optimizer": [optim.Adam(trained(model), lr=0.01, amsgrad=True, fused=True)]}, False),
    ],
)
def test_own_optimizers_do_what_they_do_in_a_plain_loop_across_a_resume(make, sparse):
    expected = Tagger()
    expected.table.sparse = sparse
    own, data = make(expected), Sentences()
    rates = []
    for _ in range(7):
        total, weight = tagging_loss(expected, pad([data[index] for index in range(len(data))]))
        expected.zero_grad()
        (total / weight).backward()
        rates.append(own["optimizer"][0].param_groups[0]["lr"])
        for each in [*own["optimizer"], *([own["scheduler"]] if "scheduler" in own else [])]:
            each.step()

    model = Tagger()
    with pytest.raises(lockstep.Stopped):
        fit_tagger(model, batch=45, micro_batch=10, stop_at=3, **make(model))
    model = Tagger()
    result = fit_tagger(model, batch=45, micro_batch=10, **make(model))
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=1e-4)
    assert [line["lr"] for line in lines_of(result)] == rates


def test_the_module_ends_as_the_saved_model_and_the_process_as_it_was():
    model = Tagger(rough=True)
    frozen = model.frozen.weight.clone()
    before = torch.get_rng_state(), random.getstate(), torch.get_num_threads()
    result = fit_tagger(model, ema=0.9, exact=True)
    saved = load_file(result.out / "model.safetensors")
    torch.testing.assert_close(saved, dict(model.state_dict()), rtol=0, atol=0)
    assert "cache" not in saved and int(saved["rough.0.num_batches_tracked"]) == 7
    assert torch.equal(model.frozen.weight, frozen) and model.first.weight is model.second.weight
    assert all(each.grad is None for each in model.parameters())
    save_file(dict(model.named_buffers()), "buffers.safetensors")  # It refuses tensors that share memory.
    assert torch.equal(torch.get_rng_state(), before[0]) and (random.getstate(), torch.get_num_threads()) == before[1:]
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_graph_that_the_script_still_holds_takes_no_part():
    model, reached = Tagger(), []
    held = model.first.weight.clone()
    # Such a node also keeps the CUDA stream on which it was made, and so would not be ordered with ours.
    held.grad_fn.next_functions[0][0].register_hook(lambda *_: reached.append(True))
    fit_tagger(model)
    assert not reached and not torch.equal(model.first.weight, held)


def test_samples_are_seeded_by_index_and_epoch_in_other_processes():
    class Draws:
        def __len__(self):
            return 8

        def __getitem__(self, index):
            return index, os.getpid(), torch.rand(()).item(), numpy.random.rand(), random.random()

    def draws(out, **settings):
        seen = []

        def loss(model, batch):
            assert os.getpid() not in batch[1]
            seen.extend(zip(*(batch[column].tolist() for column in (0, 2, 3, 4)), strict=True))
            return model.weight.sum()

        lockstep.fit(nn.Linear(1, 1, bias=False), Draws(), loss, epochs=2, out=out, **settings)
        return sorted(seen)

    first = draws("a", batch=8)
    assert len({draw for _, *three in first for draw in three}) == 2 * 8 * 3
    assert draws("b", batch=4, micro_batch=1, loader_threads=3) == first
    assert draws("c", batch=8, seed=1) != first


@pytest.mark.parametrize("where", ["input", "forward", "recomputation"])
def test_memory_running_out_only_splits_the_batch(where, capfd):
    ballast = 1 << 18  # Floats for each sample: 1 MiB.

    def weights(**settings):
        torch.manual_seed(0)
        model = nn.Linear(2, 1)

        def layer(inputs):
            if where == ("recomputation" if torch.is_grad_enabled() else "forward"):
                torch.empty(len(inputs) * ballast)
            return model(inputs)

        data = [(each, torch.zeros(ballast if where == "input" else 0)) for (each,) in numbers()]
        loss = lambda _, batch: checkpoint(layer, batch[0].requires_grad_(), use_reentrant=True).square().mean()  # noqa: E731
        lockstep.fit(model, data, loss, batch=16, steps=3, **settings)
        return model.state_dict()

    torch.testing.assert_close(weights(out="tight", memory_limit="14MiB"), weights(out="roomy"))
    assert "ran out of memory in step 1" in capfd.readouterr().err


def test_an_exception_in_backward_shows_its_traceback(failure):
    def hook_that_raises(_):
        raise KeyError("in a hook")

    model = nn.Linear(2, 1)
    model.weight.register_hook(hook_that_raises)
    said = failure(lambda: lockstep.fit(model, numbers(), squares), 1)
    assert said.count("Traceback") == 1 and "in hook_that_raises" in said and "rank 0" in said


def test_a_loader_that_dies_ends_the_job(failure):
    class Crashing(Sentences):
        def __getitem__(self, index):
            return os._exit(3) if index == 14 else super().__getitem__(index)

    assert re.search(r"died 3 times on the samples.* 14\b", failure(lambda: fit_tagger(Tagger(), Crashing()), 1))


def test_metrics_callbacks_and_a_plateau():
    class Record(lockstep.Callback):
        def __init__(self):
            self.steps, self.evaluations = [], []

        def on_step(self, step):
            self.steps.append((step.step, step.loss, step.lr))

        def on_evaluation(self, evaluation):
            self.evaluations.append(evaluation.step)

    def metrics(model, batch):
        assert not model.training and not torch.is_grad_enabled()
        return {"loss": 1.0, "mean": batch[0][:, 0].mean(), "ratio": lockstep.Sum(len(batch[0]), 1)}

    model, record = nn.Linear(2, 1), Record()
    optimizer = optim.SGD(model.parameters(), lr=0.5)
    plateau = optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
    result = lockstep.fit(
        model, numbers(), squares, eval_data=numbers(11), metrics=metrics, callbacks=[record],
        optimizer=optimizer, scheduler=plateau, batch=8, epochs=3,
    )  # fmt: skip
    assert result.metrics == pytest.approx({"loss": 1, "mean": numbers(11)[:][0][:, 0].mean().item(), "ratio": 5.5})
    assert record.evaluations == [2, 4, 6]
    assert [rate for _, _, rate in record.steps] == [0.5] * 4 + [0.25] * 2
    assert record.steps == [(line["step"], line["loss"], line["lr"]) for line in lines_of(result) if "loss" in line]


def test_a_part_in_evaluation_mode_stays_in_it():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2).eval())
    lockstep.fit(model, numbers(), squares, eval_data=numbers(), batch=1, epochs=2)
    assert model.training and model[1].num_batches_tracked == 0


def test_other_threads_run_while_the_trainer_waits_for_input():
    asked, answer = os.pipe(), os.pipe()

    class Waiting(Sentences):
        fingerprint = "v1"

        def __getitem__(self, index):
            os.write(asked[1], b"?")
            os.read(answer[0], 1)
            return super().__getitem__(index)

    def answer_all():
        while os.read(asked[0], 1) == b"?":
            os.write(answer[1], b"!")

    thread = threading.Thread(target=answer_all, daemon=True)
    thread.start()
    assert fit_tagger(Tagger(), Waiting()).steps == 7
    os.write(asked[1], b".")
    thread.join()
    for descriptor in (*asked, *answer):
        os.close(descriptor)


def test_every_flag_of_worker_is_a_keyword(capfd):
    with pytest.raises(SystemExit) as ending:
        fit_tagger(Tagger(), argv=["--help"])
    assert ending.value.code == 0
    flags = {flag.replace("-", "_") for flag in re.findall(r"^ +--([a-z0-9-]+)", capfd.readouterr().out, re.M)}
    parameters = {"model", "data", "eval_data", "optimizer"}
    assert flags - {"help", "version"} == parameters | set(lockstep.Settings.__annotations__)


def test_a_runs_job_file_and_flags_override_keywords():
    first, second = Tagger(), Tagger()
    fit_tagger(first, out="first", lr=0.05, batch=9)
    assert fit_tagger(second, argv=["first/job.toml", "--out", "second"]).out.name == "second"
    assert digest(first) == digest(second)


def test_a_run_is_not_continued_with_another_optimizer(failure):
    def run(make):
        model = Tagger()
        fit_tagger(model, optimizer=make(dense_parameters(model)))

    run(lambda parameters: optim.SGD(parameters, lr=0.1))
    assert "was SGD and is now Adam" in failure(lambda: run(optim.Adam), 2)
    assert "was 0.1 and is now 0.2" in failure(lambda: run(lambda parameters: optim.SGD(parameters, lr=0.2)), 2)
    assert "of another model" in failure(lambda: run(lambda _: "adamw"), 2)


def test_a_run_is_continued_by_a_torch_whose_optimizer_has_other_options(failure):
    def run(steps, new={}, **options):  # noqa: B006
        model = Tagger()
        optimizer = optim.AdamW(dense_parameters(model), **options)
        optimizer.defaults |= new
        return fit_tagger(model, optimizer=optimizer, steps=steps)

    run(2, weight_decay=0, foreach=True, new={"gone": True})
    assert run(3, weight_decay=0.0, new={"added": True}).steps == 3
    assert "was 0.0 and is now 0.1" in failure(lambda: run(4, weight_decay=0.1), 2)


def fit_on_leaves(data, layers=1, **keywords):
    model = nn.Sequential(*(nn.Linear(1, 1) for _ in range(layers)))
    return lockstep.fit(model, data, lambda model, _: model(torch.ones(1)).sum(), collate=list, steps=1, **keywords)


def test_a_run_is_not_continued_with_a_part_of_its_model(failure):
    fit_on_leaves([1], layers=3)
    assert "also has 'model/2." in failure(lambda: fit_on_leaves([1], layers=2), 2)


@pytest.mark.parametrize(
    ("first", "second"), [("one", "two"), ({"n": 1}, {"n": 2}), (0.5, 0.75), (numpy.zeros(9), numpy.ones(9))]
)
def test_data_without_tensors_is_told_apart(first, second, failure):
    fit_on_leaves([first])
    assert "a run on other data" in failure(lambda: fit_on_leaves([second]), 2)


@pytest.mark.parametrize("folder", ["/here", "/moved"])
def test_data_is_described_as_stored_runs_have_it(folder):
    sample = (torch.arange(200.0), f"{folder}/é.jpg", b"x", 3, 0.1, numpy.arange(200))
    with safe_open(next((fit_on_leaves([sample]).out / "checkpoints").glob("step-*")), "pt") as file:
        assert file.metadata()["data"] == "1 sample (fingerprint 61b396872900ebb2)"


def test_a_failed_start_leaves_a_finished_runs_summary(failure):
    summary = fit_on_leaves([1], eval_data=[1]).out / "summary.json"
    before = summary.read_text()
    failure(lambda: fit_on_leaves([1], eval_data=[1], metrics=lambda *_: 1 / 0), 1)
    assert summary.read_text() == before


def test_an_update_that_failed_half_way_is_not_saved(failure):
    class Spoiling(optim.SGD):
        def step(self):
            super().step()
            raise ValueError("half way")

    model = Tagger()
    assert "half way" in failure(
        lambda: fit_tagger(model, out="spoiled", optimizer=Spoiling(dense_parameters(model))), 1
    )
    assert not list(Path("spoiled").rglob("*.safetensors"))


class Rebinding(nn.Linear):
    def __init__(self):
        super().__init__(2, 1)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, inputs):
        self.calls = self.calls.expand(2)
        return super().forward(inputs)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (lambda _: {"model": nn.Sequential(nn.Linear(2, 2), nn.SyncBatchNorm(2))}, "Use BatchNorm"),
        (lambda model: {"model": nn.DataParallel(model)}, "Pass its .module"),
        (lambda _: {"model": nn.LazyLinear(2)}, "on one batch first"),
        (lambda _: {"model": nn.Embedding(2, 2, max_norm=1)}, "max_norm"),
        (lambda _: {"model": Rebinding()}, "'calls' was replaced by one of another shape"),
        (lambda _: {"data": {1, 2}}, "Give it __len__ and __getitem__"),
        (lambda _: {"data": DataLoader(numbers())}, "Pass its .dataset"),
        (lambda _: {"data": "part0.parquet"}, "is the path 'part0.parquet'"),
        (lambda _: {"data": {"train": numbers()}}, "Pass one of its data sets"),
        (lambda _: {"on_host": ["lengths"]}, "no key, position or attribute"),
        (lambda _: {"loss": lambda model, batch: lockstep.Sum(squares(model, batch), -1)}, "has the weight -1"),
        (lambda _: {"eval_data": []}, "`eval_data` is empty"),
        (lambda _: {"loss": nn.MSELoss()}, "lambda model, batch"),
        (lambda _: {"loss": lambda model, batch: model(batch[0])}, "of shape [16, 1]"),
        (lambda _: {"cost": lambda index: index}, "0.0 for sample 0"),
        (lambda _: {"constant_buffers": ["typo"]}, "matches nothing"),
        (lambda _: {"learning_rate": 1}, "did you mean lr?"),
        (lambda _: {"batch": 0}, "lockstep.fit: batch"),
        (lambda model: {"optimizer": optim.LBFGS(model.parameters())}, "keep your own loop"),
        (lambda _: {"optimizer": optim.SGD(nn.Linear(1, 1).parameters())}, "no parameter of the model"),
        (lambda model: {"optimizer": optim.SGD(model.parameters()), "lr": 0.5}, "brings its own optimizer"),
    ],
)
def test_what_cannot_work_is_refused_with_the_alternative(changes, words, failure):
    model = nn.Linear(2, 1)
    said = failure(lambda: lockstep.fit(**{"model": model, "data": numbers(), "loss": squares} | changes(model)), 2)
    assert words in said and "Traceback" not in said
