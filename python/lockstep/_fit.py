"""Runs Lockstep's trainer on a PyTorch module."""

import contextlib
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar, Unpack

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import default_collate

from lockstep._fit_batches import Field
from lockstep._fit_collate import Collate
from lockstep._fit_data import Cost, named_sets
from lockstep._fit_errors import STOPPED, Failed, Stopped
from lockstep._fit_loaders import Loaders
from lockstep._fit_model import name_of, tables_of
from lockstep._fit_parameter_hooks import tracking_data_access
from lockstep._fit_process_state import preserving_process_state
from lockstep._fit_task import Script, Task
from lockstep._fit_types import AnyData, Callback, Gather, Measure, OptimizerName, Result, Settings
from lockstep._mix import Weights
from lockstep._worker import as_keywords, this_worker

ModuleT = TypeVar("ModuleT", bound=nn.Module)
ItemT = TypeVar("ItemT")


def fit(
    model: ModuleT,
    data: AnyData,
    loss: Callable[[ModuleT, Any], Measure | Mapping[str, Measure]],
    *,
    eval_data: AnyData | Mapping[str, AnyData] | None = None,
    collate: Collate = default_collate,
    metrics: Callable[[ModuleT, Any], Mapping[str, Measure | Gather]] | None = None,
    cost: Cost | None = None,
    weights: Weights | None = None,
    callbacks: Callback | Sequence[Callback] = (),
    optimizer: OptimizerName | Optimizer | Sequence[Optimizer] = "adamw",
    scheduler: LRScheduler | Sequence[LRScheduler] = (),
    tables: Collection[str] = (),
    constant_buffers: Collection[str] = (),
    averaged_buffers: Collection[str] = (),
    on_host: Collection[Field] = (),
    argv: Sequence[str] = (),
    **settings: Unpack[Settings],
) -> Result:
    """Trains `model` in place, as one worker of the job that the launcher started. Every rank makes the same call.

    Args:
        model: On any device. All ranks start from rank 0's weights, or from the newest checkpoint in `out`.
        data: The whole data set, the same on every rank. `__getitem__` runs in loader processes, with the generators
            of torch, numpy and random seeded for each sample. An iterable one runs once for each partition, and must
            shard itself by `get_worker_info`.
        loss: Takes the model and a collated micro-batch, whose tensors are on the model's device. Returns the mean
            over its samples, a `Sum`, or a dict of those by name. A `BatchLoss` sees the whole global batch.
        eval_data: Evaluated after each epoch; a dict names several sets. Without it, `eval_share` splits a part off
            `data`.
        collate: Makes a micro-batch, of any structure, from a list of samples.
        metrics: Like `loss`, but for evaluation, and returns a dict. If that has "loss", `loss` is not called too.
        cost: For each index of `data`, a number that time and memory are roughly in proportion to.
        weights: For each index of `data`, how often to draw it, relative to the others.
        callbacks: Called at the start, after each step and each evaluation, and at the end.
        optimizer: The name of a built-in one, or the script's own.
        scheduler: Of the script's own optimizers. Stepped after every update; ReduceLROnPlateau after evaluations.
        tables: Patterns for parameters with sparse gradients, beside those of sparse `Embedding` and `EmbeddingBag`.
        constant_buffers: Patterns for buffers that forward never changes, which therefore need no averaging.
        averaged_buffers: Patterns for buffers that are safe to average over micro-batches, and need no check.
        on_host: Keys, positions or attributes of a batch whose tensors stay on the CPU, such as lengths.
        argv: A job file and flags as `worker` takes them, which override the keywords: `sys.argv[1:]`, say.
        settings: The flags of `worker`, with underscores. None leaves one at its default.

    Raises:
        Stopped: A signal, `stop_at` or a lost worker stopped the run.
        Failed: The job failed, and has said why.
    """
    keywords = as_keywords(settings)
    optimizers: list[Optimizer] = []
    if isinstance(optimizer, str):
        keywords |= as_keywords({"optimizer": optimizer})
    else:
        optimizers = _as_list(optimizer)
    script = Script(
        module=model,
        data=data,
        eval_sets=named_sets(eval_data),
        loss=loss,
        metrics=metrics,
        cost=cost,
        weights=weights,
        callbacks=_as_list(callbacks),
        optimizers=optimizers,
        schedulers=_as_list(scheduler),
        tables=tables,
        constant_buffers=constant_buffers,
        averaged_buffers=averaged_buffers,
        collate=collate,
        on_host=[on_host] if isinstance(on_host, Field) else on_host,
    )
    status, result = _run(script, keywords, [os.fsencode(word) for word in argv])
    if result is not None and status in (0, STOPPED):
        return result
    if status == 0:
        sys.exit(0)  # The command line asked for --help or --version.
    raise (Stopped if status == STOPPED else Failed)(status)


def _run(script: Script, keywords: dict[str, bytes], argv: list[bytes]) -> tuple[int, Result | None]:
    task: Task | None = None

    def make_task(**settings: Any) -> Task:
        nonlocal task
        task = Task(script, accessed, **settings)
        return task

    sources = [script.data, *script.eval_sets.values()]
    tables = tables_of(script.module)
    with (
        contextlib.closing(tables),
        Loaders(sources, script.collate, script.on_host, tables.declared_in) as loaders,
        preserving_process_state(),
        torch.enable_grad(),
        tracking_data_access() as accessed,
    ):
        name = name_of(script.module)
        status = this_worker().run(
            name, keywords, argv, bool(script.optimizers), bool(tables.widths), loaders.socket.fileno(), make_task
        )
    if task is None:
        return status, None
    with contextlib.suppress(torch.AcceleratorError):  # The GPU has failed, which is already reported.
        task.model.separate_buffers()
        if task.gpu_rng_state:
            torch.cuda.set_rng_state(*task.gpu_rng_state)
    task.callbacks.end("finished" if status == 0 else "stopped" if status == STOPPED else "failed")
    return status, task.result


def _as_list(items: ItemT | Sequence[ItemT] | None) -> list[ItemT]:
    if items is None:
        return []
    return list(items) if isinstance(items, Sequence) else [items]
