"""The blocks that a data set declares, also through `ConcatDataset` and `Mix`."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import ConcatDataset, Subset

from lockstep._fit_errors import InputError, Warn

_BLOCKS_OF_PLAIN_DATA = 1024


def parts_of(data: Any) -> Iterator[Any]:
    if isinstance(data, ConcatDataset) and not declares_blocks(data):
        for part in data.datasets:
            yield from parts_of(part)
    else:
        yield data


def declares_blocks(data: Any) -> bool:
    return callable(getattr(type(data), "sample_blocks", None))


def _wholes_of(data: Any) -> Iterator[Any]:
    """Like `parts_of`, but it also looks through a Subset."""
    for part in parts_of(data):
        yield from _wholes_of(part.dataset) if isinstance(part, Subset) else [part]


def block_ends(name: str, data: Any, warn: Warn) -> torch.Tensor | None:
    """None unless it, or a part of it, declares blocks. The other parts are then cut into small ones."""
    parts = list(parts_of(data))
    if any(isinstance(part, Subset) and any(map(declares_blocks, _wholes_of(part))) for part in parts):
        warn(f"a Subset hides the blocks of `{name}`, so each sample may fetch a whole one. `eval_share` keeps them.")
    if not any(map(declares_blocks, parts)):
        return None
    ends = torch.cat([_sizes(name, part) for part in parts]).cumsum(0)
    return ends if ends[-1] == len(data) else None  # A subclass may number its samples in its own way.


def _sizes(name: str, part: Any) -> torch.Tensor:
    if not declares_blocks(part):
        count = min(len(part), _BLOCKS_OF_PLAIN_DATA)
        return (torch.arange(count + 1, device="cpu") * len(part) // max(count, 1)).diff()
    sizes = torch.tensor(list(part.sample_blocks()), dtype=torch.int64, device="cpu")
    if sizes.dim() != 1 or (sizes < 0).any() or sizes.sum() != len(part):
        raise InputError(f"`sample_blocks` of `{name}` must give sizes that add up to its {len(part)} samples")
    return sizes[sizes > 0]


def prefetches(data: Any) -> bool:
    return any(declares_blocks(part) and hasattr(part, "prefetch") for part in parts_of(data))


def prefetch(data: Any, index: int) -> None:
    for part in parts_of(data):
        if index < len(part):
            if prefetches(part):
                part.prefetch(index)
            return
        index -= len(part)


def count_damage(sets: list[Any], max_bad_share: float, warn: Warn) -> int:
    """Names the shards that could not be indexed, and returns about how many samples they held."""
    parts = list({id(part): part for data in sets for part in _wholes_of(data) if declares_blocks(part)}.values())
    damaged = {fault: count for part in parts for fault, count in getattr(part, "damaged", {}).items()}
    lost: int = sum(damaged.values())
    total = lost + sum(map(len, parts))
    if lost > max_bad_share * total:
        raise InputError(
            f"{'; '.join(list(damaged)[:3])}. The {len(damaged)} damaged hold about {lost / total:.1%} of the samples, "
            f"and `max_bad_share` allows {max_bad_share:.1%}. Mend or remove them, or raise that."
        )
    for fault, count in damaged.items():
        warn(f"{fault}; it is skipped, with about {count} samples")
    return lost
