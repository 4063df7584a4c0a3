"""`lockstep.Shards`."""

import bisect
import collections
import contextlib
import itertools
import os
import random
import re
import sys
import time
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal

import torch
from torch.utils.data import Dataset

from lockstep._fit_errors import InputError, StoreError
from lockstep._shards.cache import BlockCache, key_of
from lockstep._shards.format import Block, Damaged, Format, Options, Row, Rows
from lockstep._shards.index import Shard, build_indexes, is_damage, shard_of
from lockstep._shards.json_lines import JsonLines
from lockstep._shards.store import File, Store
from lockstep._shards.tar import Tar
from lockstep._shards.tokens import Tokens

Pattern = str | os.PathLike[str]
FormatName = Literal["parquet", "tar", "jsonl", "tokens"]

_EXTENSIONS: dict[FormatName, str] = {
    "parquet": r"\.(parquet|parq|pq)$",
    "tar": r"\.(tgz|tar(\.gz|\.zstd?)?)$",
    "jsonl": r"\.(jsonl|ndjson|json)(\.gz|\.zstd?)?$",
    "tokens": r"\.(bin|npy|ds)$",
}
_MOST_OPEN_BLOCKS = 256
_IDLE_READS = 4096  # A block that none of so many reads has used is taken to have left the window.
_THRASHING_SECONDS = 30


@dataclass
class _OpenBlock:
    rows: Rows
    local: BinaryIO
    file: File
    used_at: int = 0

    def __del__(self) -> None:
        self.local.close()


class Shards(Dataset[Any]):
    """A data set over Parquet, WebDataset tar, JSON Lines or token files. docs/reference/streaming.md says more.

    Args:
        pattern: A file, a folder, a glob or an fsspec URL, or a list of those. `{000..099}` stands for a range.
        transform: Makes the sample from a record, which is a dict. Random generators are seeded for each sample.
        columns: The keys to keep. Of Parquet, only these are fetched.
        format: Needed only if the extensions do not tell.
        tokens: For token files, the type of an id, such as "uint16".
        sequence: For token files, the ids in a sample.
        storage_options: For fsspec, such as credentials.
        index: Where the index is kept. If hosts share this folder, they share the work of building it.
        cache: Where fetched and decoded blocks are kept. It should be on the host's own disk.
        cache_size: The most bytes in `cache`.
        deadline: For how many seconds a failing store is tried.
        max_record_bytes: A larger record is refused.
    """

    def __init__(
        self,
        pattern: Pattern | Sequence[Pattern],
        transform: Callable[[Row], Any] | None = None,
        *,
        columns: Sequence[str] | None = None,
        format: FormatName | None = None,
        tokens: str | torch.dtype | None = None,
        sequence: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        index: Pattern | None = None,
        cache: Pattern | None = None,
        cache_size: int = 16 << 30,
        deadline: float = 120,
        max_record_bytes: int = 64 << 20,
    ) -> None:
        if not all(isinstance(each, int | float) and each > 0 for each in (cache_size, deadline, max_record_bytes)):
            raise InputError("`cache_size`, `deadline` and `max_record_bytes` must be positive numbers")
        names = [columns] if isinstance(columns, str) else None if columns is None else list(columns)
        options = Options(
            names, int(max_record_bytes), str(tokens).removeprefix("torch.") if tokens else None, sequence
        )
        format = format or ("tokens" if tokens or sequence else None)
        patterns = [pattern] if isinstance(pattern, str | os.PathLike) else pattern
        stores = [Store(os.fspath(each), storage_options or {}, deadline) for each in patterns]
        files = [file for store in stores for file in store.files(lambda name: _is_a_shard(name, format))]
        self._shards = [shard_of(file, _format_of(file, format, options), index) for file in files]
        if len(kinds := {type(shard.format): shard.file.name for shard in self._shards}) > 1:
            raise InputError(
                f"{' and '.join(map(repr, kinds.values()))} differ in format. Choose with a glob, or `format`."
            )
        self._transform = transform
        self._cache = BlockCache(cache, int(cache_size), deadline)

        damage = build_indexes(self._shards)
        self._blocks = array("q")  # Five numbers for each.
        self._first_blocks = array("q")  # Of each shard.
        checksums = []
        for place, shard in enumerate(self._shards):
            blocks, checksum = ([], -1) if place in damage else shard.summary()
            self._first_blocks.append(len(self._blocks) // len(Block._fields))
            self._blocks.extend(itertools.chain.from_iterable(blocks))
            checksums.append((shard.file.size, checksum))
        self._ends = array("q", itertools.accumulate(self.sample_blocks()))
        self.fingerprint = key_of(checksums, options.columns, options.tokens, options.sequence)

        # A damaged shard's samples cannot be counted, so they are estimated from its size.
        good_bytes = sum(size for size, checksum in checksums if checksum >= 0)
        self.damaged = {
            f"{files[place].name!r} is damaged: {fault}": max(files[place].size * len(self) // max(good_bytes, 1), 1)
            for place, fault in sorted(damage.items())
        }
        self._open: collections.OrderedDict[int, _OpenBlock] = collections.OrderedDict()
        self._bad_blocks: dict[int, str] = {}
        self._fetches: collections.deque[tuple[int, float]] = collections.deque(maxlen=1024)
        self._reads = 0
        self._warned = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": collections.OrderedDict()}

    def __len__(self) -> int:
        return self._ends[-1] if self._ends else 0

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        used: dict[int, _OpenBlock] = {}
        records, size = [], len(self)
        for index in indices:
            if not -size <= index < size:
                raise IndexError(f"there is no sample {index} among {size}")
            index = int(index) % size
            number = bisect.bisect_right(self._ends, index)
            try:
                if (block := used.get(number)) is None:
                    block = used[number] = self._opened(number)
                records.append(block.rows(index - (self._ends[number - 1] if number else 0)))
            except Exception as error:
                raise self._explained(error, number, index) from None
        for file in {id(block.file): block.file for block in used.values()}.values():
            _require_unchanged_on_disk(file)
        self._close_idle_blocks(len(indices))
        return records if self._transform is None else [self._transform(record) for record in records]

    def sample_blocks(self) -> Sequence[int]:
        return self._blocks[:: len(Block._fields)]

    def prefetch(self, index: int) -> None:
        shard, block = self._find(bisect.bisect_right(self._ends, index))
        if not shard.format.is_read_in_place(shard.file):
            self._fetched(shard, block)[0].close()

    def _shard_number(self, number: int) -> int:
        return bisect.bisect_right(self._first_blocks, number) - 1

    def _find(self, number: int) -> tuple[Shard, Block]:
        width = len(Block._fields)
        return self._shards[self._shard_number(number)], Block(*self._blocks[number * width : (number + 1) * width])

    def _fetched(self, shard: Shard, block: Block) -> tuple[BinaryIO, bool]:
        def fill(into: BinaryIO) -> None:
            try:
                shard.format.fetch(shard.file, block, shard.directory_of(block), into)
            except StoreError:
                raise
            except Exception:
                shard.file.require_unchanged()
                raise
            shard.file.require_unchanged()

        return self._cache.open(shard.file.name, (shard.index.name, block.start), fill)

    def _opened(self, number: int) -> _OpenBlock:
        if number not in self._open:
            if number in self._bad_blocks:
                raise Damaged(self._bad_blocks[number])
            state = random.getstate()  # A store's client draws from it, and the transform must not notice.
            try:
                self._open[number] = self._open_block(number)
            except Exception as error:
                if is_damage(error):
                    self._bad_blocks[number] = str(error)
                raise
            finally:
                random.setstate(state)
        self._open.move_to_end(number)
        self._open[number].used_at = self._reads
        return self._open[number]

    def _open_block(self, number: int) -> _OpenBlock:
        shard, block = self._find(number)
        file = shard.file
        _require_unchanged_on_disk(file)
        local: BinaryIO
        if shard.format.is_read_in_place(file):
            local, start = open(file.path, "rb", buffering=0), block.start  # noqa: SIM115 (the block owns it)
        else:
            (local, fetched_now), start = self._fetched(shard, block), 0
            self._warn_if_the_cache_is_small(number, fetched_now)
        return _OpenBlock(shard.format.open(file, block, shard.directory_of(block), local, start), local, file)

    def _close_idle_blocks(self, reads: int) -> None:
        while self._open and (
            len(self._open) > _MOST_OPEN_BLOCKS or next(iter(self._open.values())).used_at < self._reads - _IDLE_READS
        ):
            self._open.popitem(last=False)
        self._reads += reads

    def _warn_if_the_cache_is_small(self, number: int, fetched_now: bool) -> None:
        if self._warned:
            return
        now = time.monotonic()
        if fetched_now:
            self._fetches.append((number, now))
        held = [os.fstat(block.local.fileno()) for block in self._open.values()]
        if sum(each == number and now - at < _THRASHING_SECONDS for each, at in self._fetches) > 2:
            fault = "blocks are fetched again and again"
        elif sum(each.st_size for each in held if each.st_nlink == 0) > self._cache.limit / 2:
            fault = "the blocks in use do not fit in the cache, and take disk space beside it"
        else:
            return
        self._warned = True
        print(f"warning: {fault}. Raise `cache_size`, or lower `shuffle_window`.", file=sys.stderr)

    def _explained(self, error: Exception, number: int, index: int) -> Exception:
        file = self._find(number)[0].file
        if not is_damage(error):
            if isinstance(error, OSError):
                return StoreError(f"{file.name!r} cannot be read or cached in {str(self._cache.folder)!r}: {error}")
            return error
        _require_unchanged_on_disk(file)
        first_block = self._first_blocks[self._shard_number(number)]
        record = index - (self._ends[first_block - 1] if first_block else 0) + 1
        fault = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        return Damaged(f"{file.name!r}, record {record}: {fault}")


def _require_unchanged_on_disk(file: File) -> None:
    """Cheap enough for every batch. A remote shard is checked with each fetch."""
    if not file.store.is_local:
        return
    with contextlib.suppress(FileNotFoundError):
        status = os.stat(file.path)
        if (status.st_size, str(status.st_mtime)) == (file.size, file.version[1]):
            return
    raise file.changed()


def _is_a_shard(name: str, asked: FormatName | None) -> bool:
    """Of the files in a folder. There, plain .json is metadata, unless Spark has written it."""
    kinds: list[FormatName] = [asked] if asked else ["parquet", "tar", "jsonl"]
    is_metadata = name.endswith(".json") and not name.rpartition("/")[2].startswith("part-")
    return not is_metadata and any(re.search(_EXTENSIONS.get(kind, ""), name.lower()) for kind in kinds)


def _format_of(file: File, asked: FormatName | None, options: Options) -> Format:
    name = asked or next((kind for kind, ending in _EXTENSIONS.items() if re.search(ending, file.name.lower())), None)
    if name == "parquet":
        try:
            from lockstep._shards.parquet import Parquet
        except ImportError:
            raise InputError(f"{file.name!r} is Parquet, which needs: pip install 'lockstep-train[parquet]'") from None
        return Parquet(options)
    kinds: dict[str | None, Callable[[Options], Format]] = {"tar": Tar, "jsonl": JsonLines, "tokens": Tokens}
    if name not in kinds:
        raise InputError(f"the format of {file.name!r} is unknown; give `format`, one of {', '.join(_EXTENSIONS)}")
    return kinds[name](options)
