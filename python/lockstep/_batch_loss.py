"""A loss across the whole global batch, and how its tensors travel between the workers as one matrix of floats."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from lockstep._fit_errors import InputError
from lockstep._fit_types import Measure

Tensors = tuple[torch.Tensor, ...]

_PIECES = 4  # An integer travels in pieces of 16 bits, which a float holds exactly.


@dataclass(frozen=True)
class BatchLoss:
    """A loss in which each sample is compared with the whole global batch, as with in-batch negatives.

    Attributes:
        embed: `embed(model, batch)` gives a tuple of tensors, each with a row for each sample of a micro-batch.
        score: `score(model, mine, everyone, first)` gives the loss of the rows `mine`, as their mean or a `Sum`.
            `everyone` is the same tuple for the whole batch, in which `mine` starts at row `first`.
    """

    embed: Callable[[Any, Any], Tensors | torch.Tensor]
    score: Callable[[Any, Tensors, Tensors, int], Measure | Mapping[str, Measure]]

    def __call__(self, model: Any, batch: Any) -> Measure | Mapping[str, Measure]:
        """The loss of `batch` as a whole batch, for evaluation or a plain loop."""
        rows = as_tuple(self.embed(model, batch))
        return self.score(model, rows, rows, 0)


def as_tuple(embedded: object) -> Tensors:
    rows = (embedded,) if isinstance(embedded, torch.Tensor) else embedded
    if not isinstance(rows, tuple | list) or not all(isinstance(each, torch.Tensor) and each.dim() for each in rows):
        raise InputError("`embed` must return a tuple of tensors, each with a row for each sample")
    return tuple(rows)


class RowLayout:
    """Where each of `embed`'s tensors lies in a sample's row."""

    def __init__(self, example: Tensors) -> None:
        self._kinds = [(each.shape[1:], each.dtype) for each in example]
        self._widths = [math.prod(shape) * (1 if dtype.is_floating_point else _PIECES) for shape, dtype in self._kinds]
        self.width = sum(self._widths)
        if self.width == 0 or any(dtype.is_complex for _, dtype in self._kinds):
            raise InputError("`embed` must return real tensors, with at least one number for each sample")

    def pack(self, rows: Tensors, samples: int) -> torch.Tensor:
        expected = [[samples, *shape] for shape, _ in self._kinds]
        if (found := [list(each.shape) for each in rows]) != expected:
            raise InputError(
                f"`embed` returned the shapes {found} for {samples} samples, where {expected} were expected. Each "
                "tensor needs a row for each sample, of one shape in all batches: pool it, or pad it to a fixed length."
            )
        columns = [
            each if dtype.is_floating_point else each.long().reshape(-1).contiguous().view(torch.int16)
            for each, (_, dtype) in zip(rows, self._kinds, strict=True)
        ]
        return torch.cat([each.reshape(samples, -1).to(rows[0].device, torch.float32) for each in columns], 1)

    def unpack(self, matrix: torch.Tensor) -> Tensors:
        rows = []
        for columns, (shape, dtype) in zip(torch.split(matrix, self._widths, 1), self._kinds, strict=True):
            if not dtype.is_floating_point:
                columns = columns.detach().to(torch.int16).reshape(-1).view(torch.int64)
            rows.append(columns.to(dtype).reshape(len(matrix), *shape))
        return tuple(rows)
