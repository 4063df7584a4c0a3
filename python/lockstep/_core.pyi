# The extension module, built from python/src.
import enum
from collections.abc import Callable

import torch
from torch._C._distributed_c10d import Store

class Worker:
    def run(
        self,
        name: str,
        keywords: dict[str, bytes],
        arguments: list[bytes],
        own_optimizer: bool,
        has_tables: bool,
        supervisor: int,
        make_task: Callable[..., object],
        /,
    ) -> int: ...
    def predict(self, keywords: dict[str, bytes], supervisor: int, make_share: Callable[..., object], /) -> int: ...
    def close(self, crashed: bool, /) -> None: ...

class LoaderJob(enum.Enum):
    LOAD = 0
    PREFETCH = 1
    READ_STREAM = 2
    COLLATE = 3

class LoaderPool:
    def ask(self, job: LoaderJob, numbers: list[int], tensors: list[torch.Tensor], /) -> list[torch.Tensor]: ...
    def load(self, source: int, indices_and_seeds: list[tuple[int, int]], /) -> list[torch.Tensor]: ...

class TensorFlags:
    def __init__(self, tensors: list[torch.Tensor], /) -> None: ...
    def requires_grad(self) -> str: ...

class SavedTable:
    def __init__(self, ids: torch.Tensor, weights: torch.Tensor, first_values: torch.Tensor, /) -> None: ...
    def __len__(self) -> int: ...
    def tensors(self) -> list[torch.Tensor]: ...

class Table:
    def __init__(
        self,
        name: str,
        width: int,
        bound: float,
        optimizer: str | None,
        lr: float | None,
        tables_after: int,
        start: SavedTable | None,
        copy_of: str,
        /,
    ) -> None: ...
    def find(self, ids: torch.Tensor, /) -> tuple[torch.Tensor, torch.Tensor]: ...

def identities_of_values(dicts: list[dict[str, object]], /) -> bytes: ...
def load_checkpoint_into(
    path: bytes, tensors: dict[str, torch.Tensor], widths: dict[str, int], /
) -> dict[str, SavedTable]: ...
def open_tables(path: bytes, widths: dict[str, int], /) -> dict[str, SavedTable]: ...

class BatchMemory:
    def empty(self, sizes: tuple[int, ...], like: torch.Tensor, /) -> torch.Tensor: ...

def serve_loads(
    socket: int, answer: Callable[[LoaderJob, list[int], list[torch.Tensor], BatchMemory], list[torch.Tensor]], /
) -> None: ...
def create_backend(
    store: Store, rank: int, size: int, timeout: float, tcp_only: bool, startup_test: bool, /
) -> object: ...
