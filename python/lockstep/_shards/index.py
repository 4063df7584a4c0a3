"""Finds each shard's blocks once, and keeps them in a folder. Processes that share the folder share the work."""

import contextlib
import json
import os
import sys
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from lockstep._fit_errors import InputError, StoreError
from lockstep._shards.cache import key_of, locked
from lockstep._shards.format import Block, Format, compression_of
from lockstep._shards.store import File

_VERSION = 1
_THREADS = 8
_QUIET_SECONDS = 10


@dataclass(frozen=True)
class Shard:
    """An index is one file: the format's directory, the list of blocks, and the length of that list."""

    file: File
    format: Format
    index: Path

    def summary(self) -> tuple[list[list[int]], int]:
        with self.index.open("rb") as stored:
            end = stored.seek(-8, os.SEEK_END)
            size = int.from_bytes(stored.read(), "little")
            blocks, checksum = json.loads(os.pread(stored.fileno(), size, end - size))
        return blocks, checksum

    def directory_of(self, block: Block) -> bytes:
        if not (size := block.directory_end - block.directory_start):
            return b""
        if not self.index.exists() and (damage := self.build(wait=True)):  # Someone has cleared the folder.
            raise InputError(f"{self.file.name!r} is damaged: {damage}")
        with self.index.open("rb") as stored:
            return os.pread(stored.fileno(), size, block.directory_start)

    def build(self, wait: bool) -> str | None:
        """Returns what is wrong with the shard, which is not kept: the fault may have been the reader's."""
        if self.index.exists():
            return None
        self.index.parent.mkdir(parents=True, exist_ok=True)
        try:
            with locked(self.index.with_suffix(".lock"), self.file.store.deadline if wait else 0):
                return self._build_through(self.index.with_suffix(".part"))
        except BlockingIOError:
            if not wait:
                raise
        return self._build_through(self.index.with_suffix(f".{uuid.uuid4().hex}.part"))  # The holder may be frozen.

    def _build_through(self, part: Path) -> str | None:
        if self.index.exists():
            return None
        try:
            damage = self._write(part)
            self.file.require_unchanged()
            if not damage:
                part.rename(self.index)
                self.index.with_suffix(".lock").unlink(missing_ok=True)
            return damage
        finally:
            part.unlink(missing_ok=True)

    def _write(self, part: Path) -> str | None:
        with part.open("wb") as stored:
            try:
                if not self.file.size and (compression_of(self.file) or not self.format.may_have_no_bytes):
                    return "it has no bytes"
                summary = self.format.scan(self.file, stored) if self.file.size else ([], 0)
            except Exception as error:
                if not is_damage(error):
                    raise
                return str(error)
            listed = json.dumps(summary).encode()
            stored.write(listed + len(listed).to_bytes(8, "little"))
            stored.flush()
            os.fsync(stored.fileno())
        return None


def is_damage(error: Exception) -> bool:
    """Decoders raise all sorts of exceptions. Those of the store and of this host are known."""
    is_the_systems = isinstance(error, OSError) and error.errno is not None
    return not is_the_systems and not isinstance(error, InputError | StoreError | MemoryError)


def shard_of(file: File, kind: Format, folder: str | os.PathLike[str] | None) -> Shard:
    folder = folder or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lockstep", "shards")
    query = file.path.partition("?")[2]  # The name lacks it, as it may hold a secret, but it may also choose the file.
    key = key_of(_VERSION, file.name, query, file.size, file.version, type(kind).__name__, kind.options)
    return Shard(file, kind, Path(folder).absolute() / f"{key}.index")


def build_indexes(shards: Sequence[Shard]) -> dict[int, str]:
    """Returns what is wrong with those that are damaged, by position."""
    damage: dict[int, str] = {}

    def build(place: int, wait: bool) -> None:
        with contextlib.suppress(BlockingIOError):
            if place not in damage and (found := shards[place].build(wait)):
                damage[place] = found

    said_at = time.monotonic()
    threads = ThreadPoolExecutor(_THREADS)
    try:
        for wait in (False, True):  # First those that no other process has begun.
            for done, _ in enumerate(threads.map(build, range(len(shards)), [wait] * len(shards))):
                if time.monotonic() - said_at > _QUIET_SECONDS:
                    said_at = time.monotonic()
                    print(f"Indexing: {done:,} of {len(shards):,} shards.", file=sys.stderr)
    except OSError as error:
        raise InputError(f"the shards' index cannot be kept ({error}); give Shards another folder as `index`") from None
    finally:
        threads.shutdown(cancel_futures=True)
    return damage
