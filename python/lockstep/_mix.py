"""A mixture of data sets, and the weights by which samples are drawn."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.utils.data import ConcatDataset, IterableDataset

from lockstep._fit_errors import InputError
from lockstep._fit_types import MapStyleData

Weights = Sequence[float] | torch.Tensor


class Mix(ConcatDataset[Any]):
    """Data sets that training draws from in proportion to their weights, whatever their sizes.

    An epoch has as many samples as they have together. Its indices are those of the sets end to end.
    """

    def __init__(self, parts: Iterable[tuple[MapStyleData, float]]) -> None:
        pairs = list(parts)
        if any(isinstance(data, IterableDataset) for data, _ in pairs):
            raise InputError("a Mix draws by index, so it takes no stream. Use lockstep.Shards, or mix in the stream.")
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


def block_weights(data: MapStyleData, ends: torch.Tensor) -> torch.Tensor | None:
    """Like `sample_weights`, but one for each block, since there may be too many samples to list."""
    return _mixed(data, ends.diff(prepend=ends.new_zeros(1)).double(), ends) if isinstance(data, Mix) else None


def _mixed(data: Any, weights: torch.Tensor, ends: torch.Tensor | None = None) -> torch.Tensor:
    if not isinstance(data, Mix):
        return weights
    if not all(math.isfinite(share) and share >= 0 for share in data.shares) or not any(data.shares):
        raise InputError(f"a Mix has the weights {data.shares}; they must be from 0 up, and must not sum to zero")
    parts = []
    edges = [0, *data.cumulative_sizes]
    cuts = edges if ends is None else torch.searchsorted(ends, ends.new_tensor(edges), right=True).tolist()
    for place, (part, share) in enumerate(zip(data.datasets, data.shares, strict=True)):
        span = slice(cuts[place], cuts[place + 1])
        own = weights[span]
        if share:
            own = _mixed(part, own, None if ends is None else ends[span] - edges[place])
        # A tensor's sum may differ in its last bits between processors, and the workers must agree.
        total = float(own.cumsum(0)[-1]) if len(own) else 0
        if share and not total:
            raise InputError(f"part {place + 1} of a Mix is empty or all held out, or its `weights` sum to zero")
        parts.append(own * (share / total if share else 0))
    return torch.cat(parts)
