"""What a format must provide, and the parts that those which are plain runs of bytes share."""

import io
import os
import shutil
import zlib
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from fsspec.compression import compr

from lockstep._fit_errors import InputError
from lockstep._shards.store import File, FileReader

Row = dict[str, Any]
Rows = Callable[[int], Row]

_COMPRESSIONS = {"gz": "gzip", "tgz": "gzip", "zst": "zstd", "zstd": "zstd"}
_READ_BYTES = 4 << 20


class Damaged(Exception):
    """A shard is not what its format says."""


class Block(NamedTuple):
    samples: int
    start: int  # Where it lies in the shard, in the format's own terms.
    end: int
    directory_start: int  # Where its entries lie in the shard's directory.
    directory_end: int


@dataclass(frozen=True)
class Options:
    columns: Sequence[str] | None
    max_record_bytes: int
    tokens: str | None
    sequence: int | None


class Format(ABC):
    may_have_no_bytes = False

    def __init__(self, options: Options) -> None:
        self.options = options

    @abstractmethod
    def scan(self, file: File, directory: BinaryIO) -> tuple[list[Block], int]:
        """Returns the blocks and a checksum. `directory` takes what is needed to find a sample in a block."""

    @abstractmethod
    def open(self, file: File, block: Block, directory: bytes, local: BinaryIO, start: int) -> Rows:
        """The block begins at `start` of `local`."""

    def is_read_in_place(self, file: File) -> bool:
        return file.store.is_local and not compression_of(file)

    def fetch(self, file: File, block: Block, directory: bytes, into: BinaryIO) -> None:
        if compression_of(file):
            shutil.copyfileobj(Contents(file), into, _READ_BYTES)
        else:
            into.writelines(file.parts(block.start, block.end))

    def refuse_large(self, size: int, file: File, record: str) -> None:
        if size > (most := self.options.max_record_bytes):
            raise InputError(
                f"{record} of {file.name!r} is larger than {most:,} bytes. If that is right, raise `max_record_bytes`."
            )


def compression_of(file: File) -> str | None:
    return _COMPRESSIONS.get(file.name.lower().rpartition(".")[2])


def block_bytes(file: File) -> float:
    """Small enough to mix well, and large enough to fetch quickly. A compressed file cannot be entered midway."""
    return float("inf") if compression_of(file) else min(max(file.size // 16, 32 << 10), 8 << 20)


def read_exactly(file: File, local: BinaryIO, start: int, size: int) -> bytes:
    if len(found := os.pread(local.fileno(), size, start)) != size:
        raise file.changed()
    return found


class Contents(io.RawIOBase):
    """A shard's bytes in order and decompressed, with a running checksum."""

    def __init__(self, file: File) -> None:
        self._stream: Any = io.BufferedReader(FileReader(file), _READ_BYTES)
        if compression := compression_of(file):
            if compression not in compr:
                raise InputError(f"{file.name!r} needs a package for zstd: pip install backports.zstd")
            self._stream = compr[compression](self._stream, mode="rb")
        self.checksum = 0
        self.size = 0
        self.end_of_nonzeros = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        found = self._stream.read(len(buffer))
        buffer[: len(found)] = found
        self.checksum = zlib.crc32(found, self.checksum)
        if nonzeros := len(found.rstrip(b"\0")):
            self.end_of_nonzeros = self.size + nonzeros
        self.size += len(found)
        return len(found)


class Record(NamedTuple):
    start: int
    end: int
    details: bytes = b""


def write_blocks(file: File, records: Iterator[Record], directory: BinaryIO) -> list[Block]:
    """Groups records into blocks. `RecordDirectory` reads what this writes."""
    blocks: list[Block] = []
    group: list[Record] = []
    most_bytes = block_bytes(file)

    def close_group() -> None:
        start, directory_start = 0 if compression_of(file) else group[0].start, directory.tell()
        table, details_end = array("q"), 0
        for record in group:
            details_end += len(record.details)
            table.extend((record.start - start, record.end - start, details_end))
        directory.write(table.tobytes() + b"".join(record.details for record in group))
        blocks.append(Block(len(group), start, group[-1].end, directory_start, directory.tell()))
        group.clear()

    for record in records:
        group.append(record)
        if record.end - group[0].start >= most_bytes:
            close_group()
    if group:
        close_group()
    return blocks


class RecordDirectory:
    """Three numbers for each record, then all their details."""

    def __init__(self, block: Block, directory: bytes) -> None:
        self._details_start = 24 * block.samples
        self._directory = directory
        self._table = memoryview(directory)[: self._details_start].cast("q")

    def __getitem__(self, row: int) -> Record:
        table, at, base = self._table, 3 * row, self._details_start
        return Record(
            table[at], table[at + 1], self._directory[base + (table[at - 1] if row else 0) : base + table[at + 2]]
        )
