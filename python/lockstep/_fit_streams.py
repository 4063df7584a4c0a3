"""Reads one partition of an iterable data set, in a loader process of its own, as a DataLoader's worker would."""

import collections
import contextlib
import copy
import ctypes
import hashlib
import io
import itertools
import os
import pickle
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils import worker

from lockstep._fit_errors import InputError, SampleFailure
from lockstep._fit_samples import seed_generators

NO_SEED = 2**64 - 1
REPLAYING = -1  # As Stream::kReplaying.

_SECONDS_OF_REPLAY = 1
_SECONDS_BETWEEN_STATES = 30
_KEPT_STATES = 64
_PROVING_SAMPLES = 64


class Partition(NamedTuple):
    number: int
    of: int
    epoch: int  # From 1. Zero for evaluation, and for a first look.
    seed: int
    chunk_size: int


class _WorkerInfo:
    """What get_worker_info() returns. A stream that never asks for its `id` cannot be sharding itself."""

    def __init__(self, partition: Partition, seed: int, dataset: Any) -> None:
        self._id, self.num_workers, self.seed, self.dataset = partition.number, partition.of, seed, dataset
        self.rng = None
        self.id_was_read = False

    @property
    def id(self) -> int:
        self.id_was_read = True
        return self._id


class _Pickler(pickle.Pickler):
    """torch pickles a tensor slowly, and with all the memory that it is a view of."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or value.layout != torch.strided or value.is_nested or not value.numel():
            return NotImplemented
        plain = value.detach().cpu().resolve_conj().resolve_neg().contiguous()
        return _tensor, (bytes_of(plain), plain.dtype, tuple(plain.shape))


def _tensor(values: bytes, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.frombuffer(bytearray(values), dtype=dtype).view(shape)


def bytes_of(tensor: torch.Tensor) -> bytes:
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes)


def tensor_of(values: bytes) -> torch.Tensor:
    return _tensor(values, torch.uint8, (len(values),))


def _pickled(sample: Any) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(sample)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(f"a stream's samples pass between processes, and one cannot be pickled: {error}") from None
    return file.getvalue()


class StreamReader:
    """Goes only forward. With a `folder`, it keeps the data set's `state_dict` there now and then.

    A state is used only if it leads to the samples that followed it, since some leave out a shuffle buffer.
    """

    def __init__(self, data: Any, partition: Partition, folder: Path | None) -> None:
        self._data, self._partition = data, partition
        self._folder = folder and folder / f"partition-{partition.number}"
        self._saves = folder is not None and hasattr(data, "state_dict") and hasattr(data, "load_state_dict")
        self._samples: Iterator[Any] | None = None
        self.info = _WorkerInfo(partition, self._seed_of(partition.number), data)
        self._next_chunk = 0
        self._saved_chunk, self._saved_at = 0, time.monotonic()
        self._unproven: tuple[int, dict[str, Any], list[bytes]] | None = None

    def read(self, chunk: int) -> list[bytes] | None:
        """None if it has yet to replay more. Each sample is pickled as it comes, as a generator may reuse buffers."""
        try:
            if self._samples is None:
                self._samples = self._start(chunk)
            size, end = self._partition.chunk_size, time.monotonic() + _SECONDS_OF_REPLAY
            while self._next_chunk < chunk:
                if time.monotonic() > end:
                    return None
                collections.deque(itertools.islice(self._samples, size), maxlen=0)
                self._next_chunk, self._unproven = self._next_chunk + 1, None
            self._take_state(chunk)
            samples = [_pickled(sample) for sample in itertools.islice(self._samples, size)]
        except Exception as error:
            raise SampleFailure(f"the stream raised an exception in partition {self._partition.number}.") from error
        self._next_chunk = chunk + 1
        self._save_once_proven(samples)
        return samples

    def _seed_of(self, number: int) -> int:
        """The first look gives all partitions one seed, to see whether the stream shards itself."""
        _, _, epoch, seed, _ = self._partition
        label = f"{seed} {epoch} {number if seed != NO_SEED else 0}"
        return int.from_bytes(hashlib.blake2b(label.encode(), digest_size=8).digest(), "little") >> 1

    def _start(self, chunk: int) -> Iterator[Any]:
        epoch = self._partition.epoch
        worker._worker_info = self.info  # type: ignore[assignment]
        os.environ.update(RANK="0", WORLD_SIZE="1")  # WebDataset would shard by these too.
        seed_generators(self._seed_of(-1))  # Until the first sample, so that all shuffle alike before they shard.
        if isinstance(shared := getattr(self._data, "_epoch", None), torch.Tensor):
            self._data._epoch = shared.clone()  # Hugging Face's is in shared memory, where readers would race.
        if hasattr(self._data, "set_epoch"):
            self._data.set_epoch(max(epoch - 1, 0))
        if (epoch, chunk) == (1, 0):
            self._prune(0)  # They are another run's.
        found = [at for at_epoch, at in self._saved_places() if at_epoch == epoch and at <= chunk]
        if found and self._is_complete(found[-1]):
            self._next_chunk = self._saved_chunk = found[-1]
            return self._restored(found[-1])[0]
        if chunk > 0 and epoch > 0:
            print(
                f"warning: partition {self._partition.number} of the stream is replayed for {chunk} steps. To go on at "
                "once, give it a complete state_dict of plain values and tensors, or use lockstep.Shards.",
                file=sys.stderr,
            )
        samples = iter(self._data)
        first = list(itertools.islice(samples, 1))
        seed_generators(self.info.seed)
        return itertools.chain(first, samples)

    def _path(self, epoch: int, chunk: int) -> Path:
        assert self._folder
        return self._folder / f"{epoch}-{chunk}.pt"

    def _saved_places(self) -> list[tuple[int, int]]:
        names = [path.stem.split("-") for path in self._folder.glob("*-*.pt")] if self._folder else []
        return sorted((int(epoch), int(chunk)) for epoch, chunk in names)

    def _prune(self, kept: int) -> None:
        for place in self._saved_places()[: -kept or None]:
            self._path(*place).unlink(missing_ok=True)

    def _restored(self, chunk: int) -> tuple[Iterator[Any], str]:
        saved = torch.load(self._path(self._partition.epoch, chunk), weights_only=True)
        self._data.load_state_dict(saved["data"])
        random.setstate(saved["random"])
        torch.set_rng_state(saved["torch"])
        if saved["numpy"]:
            import numpy

            numpy.random.set_state(saved["numpy"])
        return iter(self._data), saved["proof"]

    def _is_complete(self, chunk: int) -> bool:
        """Tries it in a child process, since a failed try would leave the data set changed."""
        if not (child := os.fork()):
            complete = False
            try:
                samples, proof = self._restored(chunk)
                complete = _digest([_pickled(each) for each in itertools.islice(samples, _PROVING_SAMPLES)]) == proof
            finally:
                os._exit(0 if complete else 1)
        return os.waitpid(child, 0)[1] == 0

    def _take_state(self, chunk: int) -> None:
        due = chunk > 2 * self._saved_chunk or time.monotonic() - self._saved_at > _SECONDS_BETWEEN_STATES
        if not self._saves or self._unproven or not due or chunk == 0:
            return
        numpy = sys.modules.get("numpy")
        of_numpy = numpy.random.get_state() if numpy else ()
        state = {
            "data": copy.deepcopy(self._data.state_dict()),
            "random": random.getstate(),
            "torch": torch.get_rng_state(),
            "numpy": tuple(each.tolist() if hasattr(each, "tolist") else each for each in of_numpy),
        }
        self._unproven = chunk, state, []
        self._saved_chunk, self._saved_at = chunk, time.monotonic()

    def _save_once_proven(self, samples: list[bytes]) -> None:
        if not self._unproven:
            return
        chunk, state, followed = self._unproven
        followed += samples
        if len(followed) < _PROVING_SAMPLES:
            return
        self._unproven = None
        path = self._path(self._partition.epoch, chunk)
        part = path.with_suffix(f".{os.getpid()}")
        with contextlib.suppress(Exception):  # It would only have saved time.
            for folder in reversed(path.parents[:2]):  # Never the run's folder itself, which has an owner.
                folder.mkdir(exist_ok=True)
            torch.save({**state, "proof": _digest(followed[:_PROVING_SAMPLES])}, part)
            part.rename(path)
            self._prune(_KEPT_STATES)


def _digest(samples: list[bytes]) -> str:
    return hashlib.blake2b(b"".join(samples)).hexdigest()
