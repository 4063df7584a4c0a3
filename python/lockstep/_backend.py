"""Makes "lockstep" a back end of `torch.distributed`."""

import os
from datetime import timedelta

import torch.distributed as dist
from torch._C._distributed_c10d import Store

from lockstep import _core


def _create(store: Store, rank: int, size: int, timeout: timedelta) -> object:
    transport = os.environ.get("LOCKSTEP_TRANSPORT") or "auto"
    if transport not in ("auto", "tcp"):
        raise ValueError(f"LOCKSTEP_TRANSPORT is {transport!r}; it may be 'auto' or 'tcp'")
    return _core.create_backend(store, rank, size, timeout.total_seconds(), transport == "tcp")


def register() -> None:
    dist.Backend.register_backend("lockstep", _create, devices=["cpu", "cuda"])  # type: ignore[arg-type]
