"""What the trainer calls, through python/src/fit/python_task.h."""

import numbers
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lockstep._fit_data import Cost, Data, split, survey, with_costs
from lockstep._fit_errors import Refusal
from lockstep._fit_loaders import Loaders, unpack
from lockstep._fit_model import Model
from lockstep._fit_optimizers import Optimizers
from lockstep._fit_state import seed_random_and_numpy
from lockstep._fit_types import Callback, Evaluation, MapStyleData, Measure, Result, Step, Sum


@dataclass(frozen=True)
class Script:
    """What was passed to `fit`."""

    module: nn.Module
    data: MapStyleData
    eval_data: MapStyleData | None
    loss: Callable[[Any, Any], Measure]
    metrics: Callable[[Any, Any], Mapping[str, Measure]] | None
    cost: Cost | None
    callbacks: Sequence[Callback]
    optimizers: Sequence[Optimizer]
    schedulers: Sequence[LRScheduler]
    tables: Collection[str]
    constant_buffers: Collection[str]


class Task:
    """Made once the ranks have met, so that whatever is wrong with the script is told once."""

    def __init__(
        self,
        script: Script,
        processes: Loaders,
        *,
        device: str,
        seed: int,
        loaders: int,
        eval_share: float,
        limited: bool,
        out: bytes,
    ) -> None:
        _check(script)
        self._script = script
        self._out = Path(os.fsdecode(out))
        self._rank = 0
        self.result: Result | None = None
        self.warnings: list[str] = []

        self.model = Model(script.module, device, script.tables, script.constant_buffers, self.warnings)
        if limited:
            self.model.count_against_memory_limit()
        self.least_micro_batch = self.model.least_micro_batch()

        self.pool = processes.start(loaders)
        self.train_data = survey("data", script.data, 0, self.pool, self.warnings)
        if script.cost is not None:
            self.train_data = with_costs(self.train_data, script.cost)
        self.eval_data: Data | None = None
        if script.eval_data is not None:
            self.eval_data = survey("eval_data", script.eval_data, 1, self.pool, self.warnings)
        elif eval_share > 0:
            self.train_data, self.eval_data = split(self.train_data, eval_share, seed)
        elif script.metrics is not None:
            self.warnings.append("`metrics` has no effect without `eval_data` or `eval_share`")

        self.optimizers: Optimizers | None = None
        if script.optimizers:
            parameters = self.model.parameters
            self.optimizers = Optimizers(script.optimizers, script.schedulers, parameters, device, self.warnings)
            if self.optimizers.needs_evaluation() and self.eval_data is None:
                raise Refusal("ReduceLROnPlateau follows the evaluation loss, so give `eval_data` or `eval_share`")
        self.watches_progress = bool(script.callbacks or script.optimizers)

    def loss(self, tensors: list[torch.Tensor], structure: bytes) -> tuple[torch.Tensor, float]:
        batch, samples = _begin_pass(tensors, structure)
        total, weight = _as_sum(self._script.loss(self._script.module, batch), samples, "the loss")
        if not isinstance(total, torch.Tensor):
            raise Refusal("the loss is a plain number, which has no gradient; return the tensor")
        self.model.check_buffers()
        return total, weight

    def evaluate(self, tensors: list[torch.Tensor], structure: bytes) -> dict[str, tuple[float, float]]:
        script = self._script
        batch, samples = _begin_pass(tensors, structure)
        measures = script.metrics(script.module, batch) if script.metrics else {}
        if not isinstance(measures, Mapping) or not all(isinstance(k, str) and k.isprintable() and k for k in measures):
            raise Refusal("`metrics` must return a dict from names to numbers")
        if "loss" not in measures:
            measures = {**measures, "loss": script.loss(script.module, unpack(tensors, structure)[0])}
        sums = {name: _as_sum(measure, samples, f"the metric {name!r}") for name, measure in measures.items()}
        return {name: (float(total), weight) for name, (total, weight) in sums.items()}

    def at_start(self, rank: int) -> None:
        self._rank = rank

    def after_step(self, step: int, epoch: int, loss: float, lr: float, samples: int, skipped: bool) -> bool:
        record = Step(self._rank, step, epoch, loss, lr, samples, skipped)
        return any([callback.on_step(record) for callback in self._script.callbacks])

    def after_evaluation(self, step: int, metrics: dict[str, float]) -> bool:
        if self.optimizers:
            self.optimizers.after_evaluation(metrics["loss"])
        record = Evaluation(self._rank, step, metrics)
        return any([callback.on_evaluation(record) for callback in self._script.callbacks])

    def at_end(self, finished: bool, asked_to_stop: bool, steps: int, workers: int, metrics: dict[str, float]) -> None:
        if finished or asked_to_stop:
            self.result = Result(finished, steps, metrics, self._rank, workers, self._out)


def _check(script: Script) -> None:
    if not isinstance(script.module, nn.Module):
        raise Refusal(f"the model is a {type(script.module).__name__}, and must be a torch.nn.Module")
    if isinstance(script.loss, nn.modules.loss._Loss) or not callable(script.loss):
        raise Refusal(
            "`loss` is called with the model and a batch, as in: "
            "lambda model, batch: criterion(model(batch[0]), batch[1])"
        )
    if script.schedulers and not script.optimizers:
        raise Refusal("`scheduler` needs its `optimizer`. The built-in optimizers follow `schedule` and `warmup`.")
    for callback in script.callbacks:
        if not isinstance(callback, Callback):
            raise Refusal(f"`callbacks` has a {type(callback).__name__}; give instances of lockstep.Callback")


def _begin_pass(tensors: list[torch.Tensor], structure: bytes) -> tuple[Any, int]:
    seed_random_and_numpy(torch.initial_seed())  # The trainer has seeded torch for this micro-batch.
    return unpack(tensors, structure)


def _as_sum(measure: object, samples: int, what: str) -> tuple[torch.Tensor | float, float]:
    value, weight = measure if isinstance(measure, Sum) else (measure, samples)
    total: torch.Tensor | float
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        total = value.reshape(()).to(torch.promote_types(value.dtype, torch.float32))
    elif isinstance(value, numbers.Real):
        total = float(value)
    else:
        found = f"of shape {list(value.shape)}" if isinstance(value, torch.Tensor) else f"a {type(value).__name__}"
        raise Refusal(f"{what} is {found}. Return the mean over the samples, or lockstep.Sum(total, weight).")
    return (total if isinstance(measure, Sum) else total * samples), float(weight)
