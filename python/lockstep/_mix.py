"""A mixture of data sets, and the weights by which samples are drawn."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.utils.data import ConcatDataset

from lockstep._fit_errors import InputError
from lockstep._fit_types import MapStyleData

Weights = Sequence[float] | torch.Tensor


class Mix(ConcatDataset[Any]):
    """Data sets that training draws from in proportion to their weights, whatever their sizes.

    An epoch has as many samples as they have together. Its indices are those of the sets end to end.
    """

    def __init__(self, parts: Iterable[tuple[MapStyleData, float]]) -> None:
        pairs = list(parts)
        super().__init__([data for data, _ in pairs])  # type: ignore[misc]
        self.shares = [float(weight) for _, weight in pairs]


def sample_weights(data: MapStyleData, given: Weights | None, trained: torch.Tensor | None) -> torch.Tensor | None:
    """One for each sample, or None if all count alike. `trained` lists those that are not held out, if any are.

    Within a part of a `Mix`, `given` divides that part's share.
    """
    if given is None and not isinstance(data, Mix):
        return None
    weights = torch.as_tensor(torch.ones(len(data)) if given is None else given, dtype=torch.float64, device="cpu")
    if weights.shape != (len(data),):
        raise InputError(f"`weights` has the shape {list(weights.shape)}; give one for each of {len(data)} samples")
    if len(wrong := (~(weights.isfinite() & (weights >= 0))).nonzero()):
        index = int(wrong[0])
        raise InputError(f"`weights` is {float(weights[index])} for sample {index}; it must be a number from 0 up")
    if trained is not None:
        weights = torch.zeros_like(weights).index_copy_(0, trained, weights[trained])
    if not weights.any():
        raise InputError("`weights` sum to zero, so no sample could be drawn")
    return _mixed(data, weights)


def _mixed(data: Any, weights: torch.Tensor) -> torch.Tensor:
    if not isinstance(data, Mix):
        return weights
    if not all(math.isfinite(share) and share >= 0 for share in data.shares) or not any(data.shares):
        raise InputError(f"a Mix has the weights {data.shares}; they must be from 0 up, and must not sum to zero")
    parts = []
    sizes = [len(part) for part in data.datasets]  # type: ignore[arg-type]
    for place, (part, share, own) in enumerate(
        zip(data.datasets, data.shares, torch.split(weights, sizes), strict=True)
    ):
        own = _mixed(part, own) if share else own
        # A tensor's sum may differ in its last bits between processors, and the workers must agree.
        total = float(own.cumsum(0)[-1]) if len(own) else 0
        if share and not total:
            raise InputError(f"part {place + 1} of a Mix is empty or all held out, or its `weights` sum to zero")
        parts.append(own * (share / total if share else 0))
    return torch.cat(parts)
