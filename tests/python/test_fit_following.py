"""What a script does around the trainer, beyond the habits that test_habits.py draws."""

import json
import os
import struct

import pytest
import torch
from fit_models import numbers, squares
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils.rnn import pack_sequence

import lockstep
from lockstep._fit_batches import pack, unpack
from lockstep._fit_model import moved

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("in_scratch_folder")]


def test_a_run_that_made_no_update_has_not_finished(failure):
    weightless = lambda *_: lockstep.Sum(0.0, 0)  # noqa: E731
    assert "nothing was trained" in failure(lambda: lockstep.fit(nn.Linear(2, 1), numbers(), weightless, out="run"), 1)
    assert not os.path.exists("run/model.safetensors")


@pytest.mark.parametrize("change", ["shape", "in place, unforeseen"])
def test_a_write_that_cannot_be_followed_is_refused_and_the_run_stays_usable(change, failure):
    def run(spoils):
        model, calls = nn.Linear(2, 1), []

        def loss(model, batch):
            calls.append(True)
            value = squares(model, batch) if change == "shape" else model(batch[0]).sum() / len(batch[0])
            if spoils and len(calls) > 4:
                if change == "shape":
                    model.bias.data = torch.zeros(3)
                else:
                    model.bias.detach().mul_(0.5)
            return value

        return lockstep.fit(model, numbers(), loss, batch=16, micro_batch=8, steps=4)

    said = failure(lambda: run(True), 2)
    assert "in step 3" in said and "'bias'" in said
    assert run(False).steps == 4


def test_the_file_keeps_views_tied_under_an_average_and_a_limit():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = nn.Parameter(model[0].weight.t())
    result = lockstep.fit(model, numbers(), squares, steps=5, lr=0.1, ema=0.9, memory_limit="1GiB", eval_data=numbers())
    saved = load_file(result.out / "model.safetensors")
    assert torch.equal(saved["0.weight"], saved["1.weight"].t()) and torch.equal(saved["0.weight"], model[0].weight)
    assert model[0].weight.data_ptr() == model[1].weight.data_ptr()


def test_views_stay_tied_on_another_device():
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 2))
    model[1].weight = nn.Parameter(model[0].weight.t())
    # To `to`, this is another device than "cpu", so it copies each parameter as it would for a card.
    there = moved(model, "cpu:0")
    assert there[0].weight.data_ptr() == there[1].weight.data_ptr() and there[1].weight.stride() == (1, 2)


def test_a_write_in_evaluation_does_not_reach_the_weights():
    def weights(out, **keywords):
        def metrics(model, _):
            model.weight.data.zero_()
            return {"loss": 0.0}

        torch.manual_seed(0)
        model = nn.Linear(2, 1)
        lockstep.fit(model, numbers(), squares, metrics=metrics, batch=4, epochs=3, out=out, **keywords)
        return model.state_dict()

    torch.testing.assert_close(weights("with", eval_data=numbers()), weights("without"), rtol=0, atol=0)


def test_a_declared_buffer_is_averaged_unasked():
    def loss(model, batch):
        model.seen += len(batch[0])
        return squares(model, batch)

    model = nn.Linear(2, 1)
    model.register_buffer("seen", torch.zeros(()))
    lockstep.fit(model, numbers(), loss, batch=16, micro_batch=4, steps=2, averaged_buffers=["seen"])
    assert model.seen == 8


@pytest.mark.parametrize("seed", range(6))
def test_a_running_deviation_near_its_fixed_point_is_no_total(seed):
    def loss(model, batch):
        model.deviation.lerp_(batch.std(0).mean(), 0.1)
        return model(batch).square().mean()

    torch.manual_seed(seed)
    (model := nn.Linear(2, 1)).register_buffer("deviation", torch.ones(()))
    assert lockstep.fit(model, torch.randn(32, 2), loss, micro_batch=8).finished


def test_a_model_that_takes_one_sample_at_a_time_trains_with_its_buffers_untried(capfd):
    model = nn.utils.parametrizations.spectral_norm(nn.Linear(3, 3))
    ragged = [torch.ones(length, 3) for length in range(1, 5)]
    assert lockstep.fit(model, ragged, lambda model, batch: model(batch).square().mean(), micro_batch=1).finished
    assert "could not be tried" in capfd.readouterr().err


def test_a_callbacks_own_backward_pass_gets_its_own_gradient():
    model, seen = nn.Linear(2, 1), []

    class Auxiliary(lockstep.Callback):
        def on_step(self, step):
            model.bias.grad = None
            (7 * model.bias.sum()).backward()
            seen.append(float(model.bias.grad))

    lockstep.fit(model, numbers(), squares, callbacks=Auxiliary(), steps=2)
    assert seen == [7, 7]


def test_dropout_that_came_switched_off_earns_one_warning(capfd):
    base = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.1), nn.Sequential(nn.Dropout(0.1))).eval()
    lockstep.fit(nn.Sequential(base, nn.BatchNorm1d(2).eval()), numbers(), squares, out="off")
    said = capfd.readouterr().err
    assert said.count("model.train()") == 1 and "'0' came in evaluation mode" in said
    lockstep.fit(nn.Sequential(base.train(), nn.BatchNorm1d(2).eval()), numbers(), squares, out="on")
    assert "model.train()" not in capfd.readouterr().err


def test_gather_gives_the_whole_set_in_order_and_a_bare_f1_earns_a_warning(capfd):
    seen = []

    def keep(column):
        seen.append(column)
        return column.median()

    def metrics(_, batch):
        return {"median": lockstep.Gather(keep, batch[0][:, 0]), "f1": 0.5}

    data = numbers(40)
    result = lockstep.fit(nn.Linear(2, 1), data, squares, metrics=metrics, eval_share=0.5, cost=range(1, 41), batch=3)
    [column] = seen
    assert len(column) == 20 and torch.equal(column, column.sort().values)
    assert result.metrics["median"] == column.median()
    assert capfd.readouterr().err.count("'f1' is a bare number") == 1


def test_each_loader_has_its_own_place_in_an_open_file(tmp_path):
    (tmp_path / "records").write_bytes(b"".join(struct.pack("q", number) for number in range(64)))

    class Records:
        fingerprint = "v1"

        def __init__(self, file):
            self.file = file

        def __len__(self):
            return 64

        def __getitem__(self, index):
            self.file.seek(8 * index)
            return index, struct.unpack("q", self.file.read(8))[0]

    def loss(model, batch):
        assert torch.equal(*batch)
        return model.weight.sum()

    with open(tmp_path / "records", "rb", buffering=0) as file:
        file.seek(3)
        lockstep.fit(nn.Linear(1, 1), Records(file), loss, batch=4, loader_threads=3)
        assert file.tell() == 3  # No loader has moved it, so none has moved another's.


def test_bad_samples_are_skipped_only_if_a_share_is_given(failure, capfd):
    class Spoiled(list):
        def __getitem__(self, index):
            return 1 / 0 if index in (0, 7) else super().__getitem__(index)

    def run(**keywords):
        return lockstep.fit(nn.Linear(2, 1), Spoiled(numbers(40)), squares, batch=8, **keywords)

    assert "while loading sample 0" in failure(run, 1)
    assert "over the limit" in failure(lambda: run(max_bad_share=0.01, out="few"), 2)
    result = run(max_bad_share=0.1, cache="unused")
    said = capfd.readouterr().err
    assert "sample 7: ZeroDivisionError" in said and "`cache` has no effect" in said
    assert json.loads((result.out / "summary.json").read_text())["skipped_samples"] == 2


def test_lengths_and_a_packed_sequences_sizes_stay_on_the_host():
    packed = pack_sequence([torch.ones(3), torch.ones(2)])
    *tensors, stays, structure = pack({"packed": packed, "lengths": [torch.tensor([3, 2])]}, [0, 1], ["lengths"], [])
    moved = [tensor if stay else tensor.to("meta") for tensor, stay in zip(tensors, stays, strict=True)]
    batch, _ = unpack(moved, structure.numpy().tobytes())
    assert batch["packed"].data.is_meta and batch["packed"].batch_sizes.is_cpu and batch["lengths"][0].is_cpu


def test_fields_that_stay_on_the_host_keep_their_places():
    def loss(model, batch):
        assert [int(column[0]) % 10 for column in batch] == [0, 1, 2]
        return model.weight.sum()

    assert lockstep.fit(nn.Linear(1, 1), [(10, 11, 12)] * 4, loss, on_host=[1]).finished


def test_loaders_follow_the_worker_to_its_cores(monkeypatch):
    given = os.sched_getaffinity(0)

    class Cores:
        def __len__(self):
            return 1

        def __getitem__(self, _):
            return torch.tensor(sorted(os.sched_getaffinity(0)))

    def move(loaders):
        os.sched_setaffinity(0, {max(given)})  # As a worker moves to those near its card, after the first fork.
        return loaders

    monkeypatch.setattr("lockstep._fit_loaders.Loaders.__enter__", move)
    try:
        seen = lockstep.predict(nn.Identity(), Cores(), lambda model, batch: batch, threads=1)
    finally:
        os.sched_setaffinity(0, given)
    assert seen.tolist() == [[max(given)]]


def switches():
    cudnn = torch.backends.cudnn
    return (
        cudnn.benchmark,
        cudnn.allow_tf32,
        torch.get_float32_matmul_precision(),
        torch.are_deterministic_algorithms_enabled(),
    )


@pytest.fixture
def switches_in_a_pass():
    def seen_with(**keywords):
        seen = []
        torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = True
        torch.set_float32_matmul_precision("high")
        torch.use_deterministic_algorithms(True)
        lockstep.fit(nn.Linear(2, 1), numbers(), lambda *given: seen.append(switches()) or squares(*given), **keywords)
        return seen[-1]

    benchmark, convolutions, products, deterministic = switches()
    yield seen_with
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = benchmark, convolutions
    torch.set_float32_matmul_precision(products)
    torch.use_deterministic_algorithms(deterministic)


def test_the_scripts_switches_stand_unless_a_setting_names_them(switches_in_a_pass):
    assert switches_in_a_pass(out="auto") == (True, True, "high", True)
    off = (False, False, "highest", True)
    assert switches_in_a_pass(out="exact", exact=True) == off
    assert switches_in_a_pass(out="named", tf32=False, cudnn_autotune=False) == off
    assert switches_in_a_pass(out="named", epochs=2) == off  # As for a run that began when off was the default.
