"""The processes that run a script's `__getitem__` and collate function.

They are processes because seeding a sample in a thread would disturb the model's dropout. They are forked, so that any
data set works, and that must happen before MPI, gRPC or CUDA start threads. Their number is known only later, so a
supervisor is forked early and forks a loader for each socket that python/src/fit/loader_pool.cpp sends it. It kills
them when the trainer closes its socket.
"""

import contextlib
import fcntl
import gc
import os
import pickle
import signal
import socket
import stat
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from lockstep import _core
from lockstep._fit_batches import Field, pack
from lockstep._fit_blocks import prefetch
from lockstep._fit_collate import Collate, collate_into
from lockstep._fit_samples import SampleReader, seed_generators
from lockstep._fit_streams import REPLAYING, Partition, StreamReader, bytes_of, tensor_of
from lockstep._fit_types import AnyData

_SKIP = b"s"  # Asks for a loader that reports a sample that raises an exception as bad, rather than fail.
_SECONDS_TO_END = 2
_FETCHING_THREADS = 8


def _fork(body: Callable[[], None]) -> int:
    """The child never returns, and runs none of the script's exit handlers."""
    _flush()
    if child := os.fork():
        return child
    try:
        body()
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(0)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _reopen_files() -> None:
    """A forked process shares each open file's position with the others, so each loader opens its files again."""
    streams = set()
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            streams.add(os.fstat(descriptor)[1:3])  # Its inode and device.
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        try:
            status, flags = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL)
        except OSError:
            continue  # This was the descriptor that listdir used.
        if not stat.S_ISREG(status.st_mode) or flags & (os.O_WRONLY | os.O_PATH) or status[1:3] in streams:
            continue
        path = f"/proc/self/fd/{descriptor}"
        try:
            own = os.open(path, flags & (os.O_ACCMODE | os.O_APPEND | os.O_DIRECT))
            os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        except OSError as error:
            shared = f"loaders share their position in {os.readlink(path)!r}, as it cannot be opened again"
            print(f"warning: {shared} ({error.strerror}). Read it with os.pread, if at all.", file=sys.stderr)
            continue
        os.dup2(own, descriptor, os.get_inheritable(descriptor))
        os.close(own)


class Loaders:
    def __init__(
        self,
        sources: Sequence[AnyData],
        collate: Collate,
        on_host: Collection[Field],
        ids_of: Callable[[Any], list[torch.Tensor]] = lambda _: [],
    ) -> None:
        self._sources: list[Any] = list(sources)
        self._readers = [SampleReader(each) for each in self._sources]
        self._stream: StreamReader | None = None
        self._fetching = ThreadPoolExecutor(_FETCHING_THREADS)  # It starts threads only when it is used.
        self._collate = collate
        self._on_host = on_host
        self._ids_of = ids_of
        self._skips_bad_samples = False
        self._trainer = threading.get_native_id()
        self.socket, theirs = socket.socketpair()
        with theirs:
            self._supervisor = _fork(lambda: self._supervise(theirs))

    def __enter__(self) -> "Loaders":
        return self

    def __exit__(self, *_: object) -> None:
        with self.socket:
            self.socket.shutdown(socket.SHUT_RDWR)
        deadline = time.monotonic() + _SECONDS_TO_END
        with contextlib.suppress(ChildProcessError):  # The script may ignore SIGCHLD.
            while os.waitpid(self._supervisor, os.WNOHANG)[0] == 0:
                if time.monotonic() > deadline:
                    os.kill(self._supervisor, signal.SIGKILL)  # Its loaders end, too, once their sockets close.
                if time.monotonic() > deadline + _SECONDS_TO_END:
                    break
                time.sleep(0.001)

    def _supervise(self, control: socket.socket) -> None:
        self.socket.close()
        control.setblocking(True)
        # A launcher signals the whole process group, and the trainer needs input until it has saved.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        torch.set_num_threads(1)
        gc.freeze()  # A collection would write to every inherited object, and so copy its page.
        loaders: list[int] = []
        try:
            while (request := socket.recv_fds(control, 1, 1))[1]:
                self._skips_bad_samples = request[0] == _SKIP
                with contextlib.suppress(OSError):  # A failure costs only speed.
                    os.sched_setaffinity(0, os.sched_getaffinity(self._trainer))  # By now, the cores near its GPU.
                loaders = [loader for loader in loaders if os.waitpid(loader, os.WNOHANG)[0] == 0]
                loaders.append(self._fork_loader(request[1][0], control))
        finally:
            for loader in loaders:
                os.kill(loader, signal.SIGKILL)
            for loader in loaders:
                os.waitpid(loader, 0)

    def _fork_loader(self, descriptor: int, control: socket.socket) -> int:
        def serve() -> None:
            control.close()
            _reopen_files()
            _core.serve_loads(descriptor, self._answer)

        with socket.socket(fileno=descriptor) as connection:
            connection.setblocking(True)
            return _fork(serve)

    def _answer(
        self, job: _core.LoaderJob, numbers: list[int], tensors: list[torch.Tensor], memory: _core.BatchMemory
    ) -> list[torch.Tensor]:
        try:
            if job == _core.LoaderJob.PREFETCH:
                return self._prefetch(*numbers)
            if job == _core.LoaderJob.READ_STREAM:
                return self._read_stream(tensors, *numbers)
            samples, indices = self._load(*numbers) if job == _core.LoaderJob.LOAD else _picked(tensors, *numbers)
            batch = collate_into(memory, self._collate, samples)
            return pack(batch, list(indices), self._on_host, self._ids_of(batch))
        finally:
            _flush()  # This process ends by SIGKILL.

    def _load(self, source: int, *indices_and_seeds: int) -> tuple[list[Any], Sequence[int]]:
        wanted = list(zip(indices_and_seeds[::2], indices_and_seeds[1::2], strict=True))
        return self._readers[source].read(wanted, self._skips_bad_samples), indices_and_seeds[::2]

    def _prefetch(self, source: int, *indices: int) -> list[torch.Tensor]:
        for index in indices:
            self._fetching.submit(prefetch, self._sources[source], index)  # Loading reports any failure.
        return []

    def _read_stream(self, folder: list[torch.Tensor], source: int, *partition_and_chunk: int) -> list[torch.Tensor]:
        partition = Partition(*partition_and_chunk[:-1])
        if self._stream is None:
            path = Path(os.fsdecode(bytes_of(folder[0]))) if partition.epoch else None
            self._stream = StreamReader(self._sources[source], partition, path)
        samples = self._stream.read(partition_and_chunk[-1])
        numbers = REPLAYING if samples is None else len(samples), self._stream.info.id_was_read
        return [tensor_of(pickle.dumps(samples)), *torch.tensor(numbers, device="cpu")]


def _picked(pickled: list[torch.Tensor], seed: int, *places: int) -> tuple[list[Any], Sequence[int]]:
    """Of a stream. Each sample has three numbers: its index, its chunk among these, and its place in that."""
    chunks = [pickle.loads(bytes_of(each)) for each in pickled]
    samples = [pickle.loads(chunks[chunk][at]) for chunk, at in zip(places[1::3], places[2::3], strict=True)]
    seed_generators(seed)
    return samples, places[::3]
