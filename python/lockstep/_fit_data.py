"""What the trainer must know of a script's data sets: their sizes, costs and fingerprints."""

import ctypes
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from lockstep import _core
from lockstep._fit_batches import leaves, unpack_on
from lockstep._fit_errors import InputError, Warn
from lockstep._fit_types import MapStyleData

Cost = Callable[[int], float] | Sequence[float] | torch.Tensor

_PROBED_SAMPLES = 8
_PROBED_VALUES = 61  # Of each tensor.


@dataclass(frozen=True)
class Data:
    source: int  # The index of the data set among the loaders' sources.
    size: int
    fingerprint: int
    indices: torch.Tensor | None = None  # Set if this is a subset of it.
    costs: torch.Tensor | None = None
    cumulative_weights: torch.Tensor | None = None


def describe_data(name: str, data: MapStyleData, source: int, pool: _core.LoaderPool, warn: Warn) -> Data:
    size = _checked_size(name, data)
    if isinstance(declared := getattr(data, "fingerprint", None), str | int):
        return Data(source, size, _hash(str(declared)))
    first, second = (_fingerprint(pool, source, size) for _ in range(2))
    if first == second:
        return Data(source, size, first)
    warn(
        f"`{name}` gives different samples for one index and seed, so the run cannot be repeated. In __getitem__, "
        "draw from the global generators of torch, numpy or random, which are seeded for each sample."
    )
    return Data(source, size, 0)


def with_costs(data: Data, cost: Cost) -> Data:
    values = [float(cost(index)) for index in range(data.size)] if callable(cost) else cost
    costs = torch.as_tensor(values, dtype=torch.float64, device="cpu").contiguous()
    if costs.shape != (data.size,):
        raise InputError(f"`cost` has the shape {list(costs.shape)}; give one number for each of {data.size} samples")
    if len(wrong := (~(costs.isfinite() & (costs > 0))).nonzero()):
        index = int(wrong[0])
        raise InputError(f"`cost` is {float(costs[index])} for sample {index}; it must be a positive number")
    return replace(data, costs=costs)


def with_weights(data: Data, weights: torch.Tensor | None) -> Data:
    """Call it after `split`. The weights decide which samples a step has, so they are part of the fingerprint."""
    if weights is None:
        return data
    totals = (weights if data.indices is None else weights[data.indices]).cumsum(0)
    digest = hashlib.blake2b(ctypes.string_at(totals.data_ptr(), totals.nbytes)).hexdigest()
    return replace(data, cumulative_weights=totals, fingerprint=_hash(f"{data.fingerprint} {digest}"))


def named_sets(eval_data: Any) -> dict[str, Any]:
    """One set has no name. A dict of tensors or arrays holds columns rather than sets."""
    if eval_data is None:
        return {}
    if (
        not isinstance(eval_data, Mapping)
        or not eval_data
        or not all(isinstance(key, str) and key for key in eval_data)
    ):
        return {"": eval_data}
    return {"": eval_data} if all(hasattr(each, "__array__") for each in eval_data.values()) else dict(eval_data)


def hash_of_values(tensors: Iterable[torch.Tensor]) -> int:
    return _hash(ascii([_some_values(tensor) for tensor in tensors]))


def split(data: Data, share: float, seed: int) -> tuple[Data, Data]:
    """The parts for training and for evaluation."""
    order = torch.randperm(data.size, generator=torch.Generator().manual_seed(seed), device="cpu")
    held = max(1, round(data.size * share))
    train, held_out = order[held:].sort().values, order[:held].sort().values
    return replace(data, size=len(train), indices=train), replace(data, size=held, indices=held_out)


def _checked_size(name: str, data: object) -> int:
    if isinstance(data, DataLoader):
        raise InputError(f"`{name}` is a DataLoader. Pass its .dataset, and its batch size and collate_fn as keywords.")
    if isinstance(data, str | bytes | os.PathLike):
        raise InputError(
            f"`{name}` is the path {os.fsdecode(data)!r}. Pass a data set that reads it, with __len__ and __getitem__."
        )
    if isinstance(data, Mapping) and data and 0 not in data:
        raise InputError(
            f"`{name}` is a {type(data).__name__} with the key {next(iter(data))!r}, but samples go by number. "
            "Pass one of its data sets, or join them with ConcatDataset; if it holds columns, pass StackDataset(**it)."
        )
    if isinstance(data, IterableDataset) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise InputError(
            f"`{name}` is a {type(data).__name__}, which cannot be read by index, as resuming and redoing a step need. "
            "Give it __len__ and __getitem__ (over a list of files or offsets, say), or keep your own loop with "
            'init_process_group("lockstep").'
        )
    if (size := len(data)) == 0:
        raise InputError(f"`{name}` is empty")
    return size


def _fingerprint(pool: _core.LoaderPool, source: int, size: int) -> int:
    """Hashes some values of a few samples. Floats are rounded, since augmentation's last bits differ between hosts."""
    indices = sorted({(size - 1) * place // (_PROBED_SAMPLES - 1) for place in range(_PROBED_SAMPLES)})
    seen: list[object] = []
    for index in indices:
        if not (packed := pool.load(source, [(index, index)])):
            continue
        seen += [_some_values(tensor) for tensor in packed[:-2]]
        seen += _non_tensor_values(unpack_on("cpu", packed)[0])
    return _hash(ascii(seen))


def _some_values(tensor: torch.Tensor) -> object:
    values = tensor.flatten()[:: max(1, tensor.numel() // _PROBED_VALUES)]
    return tuple(tensor.shape), (values.bfloat16() if values.is_floating_point() else values).tolist()


def _non_tensor_values(batch: Any) -> Iterator[object]:
    for value in leaves(batch):
        if isinstance(value, str):
            yield str(value).rpartition("/")[2]  # It may be a path, and the data may move.
        elif isinstance(value, bytes):
            yield bytes(value)
        elif isinstance(value, int):
            yield int(value)
        elif isinstance(value, float):
            yield _some_values(torch.tensor(float(value), device="cpu"))
        elif hasattr(value, "__array_interface__") and hasattr(value, "flat"):
            yield from _non_tensor_values(value.flat[:: max(1, value.size // _PROBED_VALUES)].tolist())


def _hash(words: str) -> int:
    return int.from_bytes(hashlib.blake2b(words.encode(), digest_size=8).digest(), "little")
