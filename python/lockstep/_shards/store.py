"""Lists and reads files through fsspec, with retries, and keeps credentials out of every message."""

import contextlib
import io
import itertools
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from lockstep._fit_batches import leaves
from lockstep._fit_errors import InputError, StoreError

ResultT = TypeVar("ResultT")

_MOST_BYTES_AT_ONCE = 32 << 20
_MOST_FILES_IN_A_RANGE = 10**7
_MOST_FOLDERS_ASKED = 32
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_VERSION_KEYS = ("ETag", "etag", "blob_id", "mtime", "LastModified", "Last-Modified", "last_modified")
_SECRET_NAME = re.compile("key|secret|token|pass|auth|credential", re.IGNORECASE)
_SECRET_IN_URL = re.compile(r"(?<=://)(?:[^/\s]+|[^/\s:]+:(?!\d+/)\S+)@|(?<=\w)\?[\w.%-]+=[^\s'\"]*")
_WILDCARD = re.compile(r"[*\[]|\?(?![\w.%-]+=)")
_SPLIT = re.compile(r"(?<![a-z])(train|test|val|eval|dev)(?:ing|id|idation)?(?![a-z])")
_PARTITION_FOLDERS = re.compile(r"(/[^/=]+=[^/]*)+$")
_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")


@dataclass(frozen=True)
class File:
    store: "Store"
    path: str = field(repr=False)
    size: int
    version: tuple[str, str]  # The key of the store's listing that changes with the contents, and its value.

    @property
    def name(self) -> str:
        return self.store.shown(self.path)

    def changed(self) -> InputError:
        return InputError(
            f"{self.name!r} has changed or gone since it was listed. Put it back as it was, or start a new run."
        )

    def require_unchanged(self) -> None:
        details = self._ask(lambda files: (files.invalidate_cache(self.path), files.info(self.path))[1])
        key, value = self.version
        if details["size"] != self.size or str(details.get(key, value)) != value:
            raise self.changed()

    def read(self, start: int, end: int) -> bytes:
        found: bytes = self._ask(lambda files: files.cat_file(self.path, start=start, end=end))
        if len(found) != end - start:
            self.require_unchanged()
            raise StoreError(f"{self.name!r} gave {len(found)} bytes for a range of {end - start}")
        return found

    def parts(self, start: int, end: int) -> Iterator[bytes]:
        for first in range(start, end, _MOST_BYTES_AT_ONCE):
            yield self.read(first, min(first + _MOST_BYTES_AT_ONCE, end))

    def _ask(self, call: Callable[[Any], ResultT]) -> ResultT:
        try:
            return self.store.ask(self.name, call)
        except FileNotFoundError:
            raise self.changed() from None


class FileReader(io.RawIOBase):
    """Each read is one request to the store."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        first, view = self._at, memoryview(buffer)
        for part in self._file.parts(first, min(first + len(view), self._file.size)):
            view[self._at - first : self._at - first + len(part)] = part
            self._at += len(part)
        return self._at - first


class Store:
    """The file system that holds what one pattern names."""

    def __init__(self, pattern: str, options: Mapping[str, Any], deadline: float) -> None:
        self._pattern, self._options, self.deadline = pattern, dict(options), deadline
        self._systems: dict[int, Any] = {}  # By process, since a client's connections do not survive a fork.
        self.is_local = isinstance(self.ask(self.scrubbed(pattern), lambda files: files), LocalFileSystem)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_systems": {}}

    def files(self, wanted_in_folders: Callable[[str], bool]) -> list[File]:
        found: list[File] = []
        for pattern in _expanded(self._pattern):
            name = self.scrubbed(pattern)
            try:
                listed = self.ask(name, lambda files, each=pattern: _list(files, each, wanted_in_folders))  # type: ignore[misc]
            except FileNotFoundError:
                listed = {}
            if not listed:
                raise InputError(f"{name!r} matches no shard. Check the path, and the files' extensions.")
            for path, details in sorted(listed.items()):
                key = next((key for key in _VERSION_KEYS if key in details), "size")
                found.append(File(self, path, int(details["size"]), (key, str(details[key]))))
        return found

    def shown(self, path: str) -> str:
        return path if self.is_local else _SECRET_IN_URL.sub("", self._system().unstrip_protocol(path))

    def scrubbed(self, words: str) -> str:
        for secret in sorted({*_secrets_in(self._options), *_secrets_in(os.environ)}, key=len, reverse=True):
            words = words.replace(secret, "***")
        return _SECRET_IN_URL.sub("", words)

    def ask(self, name: str, call: Callable[[Any], ResultT]) -> ResultT:
        """Tries again until the deadline, unless that cannot help. The store's own exception may hold credentials."""
        end, pause = time.monotonic() + self.deadline, 0.05
        while True:
            attempt: Future[ResultT] = Future()
            thread = threading.Thread(target=self._attempt, args=(call, attempt), daemon=True)
            thread.start()
            thread.join(max(end - time.monotonic(), pause))
            error = attempt.exception() if attempt.done() else TimeoutError("no answer")
            if error is None:
                return attempt.result()
            # Over HTTP, fsspec calls a file missing whatever went wrong.
            if isinstance(error, FileNotFoundError) and type(error.__cause__).__module__.startswith("aiohttp"):
                error = error.__cause__
            status = getattr(error, "status", None)
            if isinstance(error, FileNotFoundError) or status in (404, 410):
                raise FileNotFoundError(name)
            cause = self.scrubbed(f"{type(error).__name__}: {error}")
            lasting = isinstance(error, PermissionError | ImportError | ValueError | TypeError) or status in (401, 403)
            if lasting or "Credentials" in cause:
                raise InputError(f"{name!r} cannot be read ({cause})")
            if time.monotonic() >= end:
                raise StoreError(f"{name!r} could not be read for {self.deadline:g} s ({cause})")
            if pause == 0.4:
                print(f"warning: {name!r} cannot be read ({cause}); trying for {self.deadline:g} s", file=sys.stderr)
            time.sleep(pause)
            pause = min(2 * pause, 3)

    def _attempt(self, call: Callable[[Any], ResultT], attempt: "Future[ResultT]") -> None:
        try:
            attempt.set_result(call(self._system()))
        except Exception as error:
            attempt.set_exception(error)

    def _system(self) -> Any:
        if (process := os.getpid()) not in self._systems:
            self._systems[process] = fsspec.core.url_to_fs(self._pattern, **self._options)[0]
        return self._systems[process]


def _list(files: Any, pattern: str, wanted_in_folders: Callable[[str], bool]) -> dict[str, Any]:
    path = files._strip_protocol(pattern.rpartition("::")[2])
    files.invalidate_cache()
    is_local = isinstance(files, LocalFileSystem)
    if (wildcard := _WILDCARD.search(path)) and not (is_local and files.exists(path)):
        root = path[: wildcard.start()].rpartition("/")[0]
        found = {name: each for name, each in files.glob(path, detail=True).items() if not _is_hidden(name, root)}
        _require_no_table_log(files, found)
    elif (details := files.info(path))["type"] == "directory":
        below = {name: {} for name in _local_files(path)} if is_local else files.find(path, detail=True)
        found = {name: each for name, each in below.items() if wanted_in_folders(name) and not _is_hidden(name, path)}
        _require_no_table_log(files, found)
        _require_one_data_set([name[len(path) :] for name in found])
    else:
        found = {path: details}
    # A listing describes a link rather than its target, and may lack sizes.
    whole = {
        name: files.info(name) if each.get("islink") or each.get("size") is None else each
        for name, each in found.items()
    }
    return {name: details for name, details in whole.items() if details["type"] == "file"}


def _is_hidden(name: str, root: str) -> bool:
    return re.search(r"(^|/)[._]", name[len(root) :]) is not None


def _local_files(folder: str) -> Iterator[str]:
    """fsspec would silently leave out a folder that is linked or unreadable."""
    for entry in os.scandir(folder):
        if not _is_hidden(entry.name, ""):
            yield from _local_files(entry.path) if entry.is_dir() else [entry.path]


def _require_no_table_log(files: Any, names: Iterable[str]) -> None:
    """Web servers are not asked, since many have a page for any address."""
    parquet = (name for name in names if name.endswith(".parquet") and not name.startswith(("http://", "https://")))
    folders = {_PARTITION_FOLDERS.sub("", name.rpartition("/")[0]) for name in parquet}
    for folder, (log, kind) in itertools.product(sorted(folders)[:_MOST_FOLDERS_ASKED], _TABLE_LOGS.items()):
        with contextlib.suppress(PermissionError):  # The credentials may reach only a partition.
            if files.exists(f"{folder}/{log}"):
                raise ValueError(f"it has a {kind} table, which keeps replaced rows too; list the current files")


def _require_one_data_set(names: list[str]) -> None:
    splits = {word for name in names for word in _SPLIT.findall(name.lower())}
    if len(splits) > 1:
        raise ValueError(f"it holds the splits {', '.join(sorted(splits))}; choose one with a glob, such as 'train*'")


def _expanded(pattern: str) -> Iterator[str]:
    """WebDataset's users write shard-{000..099}.tar."""
    if not (match := _RANGE.search(pattern)):
        yield pattern
        return
    numbers = range(int(match[1]), int(match[2]) + 1)
    if not 0 < len(numbers) <= _MOST_FILES_IN_A_RANGE:
        raise InputError(f"the range {match[0]} must rise, and name at most {_MOST_FILES_IN_A_RANGE:,} files")
    for number in numbers:
        yield from _expanded(f"{pattern[: match.start()]}{number:0{len(match[1])}}{pattern[match.end() :]}")


def _secrets_in(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if _SECRET_NAME.search(str(name)):
            yield from (leaf for leaf in leaves(value) if isinstance(leaf, str) and len(leaf) >= 6)
        elif isinstance(value, Mapping):
            yield from _secrets_in(value)
