"""Process-wide state that the trainer changes: random generators, and torch's global settings."""

import contextlib
import pickle
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch


def seed_random_and_numpy(seed: int) -> None:
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed((seed >> 32, seed & 0xFFFFFFFF))


def random_states() -> object:
    """Something that compares equal until one of the three generators is used."""
    numpy = sys.modules.get("numpy")
    of_numpy = pickle.dumps(numpy.random.get_state(legacy=False)) if numpy else b""
    return random.getstate(), of_numpy, torch.get_rng_state().tolist()


@contextlib.contextmanager
def preserving_process_state() -> Iterator[None]:
    """Restores it on exit. Otherwise each rank's generators would be left as its last micro-batch left them."""
    numpy = sys.modules.get("numpy")
    switches: list[tuple[Any, str]] = [
        (torch.backends.cudnn, "deterministic"),
        (torch.backends.cudnn, "benchmark"),
        (torch.utils.deterministic, "fill_uninitialized_memory"),
    ]
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        if numpy:
            restore.callback(numpy.random.set_state, numpy.random.get_state())
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        restore.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        for owner, name in switches:
            restore.callback(setattr, owner, name, getattr(owner, name))
        yield
