"""What the trainer must know of a script's data sets: their sizes, costs and fingerprints."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from lockstep import _core
from lockstep._fit_batches import leaves, unpack_on
from lockstep._fit_blocks import block_ends, parts_of, prefetches
from lockstep._fit_errors import InputError, Warn
from lockstep._fit_streams import NO_SEED, bytes_of, tensor_of
from lockstep._fit_types import MapStyleData
from lockstep._mix import Weights, block_weights, sample_weights

Cost = Callable[[int], float] | Sequence[float] | torch.Tensor

_PROBED_SAMPLES = 8
_PROBED_VALUES = 61  # Of each tensor.
_COMPARED_SAMPLES = 32
_NO_LIMIT = 2**31


@dataclass(frozen=True)
class Stream:
    most_partitions: int
    repeatable: bool
    folder: torch.Tensor  # The bytes of the path at which its readers keep their states.
    first_chunk: list[torch.Tensor]

    def first_samples(self, pool: _core.LoaderPool, wanted: Iterable[int]) -> list[torch.Tensor]:
        pickled, count, _ = self.first_chunk
        places = [number for at in wanted for number in (at, 0, at % int(count))]
        return pool.ask(_core.LoaderJob.COLLATE, [0, *places], [pickled])


@dataclass(frozen=True)
class Data:
    source: int  # The index of the data set among the loaders' sources.
    size: int
    fingerprint: int
    indices: torch.Tensor | None = None  # Set if this is a subset of it.
    costs: torch.Tensor | None = None
    cumulative_weights: torch.Tensor | None = None
    block_ends: torch.Tensor | None = None
    cumulative_block_weights: torch.Tensor | None = None
    prefetches: bool = False
    stream: Stream | None = None


def is_stream(data: object) -> bool:
    return isinstance(data, IterableDataset) or (
        isinstance(data, Iterable) and not isinstance(data, Sized) and not hasattr(data, "__getitem__")
    )


def describe_stream(
    name: str, data: Any, source: int, pool: _core.LoaderPool, partitions: int, folder: Path, warn: Warn
) -> Data:
    """Reads the start of two partitions, and of the first one twice."""
    most = _shard_count(data) or _NO_LIMIT
    count = min(2, most, partitions or 2)

    def first_chunk(partition: int) -> list[torch.Tensor]:
        return pool.ask(_core.LoaderJob.READ_STREAM, [source, partition, count, 0, NO_SEED, _COMPARED_SAMPLES, 0], [])

    def fingerprint_of(chunk: list[torch.Tensor]) -> int:
        start = Stream(most, True, torch.empty(0), chunk)
        return _fingerprint(start.first_samples(pool, [at]) for at in range(min(int(chunk[1]), _PROBED_SAMPLES)))

    with ThreadPoolExecutor() as threads:
        first, again, *others = threads.map(first_chunk, [0, *range(count)])
    if not (filled := [chunk for chunk in (first, *others) if chunk[1]]):
        raise InputError(f"`{name}` is empty")
    if others and (not first[2] or bytes_of(first[0]) == bytes_of(others[0][0])):
        raise InputError(
            f"`{name}` does not shard itself, and would give the same samples in each partition. In __iter__, "
            "keep only the share that torch.utils.data.get_worker_info() names, by `id` of `num_workers`. Or give "
            "partitions=1."
        )
    fingerprint = fingerprint_of(first)
    if not (repeatable := fingerprint == fingerprint_of(again)):
        warn(
            f"`{name}` gives different samples each time, so the run cannot be repeated, and a resume will repeat some "
            "samples and miss others. Give its shuffling a seed, or use the global generators, which are seeded."
        )
        fingerprint = 0
    stream = Stream(most, repeatable, tensor_of(os.fsencode(folder.absolute())), filled[0])
    return Data(source, 0, _hash(f"{fingerprint} {most}"), stream=stream)


def _shard_count(data: Any) -> int | None:
    """Hugging Face's streams and WebDataset's have nothing for a partition beyond their shards."""
    if isinstance(count := getattr(data, "num_shards", None), int):
        return count
    stages = getattr(data, "pipeline", None)
    is_list = isinstance(stages, list) and stages and type(stages[0]).__name__ == "SimpleShardList"
    return len(data.pipeline[0]) if is_list else None


def describe_data(name: str, data: MapStyleData, source: int, pool: _core.LoaderPool, warn: Warn) -> Data:
    size = _checked_size(name, data)
    fingerprint, ends = _fingerprint_of(name, data, source, pool, warn), block_ends(name, data, warn)
    if ends is not None:  # They decide the order.
        fingerprint = _hash(f"{fingerprint} {hashlib.blake2b(bytes_of(ends)).hexdigest()}")
    return Data(source, size, fingerprint, block_ends=ends, prefetches=prefetches(data))


def _fingerprint_of(name: str, data: MapStyleData, source: int, pool: _core.LoaderPool, warn: Warn) -> int:
    if isinstance(declared := getattr(data, "fingerprint", None), str | int):
        return _hash(str(declared))
    declared = [getattr(part, "fingerprint", None) for part in parts_of(data)] if prefetches(data) else [None]
    if all(isinstance(each, str | int) for each in declared):
        return _hash(str(declared))
    indices = sorted({(len(data) - 1) * place // (_PROBED_SAMPLES - 1) for place in range(_PROBED_SAMPLES)})
    first, second = (_fingerprint(pool.load(source, [(index, index)]) for index in indices) for _ in range(2))
    if first == second:
        return first
    warn(
        f"`{name}` gives different samples for one index and seed, so the run cannot be repeated. In __getitem__, "
        "draw from the global generators of torch, numpy or random, which are seeded for each sample."
    )
    return 0


def with_costs(data: Data, cost: Cost) -> Data:
    values = [float(cost(index)) for index in range(data.size)] if callable(cost) else cost
    costs = torch.as_tensor(values, dtype=torch.float64, device="cpu").contiguous()
    if costs.shape != (data.size,):
        raise InputError(f"`cost` has the shape {list(costs.shape)}; give one number for each of {data.size} samples")
    if len(wrong := (~(costs.isfinite() & (costs > 0))).nonzero()):
        index = int(wrong[0])
        raise InputError(f"`cost` is {float(costs[index])} for sample {index}; it must be a positive number")
    return replace(data, costs=costs)


def with_weights(data: Data, samples: Any, given: Weights | None) -> Data:
    """Call it after `split`. The weights decide which samples a step has, so they are part of the fingerprint."""
    if data.block_ends is not None and given is None and data.indices is None:
        if (weights := block_weights(samples, data.block_ends)) is None:
            return data
        data = replace(data, cumulative_block_weights=(totals := weights.cumsum(0)))
    else:
        if (weights := sample_weights(samples, given, data.indices)) is None:
            return data
        totals = (weights if data.indices is None else weights[data.indices]).cumsum(0)
        data = replace(data, cumulative_weights=totals)
    return replace(data, fingerprint=_hash(f"{data.fingerprint} {hashlib.blake2b(bytes_of(totals)).hexdigest()}"))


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

    def part(indices: torch.Tensor) -> Data:
        ends = None if data.block_ends is None else torch.searchsorted(indices, data.block_ends)
        return replace(data, size=len(indices), indices=indices, block_ends=ends)

    return part(order[held:].sort().values), part(order[:held].sort().values)


def _checked_size(name: str, data: object) -> int:
    if isinstance(data, DataLoader):
        raise InputError(f"`{name}` is a DataLoader. Pass its .dataset, and its batch size and collate_fn as keywords.")
    if isinstance(data, str | bytes | os.PathLike):
        raise InputError(
            f"`{name}` is the path {os.fsdecode(data)!r}. Pass a data set that reads it, such as lockstep.Shards(it)."
        )
    if isinstance(data, Mapping) and data and 0 not in data:
        raise InputError(
            f"`{name}` is a {type(data).__name__} with the key {next(iter(data))!r}, but samples go by number. "
            "Pass one of its data sets, or join them with ConcatDataset; if it holds columns, pass StackDataset(**it)."
        )
    if isinstance(data, IterableDataset) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise InputError(
            f"`{name}` is a {type(data).__name__}, which cannot be read by index. Give it __len__ and __getitem__, "
            "or derive it from IterableDataset."
        )
    if (size := len(data)) == 0:
        raise InputError(f"`{name}` is empty")
    return size


def _fingerprint(samples: Iterable[list[torch.Tensor]]) -> int:
    """Hashes some values of a few samples. Floats are rounded, since augmentation's last bits differ between hosts."""
    seen: list[object] = []
    for packed in filter(None, samples):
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
