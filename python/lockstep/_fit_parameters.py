"""Two attributes of `nn.Parameter`, which `fit` stands behind for a while. Tensors have no hook for either."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

Reached = dict[int, torch.Tensor]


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
def noticing_data() -> Iterator[Reached]:
    """A write through `.data` leaves a parameter's version as it was, so whichever hands that out is noted."""
    reached: Reached = {}
    with _before_use("data", lambda parameter: reached.__setitem__(id(parameter), parameter)):
        yield reached


@contextlib.contextmanager
def showing_gradients(show: Callable[[], None]) -> Iterator[None]:
    """Setting every `.grad` takes a pass over memory, which only a callback that reads one should pay for."""
    pending = [show]

    def show_once(_: torch.Tensor) -> None:
        while pending:
            pending.pop()()

    with _before_use("grad", show_once):
        yield
