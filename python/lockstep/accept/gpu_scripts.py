"""The scripts of gpu_cases.py. Each worker runs: python -m lockstep.accept.gpu_scripts NAME OUT SETTINGS"""

import copy
import json
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pack_sequence, pad_sequence

import lockstep
from lockstep.accept import plain, trace

WIDTH = 16
PROFILED = range(6, 12)
BAD_SAMPLE = 5


class Recurrent(nn.Module):
    def __init__(self, dropout: float, flattens: bool = False) -> None:
        super().__init__()
        self.flattens = flattens
        self.lstm = nn.LSTM(WIDTH, WIDTH, num_layers=2, dropout=dropout)

    def forward(self, sequences: Tensor | PackedSequence) -> Tensor:
        if self.flattens:
            self.lstm.flatten_parameters()
        last: Tensor = self.lstm(sequences)[1][0][-1]
        return last


class Profile(lockstep.Callback):
    def __init__(self) -> None:
        self.profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])

    def on_step(self, step: lockstep.Step) -> None:
        if step.step == PROFILED.start - 1:
            self.profiler.start()
        elif step.step == PROFILED[-1]:
            self.profiler.stop()


def _summed(model: nn.Module, inputs: Tensor) -> lockstep.Sum:
    outputs = model(inputs)
    return lockstep.Sum(outputs.square().sum(), outputs.isfinite().sum())  # A weight that is on the GPU.


def step_cost(out: Path, settings: Any) -> None:
    def layers(parameters: int) -> nn.Module:
        return nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(parameters // 2)))

    vectors, ids = torch.randn(64, 4, WIDTH), torch.arange(64)
    models = {
        "10 parameters": (layers(10), vectors),
        "300 parameters": (layers(300), vectors),
        "an LSTM with dropout": (Recurrent(0.1), vectors),
        "flatten_parameters": (Recurrent(0, flattens=True), vectors),
        "a table": (nn.Sequential(nn.Embedding(1000, WIDTH, sparse=True), layers(2)), ids),
    }
    counts = {}
    for name, (model, data) in models.items():
        profile = Profile()
        lockstep.fit(model, data, _summed, callbacks=profile, batch=64, steps=PROFILED.stop, out=out / name, **settings)
        profile.profiler.export_chrome_trace(str(path := out / name / "profile.json"))
        counts[name] = trace.count(json.loads(path.read_text())["traceEvents"])
    (out / "counts.json").write_text(json.dumps(counts))


def _packed_twice(sequences: list[Tensor]) -> dict[str, Any]:
    lengths = torch.tensor([len(each) for each in sequences])
    return {
        "packed": pack_sequence(sequences, enforce_sorted=False),
        "padded": pad_sequence(sequences),
        "lengths": lengths,
    }


def _loss_of_both(model: nn.Module, batch: dict[str, Any]) -> Tensor:
    repacked = pack_padded_sequence(batch["padded"], batch["lengths"], enforce_sorted=False)
    value: Tensor = (model(batch["packed"]) + model(repacked) - 1).square().mean()
    return value


def packed_input(out: Path, settings: Any) -> None:
    """Each rank writes its error against PyTorch on the CPU, and the GPUs on which it has a CUDA context."""
    plain.in_full_precision()
    torch.default_generator.manual_seed(0)
    data, model = [torch.randn(2 + index % 5, WIDTH) for index in range(64)], Recurrent(0)
    copied, start = copy.deepcopy(model), nn.utils.parameters_to_vector(model.parameters()).detach()
    rule: Any = {"optimizer": "sgd", "lr": 0.5, "momentum": 0, "schedule": "constant", "batch": len(data), "steps": 4}
    result = lockstep.fit(
        model, data, _loss_of_both, collate=_packed_twice, on_host=["lengths"], out=out, **rule, **settings
    )
    contexts = [card for card in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(card)]

    for _ in range(rule["steps"]):
        gradients = torch.autograd.grad(_loss_of_both(copied, _packed_twice(data)), list(copied.parameters()))
        for parameter, gradient in zip(copied.parameters(), gradients, strict=True):
            parameter.detach().sub_(gradient, alpha=rule["lr"])
    ours, theirs = (nn.utils.parameters_to_vector(each.parameters()).detach().cpu() - start for each in (model, copied))
    found = {"error": float((ours - theirs).norm() / theirs.norm()), "contexts": contexts}
    Path(f"{out}.{result.rank}.json").write_text(json.dumps(found))


def bad_label(out: Path, settings: Any) -> None:
    """From the second epoch on, one sample's label is out of range."""

    class CorruptLabel(lockstep.Callback):
        shift = 0

        def on_step(self, step: lockstep.Step) -> None:
            self.shift = 100

    def loss(model: nn.Module, batch: list[Tensor]) -> Tensor:
        return nn.functional.cross_entropy(model(batch[0]), (batch[1] == BAD_SAMPLE) * corrupt.shift)

    corrupt, data = CorruptLabel(), [(torch.ones(WIDTH), index) for index in range(8)]
    lockstep.fit(nn.Linear(WIDTH, 3), data, loss, callbacks=corrupt, batch=8, epochs=3, out=out, **settings)


if __name__ == "__main__":
    scripts = {"step-cost": step_cost, "packed-input": packed_input, "bad-label": bad_label}
    scripts[sys.argv[1]](Path(sys.argv[2]), json.loads(sys.argv[3]))
