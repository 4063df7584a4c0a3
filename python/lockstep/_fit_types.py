"""The values that pass between `fit` and a script."""

import enum
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypedDict

import torch


class MapStyleData(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


AnyData = MapStyleData | Iterable[Any]


class Sum(NamedTuple):
    """A loss or metric summed over a micro-batch, and how many things (tokens, say) it is summed over."""

    total: torch.Tensor | float
    weight: torch.Tensor | float


Measure = torch.Tensor | float | Sum
"""A bare number is the mean over the micro-batch's samples."""


class Gather:
    """A metric that is not a mean, such as AUC. `function` gets the tensors of the whole evaluation set, in order."""

    def __init__(self, function: Callable[..., Any], *tensors: torch.Tensor) -> None:
        self.function = function
        self.tensors = tensors


class Finish(enum.Enum):
    FINISH = "finish"


FINISH = Finish.FINISH
"""From a callback: end the run here for good, and write its model."""


OptimizerName = Literal["sgd", "adamw", "adagrad", "rowwise-adagrad"]
Status = Literal["finished", "stopped", "failed"]


@dataclass(frozen=True)
class Start:
    rank: int
    workers: int
    step: int  # How many steps the run has made already.
    last_step: int  # Zero if it is not known, as for epochs of a stream.
    out: Path


@dataclass(frozen=True)
class End:
    rank: int
    step: int
    status: Status


@dataclass(frozen=True)
class Step:
    rank: int
    step: int  # From 1, as is the epoch.
    epoch: int
    loss: float  # Over the whole batch. NaN if the step was skipped.
    lr: float
    samples: int
    skipped: bool
    grad_norm: float = math.nan  # Before clipping.
    # The loss's named parts. What rank 0's callbacks add here is logged with them.
    scalars: dict[str, float] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Evaluation:
    rank: int
    step: int
    metrics: Mapping[str, float]


class Callback:
    """Override any method. Each runs on every rank.

    True from `on_step` or `on_evaluation` saves the run and makes `fit` return, and the next start goes on. `FINISH`
    ends it for good.
    """

    def on_start(self, start: Start) -> None:
        """Before this process's first step, and after `restore_state`."""

    def on_end(self, end: End) -> None:
        """However the run ends, if `on_start` was called. What it changes is not saved."""

    def on_step(self, step: Step) -> bool | Finish | None:
        return None

    def on_evaluation(self, evaluation: Evaluation) -> bool | Finish | None:
        return None

    def saved_state(self) -> Any:
        """What checkpoints should keep: tensors, numbers, strings, lists, tuples and dicts. Rank 0's is saved."""
        return None

    def restore_state(self, state: Any) -> None:
        """Receives what `saved_state` returned, when a run is resumed or a worker joins."""


@dataclass(frozen=True)
class Result:
    finished: bool  # False if a callback stopped the run.
    steps: int
    metrics: Mapping[str, float]  # Of the last evaluation.
    rank: int
    workers: int
    out: Path
    pretrained: Path | None = None  # What `from_pretrained` loads, if the run has finished and the model has that.


class Settings(TypedDict, total=False):
    """The flags of `worker`, except those that are parameters of `fit`. docs/reference/settings.md describes them."""

    eval_share: float
    out: str | PathLike[str]
    fresh: bool
    init: str | PathLike[str]
    max_bad_share: float
    encoding: str
    cache: str | PathLike[str]

    epochs: int
    steps: int
    stop_at: int | Literal["never"]

    batch: int
    micro_batch: int | Literal["auto"]
    shuffle: bool
    shuffle_window: int | Literal["auto"]
    partitions: int | Literal["auto"]
    drop_last: bool
    exact: bool
    seed: int
    threads: int | Literal["auto"]
    loader_threads: int | Literal["auto"]

    lr: float
    momentum: float
    beta2: float
    epsilon: float
    weight_decay: float
    ema: float
    clip_norm: float
    schedule: Literal["constant", "step", "cosine", "linear", "wsd"]
    warmup: float
    decay_every: int | Literal["auto"]
    decay_factor: float
    decay_share: float

    precision: Literal["fp32", "bf16", "fp16"]
    device: Literal["auto", "cpu", "cuda"]
    tf32: bool | Literal["auto"]
    cudnn_autotune: bool | Literal["auto"]
    cuda_graphs: bool
    memory_limit: int | str
    shard: Literal["none", "optimizer", "tables", "all"]
    copies: Literal[1, 2]

    transport: Literal["auto", "nccl", "shm", "tcp", "mpi"]
    wire: Literal["fp32", "bf16", "int16", "int8"]
    sparse_wire: Literal["fp32", "bf16"]
    bucket_size: int | str
    sparse_scheme: Literal["auto", "all-gather", "hashed-owners", "dense"]
    balance: bool

    eval_every: int | Literal["auto"]
    patience: int | Literal["never"]
    watch: str
    checkpoint_every: int | Literal["auto"]
    checkpoint_seconds: float
    keep_checkpoints: int
    check_replicas_every: int | Literal["never"]

    coordinator: str
    timeout: float
    stall_timeout: float
    min_workers: int | Literal["all"]
    leave_on_sigterm: bool
    startup_test: bool
    token_file: str | PathLike[str]
    tls_ca: str | PathLike[str]
    tls_cert: str | PathLike[str]
    tls_key: str | PathLike[str]
    verbose: bool
    tensorboard: bool
    status_listen: str | int
    trace: str
