"""A folder of fetched blocks, of bounded size, that all processes of a host share."""

import contextlib
import fcntl
import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from lockstep._fit_errors import InputError

_KEPT_SHARE = 0.9  # Evicting more than is needed makes listing the folder rare.
_ABANDONED_SECONDS = 3600


@contextlib.contextmanager
def locked(path: Path, seconds: float) -> Iterator[int]:
    """Raises BlockingIOError if it stays taken for so long. The system frees it when a process dies."""
    descriptor, start = os.open(path, os.O_RDWR | os.O_CREAT, 0o666), time.monotonic()
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if (waited := time.monotonic() - start) >= seconds:
                    raise
                time.sleep(min(0.001 + waited / 8, 0.1))
        yield descriptor
    finally:
        os.close(descriptor)


def key_of(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


class BlockCache:
    def __init__(self, folder: str | os.PathLike[str] | None, limit: int, deadline: float) -> None:
        self._is_default = folder is None
        self.folder = Path(folder or Path(tempfile.gettempdir(), f"lockstep-{os.getuid()}")).absolute() / "blocks"
        self.limit, self._deadline = limit, deadline
        # Blocks are not flushed to the disk, so none from before a restart of the host is trusted.
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text()

    def open(self, name: str, block: object, fill: Callable[[BinaryIO], None]) -> tuple[BinaryIO, bool]:
        """Returns the block's file, and whether this call filled it. It stays readable if it is evicted."""
        path = self.folder / f"{key_of(self._boot, block)}.block"
        if file := _opened(path):
            return file, False
        self._make_folder()
        try:
            return self._fill_once(name, path, fill)
        except BlockingIOError:  # The lock's holder is frozen.
            file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115 (the caller owns it)
            fill(file)
            file.flush()
            return file, True

    def _fill_once(self, name: str, path: Path, fill: Callable[[BinaryIO], None]) -> tuple[BinaryIO, bool]:
        with locked(self.folder / "locks" / path.name[:3], self._deadline):
            if file := _opened(path):
                return file, False
            part = path.with_suffix(".part")
            file = part.open("w+b")
            try:
                fill(file)
                file.flush()
                self._admit(name, part, path)
            except BaseException:
                part.unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    file.close()
                raise
            return file, True

    def _make_folder(self) -> None:
        self.folder.parent.mkdir(0o700 if self._is_default else 0o777, parents=True, exist_ok=True)
        if self._is_default and self.folder.parent.lstat().st_uid != os.getuid():
            raise InputError(f"{str(self.folder.parent)!r} belongs to another user; give Shards another `cache`")
        (self.folder / "locks").mkdir(parents=True, exist_ok=True)

    def _admit(self, name: str, part: Path, path: Path) -> None:
        if (size := part.stat().st_size) > self.limit:
            raise InputError(f"a block of {name!r} takes {size:,} bytes, which is more than `cache_size`; raise that")
        with locked(self.folder / "locks" / "used", self._deadline) as tally:
            used = int.from_bytes(os.pread(tally, 8, 0), "little")
            if used + size > self.limit:
                used = self._evict_down_to(int(self.limit * _KEPT_SHARE) - size)
            os.pwrite(tally, (used + size).to_bytes(8, "little"), 0)
            part.rename(path)

    def _evict_down_to(self, target: int) -> int:
        files = []
        for entry in os.scandir(self.folder):
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat()
                abandoned = entry.name.endswith(".part") and time.time() - status.st_mtime > _ABANDONED_SECONDS
                if abandoned or entry.name.endswith(".block"):
                    files.append((status.st_mtime, status.st_size, entry.path))
        files.sort(reverse=True)
        used = sum(size for _, size, _ in files)
        while files and used > target:
            _, size, path = files.pop()
            Path(path).unlink(missing_ok=True)
            used -= size
        return used


def _opened(path: Path) -> BinaryIO | None:
    try:
        file = path.open("rb")
    except FileNotFoundError:
        return None
    with contextlib.suppress(OSError):
        os.utime(file.fileno())
    return file
