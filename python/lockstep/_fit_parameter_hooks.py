"""Temporarily intercepts `.data` and `.grad` of every `nn.Parameter`, since torch has no hook for either."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn

Accessed = dict[int, torch.Tensor]


@contextlib.contextmanager
def _before_use(name: str, call: Callable[[torch.Tensor], None]) -> Iterator[None]:
    original, is_nested = getattr(nn.Parameter, name), name in vars(nn.Parameter)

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
        if is_nested:
            setattr(nn.Parameter, name, original)
        else:
            delattr(nn.Parameter, name)


@contextlib.contextmanager
def tracking_data_access() -> Iterator[Accessed]:
    """Records each parameter whose `.data` is used, since a write through it does not bump the version counter."""
    accessed: Accessed = {}
    with _before_use("data", lambda parameter: accessed.__setitem__(id(parameter), parameter)):
        yield accessed


@contextlib.contextmanager
def noticing_use(parameters: Sequence[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """Lists those of `parameters` that are written to meanwhile, or whose `.data` or `.grad` is used."""
    versions = {id(each): each._version for each in parameters}
    used: list[torch.Tensor] = []

    def notice(parameter: torch.Tensor) -> None:
        if id(parameter) in versions:
            used.append(parameter)

    with _before_use("data", notice), _before_use("grad", notice):
        yield used
    used += [each for each in parameters if each._version != versions[id(each)]]


@contextlib.contextmanager
def lazy_gradients(show: Callable[[], None]) -> Iterator[None]:
    """Calls `show` at the first use of any `.grad`. Setting them all takes a pass over memory, so it is put off."""
    pending = [show]

    def show_once(_: torch.Tensor) -> None:
        while pending:
            pending.pop()()

    with _before_use("grad", show_once):
        yield
