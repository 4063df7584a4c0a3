"""The processes that run a script's `__getitem__` and collate function.

Seeding a sample in a thread would disturb the model's dropout, hence processes. They are forked, so that any data set
works, and before MPI, gRPC or CUDA start threads. How many are wanted is known only after that, so one is forked early
and forks the others on request. It also ends them, as soon as the trainer's end of its socket closes.
"""

import contextlib
import gc
import io
import os
import pickle
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch

from lockstep import _core
from lockstep._fit_errors import SampleFailure
from lockstep._fit_state import seed_random_and_numpy
from lockstep._fit_types import MapStyleData

Collate = Callable[[list[Any]], Any]


class _Packer(pickle.Pickler):
    """Takes the tensors out of a batch of any structure, so that the trainer can move them to the device."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.tensors: list[torch.Tensor] = []

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided or value.is_nested:
            return None
        self.tensors.append(value.detach().cpu())
        return len(self.tensors) - 1


class _Unpacker(pickle.Unpickler):
    def __init__(self, structure: bytes, tensors: Sequence[torch.Tensor]) -> None:
        super().__init__(io.BytesIO(structure))
        self._tensors = tensors

    def persistent_load(self, place: Any) -> torch.Tensor:
        return self._tensors[int(place)]


def unpack(tensors: Sequence[torch.Tensor], structure: bytes) -> tuple[Any, int]:
    """The batch as the collate function made it, and its number of samples."""
    batch, samples = _Unpacker(structure, tensors).load()
    return batch, samples


def _fork(life: Callable[[], None]) -> int:
    """The child never returns, and runs none of the script's exit handlers."""
    _flush()
    if child := os.fork():
        return child
    try:
        life()
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(0)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


class Loaders:
    def __init__(self, sources: Sequence[MapStyleData], collate: Collate) -> None:
        self._sources = sources
        self._collate = collate
        self._control, theirs = socket.socketpair()
        with theirs:
            self._supervisor = _fork(lambda: self._supervise(theirs))

    def __enter__(self) -> "Loaders":
        return self

    def __exit__(self, *_: object) -> None:
        with self._control:
            self._control.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(ChildProcessError):  # The script may ignore SIGCHLD.
            os.waitpid(self._supervisor, 0)

    def start(self, count: int) -> _core.LoaderPool:
        sockets = []
        for _ in range(count):
            ours, theirs = socket.socketpair()
            with theirs:
                socket.send_fds(self._control, [b"+"], [theirs.fileno()])
            ours.setblocking(True)
            sockets.append(ours.detach())
        return _core.LoaderPool(sockets)

    def _supervise(self, control: socket.socket) -> None:
        self._control.close()
        control.setblocking(True)
        # A launcher signals the whole process group, and the trainer needs input until it has saved.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        torch.set_num_threads(1)
        gc.freeze()  # A collection would write to every inherited object, and so copy its page.
        loaders = []
        try:
            while requested := socket.recv_fds(control, 1, 1)[1]:
                loaders.append(self._fork_loader(requested[0]))
        finally:
            for loader in loaders:
                os.kill(loader, signal.SIGKILL)
                os.waitpid(loader, 0)

    def _fork_loader(self, descriptor: int) -> int:
        with socket.socket(fileno=descriptor) as connection:
            connection.setblocking(True)
            return _fork(lambda: _core.serve_loads(descriptor, self._load))

    def _load(self, source: int, wanted: list[tuple[int, int]]) -> list[torch.Tensor]:
        samples = []
        for index, seed in wanted:
            torch.default_generator.manual_seed(seed)
            seed_random_and_numpy(seed)
            try:
                samples.append(self._sources[source][index])
            except Exception as error:
                raise SampleFailure(f"the data set raised an exception while loading sample {index}.") from error
        structure = io.BytesIO()
        packer = _Packer(structure)
        packer.dump((self._collate(samples), len(samples)))
        _flush()  # This process ends by SIGKILL.
        return [*packer.tensors, torch.frombuffer(structure.getbuffer(), dtype=torch.uint8).clone()]
