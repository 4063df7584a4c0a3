"""Calls a script's loss, and gives the trainer its total, its weight and its named parts."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from lockstep import _core
from lockstep._batch_loss import BatchLoss, RowLayout, as_tuple
from lockstep._fit_batches import unpack, unpack_on
from lockstep._fit_data import Data
from lockstep._fit_errors import InputError
from lockstep._fit_metrics import as_sum, require_names
from lockstep._fit_process_state import seed_random_and_numpy

Part = tuple[str, torch.Tensor, torch.Tensor]
Loss = tuple[torch.Tensor, torch.Tensor | float, list[Part]]

_TRIED_SAMPLES = 3
_MOST_TRIES = 8


class Losses:
    def __init__(self, module: nn.Module, loss: Callable[[Any, Any], Any]) -> None:
        self._module = module
        self._loss = loss

    def loss(self, tensors: list[torch.Tensor], structure: bytes) -> Loss:
        batch, indices = begin_pass(tensors, structure)
        return _for_the_trainer(self._loss(self._module, batch), len(indices))


class BatchLosses:
    """Tries `embed` on a few samples, since the workers must know a row's width before the first step."""

    def __init__(self, module: nn.Module, loss: BatchLoss, data: Data, pool: _core.LoaderPool, device: str) -> None:
        self._module, self._embed, self._score = module, loss.embed, loss.score
        batch, indices = unpack_on(device, _a_few_samples(data, pool))
        before = [(each, each.clone()) for each in module.buffers()]
        with torch.no_grad():
            rows = as_tuple(self._embed(module, batch))
            self._layout = RowLayout(rows)
            self._layout.pack(rows, len(indices))
        for buffer, values in before:
            buffer.detach().copy_(values)
        self.width = self._layout.width

    def emit(self, tensors: list[torch.Tensor], structure: bytes) -> torch.Tensor:
        batch, indices = begin_pass(tensors, structure)
        return self._layout.pack(as_tuple(self._embed(self._module, batch)), len(indices))

    def block_loss(self, mine: torch.Tensor, everyone: torch.Tensor, first: int) -> Loss:
        seed_random_and_numpy(torch.initial_seed())
        measure = self._score(self._module, self._layout.unpack(mine), self._layout.unpack(everyone), first)
        return _for_the_trainer(measure, len(mine), "what `score` returns")


def begin_pass(tensors: list[torch.Tensor], structure: bytes) -> tuple[Any, list[int]]:
    seed_random_and_numpy(torch.initial_seed())  # The trainer has seeded torch for this micro-batch.
    return unpack(tensors, structure)


def as_parts(measure: Any) -> Mapping[str, Any]:
    """What a loss returned, by name, with what is minimised as "loss"."""
    if not isinstance(measure, Mapping):
        return {"loss": measure}
    require_names(measure, "a loss with parts")
    if "loss" not in measure:
        raise InputError(f'the loss has the parts {list(measure)}. Return what is to be minimised as "loss".')
    return measure


def _for_the_trainer(measure: Any, samples: int, what: str = "the loss") -> Loss:
    named = as_parts(measure)
    total, weight = as_sum(named["loss"], samples, what)
    parts: list[Part] = []
    for name in named.keys() - {"loss"}:
        numbers = as_sum(named[name], samples, f"the part {name!r} of the loss")
        its_total, its_weight = (torch.as_tensor(each, dtype=torch.float64).detach() for each in numbers)
        parts.append((name, its_total, its_weight))
    if isinstance(total, torch.Tensor):
        return total, weight, parts
    if weight != 0:
        raise InputError(f"{what} is a plain number, which has no gradient; return the tensor")
    return torch.zeros(()), 0, parts


def _a_few_samples(data: Data, pool: _core.LoaderPool) -> list[torch.Tensor]:
    if data.stream:
        return data.stream.first_samples(pool, range(_TRIED_SAMPLES))
    for attempt in range(_MOST_TRIES):
        places = [(attempt * _TRIED_SAMPLES + at) % data.size for at in range(min(_TRIED_SAMPLES, data.size))]
        indices = places if data.indices is None else data.indices[places].tolist()
        if packed := pool.load(data.source, [(index, index) for index in indices]):
            return packed
    raise InputError(f"too few of the first {_MOST_TRIES * _TRIED_SAMPLES} samples can be loaded")
