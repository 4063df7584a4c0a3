"""Temporarily intercepts `.data` and `.grad` of every `nn.Parameter`, since torch has no hook for either."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

Accessed = dict[int, torch.Tensor]


@contextlib.contextmanager
def _before_use(name: str, call: Callable[[torch.Tensor], None]) -> Iterator[None]:
    original = getattr(torch.Tensor, name)

    def get(parameter: torch.Tensor) -> Any:
        call(parameter)
        return original.__get__(parameter)

    def assign(parameter: torch.Tensor, value: Any) -> None:
        call(parameter)
        original.__set__(parameter, value)

    setattr(nn.Parameter, name, property(get, assign, original.__delete__))
    try:
        yield
    finally:
        delattr(nn.Parameter, name)


@contextlib.contextmanager
def tracking_data_access() -> Iterator[Accessed]:
    """Records each parameter whose `.data` is used, since a write through it does not bump the version counter."""
    accessed: Accessed = {}
    with _before_use("data", lambda parameter: accessed.__setitem__(id(parameter), parameter)):
        yield accessed


@contextlib.contextmanager
def lazy_gradients(show: Callable[[], None]) -> Iterator[None]:
    """Calls `show` at the first use of any `.grad`. Setting them all takes a pass over memory, so it is put off."""
    pending = [show]

    def show_once(_: torch.Tensor) -> None:
        while pending:
            pending.pop()()

    with _before_use("grad", show_once):
        yield
