"""What the trainer calls, through python/src/fit/python_task.h."""

import contextlib
import hashlib
import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lockstep import _core
from lockstep._batch_loss import BatchLoss
from lockstep._fit_batches import Field, unpack
from lockstep._fit_blocks import count_damage
from lockstep._fit_callbacks import Callbacks
from lockstep._fit_collate import Collate
from lockstep._fit_data import Cost, Data, describe_data, describe_stream, is_stream, split, with_costs, with_weights
from lockstep._fit_errors import InputError, Warn
from lockstep._fit_losses import BatchLosses, Losses, as_parts, begin_pass
from lockstep._fit_metrics import Metrics, require_names
from lockstep._fit_model import Model, tables_of
from lockstep._fit_optimizers import Optimizers
from lockstep._fit_parameter_hooks import Accessed
from lockstep._fit_script_state import ScriptState
from lockstep._fit_types import AnyData, Callback, Gather, Measure, Result, Step
from lockstep._mix import Weights
from lockstep._saved_models import pretrained_folder, save_pretrained


@dataclass(frozen=True)
class Script:
    """What was passed to `fit`."""

    module: nn.Module
    data: AnyData
    eval_sets: Mapping[str, AnyData]
    loss: Callable[[Any, Any], Measure | Mapping[str, Measure]]
    metrics: Callable[[Any, Any], Mapping[str, Measure | Gather]] | None
    cost: Cost | None
    weights: Weights | None
    callbacks: Sequence[Callback]
    optimizers: Sequence[Optimizer]
    schedulers: Sequence[LRScheduler]
    tables: Collection[str]
    constant_buffers: Collection[str]
    averaged_buffers: Collection[str]
    collate: Collate
    on_host: Collection[Field]


class Task:
    """Constructed after the rendezvous, so that an error in the script is reported once, not by every rank."""

    def __init__(
        self,
        script: Script,
        accessed: Accessed,
        *,
        device: str,
        seed: int,
        pool: _core.LoaderPool,
        eval_share: float,
        limited: bool,
        out: bytes,
        watched: str,
        watched_mode: str,
        fixed_micro_batch: bool,
        partitions: int,
        max_bad_share: float,
        warn: Warn,
    ) -> None:
        _check(script)
        self._script = script
        self._out = Path(os.fsdecode(out))
        self._watched = watched
        self._warn = warn
        self.callbacks = Callbacks(script.callbacks, self._out)
        self.before_steps = self.callbacks.start
        self.result: Result | None = None
        self._evaluates_with_gradients = False
        self._accessed = accessed
        self._metrics = Metrics(warn)
        self.take_gathered, self.measure_gathered = self._metrics.take_gathered, self._metrics.measure_gathered

        # torch defers a script's GPU seed until Python first uses CUDA, so the trainer may not have saved that state.
        self.gpu_rng_state: tuple[torch.Tensor, str] | None = None
        if device != "cpu" and not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            self.gpu_rng_state = torch.cuda.get_rng_state(device), device

        self.model = Model(script.module, device, script.tables, script.constant_buffers, warn)
        self._tables = tables_of(script.module)
        self.native_tables = self._tables.hand_to_trainer(self._out)
        if script.schedulers and self.native_tables:
            warn("`scheduler` does not reach a Table, whose rate stays its `lr`")
        self.state = ScriptState(self.model, script.callbacks, device, warn)
        self.code = _digest_of_code(script)
        self.uncounted_bytes = self.model.bytes_on_host() if limited else 0
        self.unproven_buffers = self.model.unproven_buffers(script.averaged_buffers)
        self.least_micro_batch = self.model.least_micro_batch()
        parts = self.model.parts.values()
        if (
            fixed_micro_batch
            and device != "cpu"
            and any(isinstance(part, nn.RNNBase) and part.dropout for part in parts)
        ):
            warn(
                "a fixed micro-batch has masks of its own, so cuDNN sets up the RNN's dropout again for each, which is "
                "slow. Stack RNNs of one layer, with nn.Dropout between them."
            )

        def describe(name: str, data: Any, source: int) -> Data:
            if is_stream(data):
                return describe_stream(name, data, source, pool, partitions, self._out / "streams", warn)
            return describe_data(name, data, source, pool, warn)

        if is_stream(script.data) and (script.cost is not None or script.weights is not None):
            raise InputError("`cost` and `weights` go by index, and `data` is a stream. lockstep.Shards takes both.")
        if is_stream(script.data) and eval_share > 0 and not script.eval_sets:
            raise InputError("`eval_share` cannot split a stream; give `eval_data`")
        self.skipped_samples = count_damage([script.data, *script.eval_sets.values()], max_bad_share, warn)
        self.train_data = describe("data", script.data, 0)
        if script.cost is not None:
            self.train_data = with_costs(self.train_data, script.cost)
        self.eval_sets: dict[str, Data] = {}
        for source, (name, data) in enumerate(script.eval_sets.items(), 1):
            self.eval_sets[name] = describe(f"eval_data[{name!r}]" if name else "eval_data", data, source)
        if not self.eval_sets and eval_share > 0:
            self.train_data, self.eval_sets[""] = split(self.train_data, eval_share, seed)
        if not self.eval_sets and script.metrics is not None:
            warn("`metrics` has no effect without `eval_data` or `eval_share`")
        self.train_data = with_weights(self.train_data, script.data, script.weights)

        self.loss = Losses(script.module, script.loss).loss
        self.shared_width = 0
        if isinstance(script.loss, BatchLoss):
            losses = BatchLosses(script.module, script.loss, self.train_data, pool, device)
            self.emit, self.block_loss, self.shared_width = losses.emit, losses.block_loss, losses.width

        self.optimizers: Optimizers | None = None
        if script.optimizers:
            parameters = self.model.parameters
            self.optimizers = Optimizers(script.optimizers, script.schedulers, parameters, device, warn)
            modes = self.optimizers.plateau_modes()
            if modes and not self.eval_sets:
                raise InputError("ReduceLROnPlateau follows the evaluation loss, so give `eval_data` or `eval_share`")
            if modes - {watched_mode} and (watched_mode, watched) != ("min", "loss"):
                raise InputError(f"ReduceLROnPlateau follows the watched {watched!r}, so give it mode={watched_mode!r}")
        self.watches_progress = bool(script.callbacks or script.optimizers)

    def evaluate(self, tensors: list[torch.Tensor], structure: bytes) -> dict[str, tuple[float, float]]:
        try:
            with torch.set_grad_enabled(self._evaluates_with_gradients):
                return self._evaluate(tensors, structure)
        except RuntimeError as error:
            if self._evaluates_with_gradients or "does not require grad" not in str(error):
                raise
        # The loss differentiates the model, as a gradient penalty does.
        self._evaluates_with_gradients = True
        torch.manual_seed(torch.initial_seed())
        return self.evaluate(tensors, structure)

    def _evaluate(self, tensors: list[torch.Tensor], structure: bytes) -> dict[str, tuple[float, float]]:
        script = self._script
        batch, indices = begin_pass(tensors, structure)
        measures = script.metrics(script.module, batch) if script.metrics else {}
        require_names(measures, "what `metrics` returns")
        if "loss" not in measures:
            measures = {**as_parts(script.loss(script.module, unpack(tensors, structure)[0])), **measures}
        with torch.no_grad():
            return self._metrics.sums(measures, indices)

    def inspect(self) -> list[torch.Tensor]:
        self.model.check_structure()
        self._tables.require_anchors_unused()
        accessed = list(self._accessed.values())
        self._accessed.clear()
        return accessed

    def switches(self) -> str:
        lines = self.optimizers.describe_groups() if self.optimizers else []
        for attribute, switched in self.state.switched().items():
            lines += [f"{name or 'the model'!r} has {attribute}={on}" for name, on in switched.items()]
        return "\n".join(lines)

    def at_start(self, rank: int) -> None:
        self.callbacks.rank = rank

    @property
    def stop_is_for_good(self) -> bool:
        return self.callbacks.stop_is_for_good

    def after_step(self, show_gradients: Callable[[], None], *record: Any) -> tuple[bool, dict[str, float]]:
        answer = self.callbacks.after_step(Step(self.callbacks.rank, *record), show_gradients)
        if self.optimizers:
            self.optimizers.recheck_groups()
        return answer

    def after_evaluation(self, step: int, metrics: dict[str, float]) -> bool:
        if self.optimizers:
            self.optimizers.after_evaluation(metrics[self._watched])
        stops = self.callbacks.after_evaluation(step, metrics)
        if self.optimizers:
            self.optimizers.recheck_groups()
        return stops

    def at_end(self, finished: bool, asked_to_stop: bool, steps: int, workers: int, metrics: dict[str, float]) -> None:
        module = getattr(self._script.module, "_orig_mod", self._script.module)
        saved = self._out / ("model.safetensors" if finished else f"checkpoints/step-{steps:08}.safetensors")
        if self.native_tables and (finished or asked_to_stop or saved.exists()):
            self._tables.read_from(_core.open_tables(os.fsencode(saved), self._tables.widths))
        pretrained = pretrained_folder(module, self._out) if finished else None
        if pretrained and self.native_tables:
            pretrained = None
            self._warn(
                "save_pretrained is not called, since it would load each Table whole. model.safetensors has them."
            )
        if pretrained and self.callbacks.rank == 0:
            self.model.separate_buffers()
            pretrained = save_pretrained(module, pretrained, self._warn)
        if finished or asked_to_stop:
            self.result = Result(finished, steps, metrics, self.callbacks.rank, workers, self._out, pretrained)


def _check(script: Script) -> None:
    if not isinstance(script.module, nn.Module):
        raise InputError(f"the model is a {type(script.module).__name__}, and must be a torch.nn.Module")
    if isinstance(script.loss, nn.modules.loss._Loss) or not callable(script.loss):
        raise InputError(
            "`loss` is called with the model and a batch, as in: "
            "lambda model, batch: criterion(model(batch[0]), batch[1])"
        )
    if script.schedulers and not script.optimizers:
        raise InputError("`scheduler` needs its `optimizer`. The built-in optimizers follow `schedule` and `warmup`.")
    for callback in script.callbacks:
        if not isinstance(callback, Callback):
            raise InputError(f"`callbacks` has a {type(callback).__name__}; give instances of lockstep.Callback")


def _digest_of_code(script: Script) -> str:
    """Hashes the layers, and the source (if available) of the loss and of the script's own forward methods."""
    kinds = list(dict.fromkeys(type(part) for part in script.module.modules()))
    parts = [
        f"{type(part).__name__}({part.extra_repr()})"
        for part in script.module.modules()
        if type(part).__module__.startswith("torch.nn.modules")
    ]
    losses = [script.loss.embed, script.loss.score] if isinstance(script.loss, BatchLoss) else [script.loss]
    for function in [*losses, *(kind.forward for kind in kinds if not kind.__module__.startswith("torch."))]:
        with contextlib.suppress(OSError, TypeError):
            code = inspect.unwrap(function).__code__ if inspect.isfunction(function) else None
            # A lambda's source is its whole line, which may include settings such as the run's length.
            is_lambda = code is not None and code.co_name == "<lambda>"
            parts.append(str(code.co_names) if code and is_lambda else "".join(inspect.getsource(function).split()))
    return hashlib.blake2b("\n".join(parts).encode(errors="replace"), digest_size=8).hexdigest()
