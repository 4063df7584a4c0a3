"""Makes "lockstep" a back end of `torch.distributed`."""

import os
from datetime import timedelta

import torch.distributed as dist
from torch._C._distributed_c10d import Store

from lockstep import _core


def _choice(variable: str, *allowed: str) -> str:
    """Reads an environment variable. The first allowed value is the default."""
    value = os.environ.get(variable) or allowed[0]
    if value not in allowed:
        raise ValueError(f"{variable} is {value!r}; it may be {' or '.join(map(repr, allowed))}")
    return value


def _create(store: Store, rank: int, size: int, timeout: timedelta) -> object:
    tcp_only = _choice("LOCKSTEP_TRANSPORT", "auto", "tcp") == "tcp"
    startup_test = _choice("LOCKSTEP_STARTUP_TEST", "1", "0") == "1"
    return _core.create_backend(store, rank, size, timeout.total_seconds(), tcp_only, startup_test)


def register() -> None:
    """May run twice: on import, and when torch calls it as the package's entry point."""
    if "lockstep" not in dist.Backend.backend_list:
        dist.Backend.register_backend("lockstep", _create, devices=["cpu", "cuda"])  # type: ignore[arg-type]
