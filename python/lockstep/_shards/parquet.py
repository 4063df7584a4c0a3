"""Parquet, through pyarrow. A row group is decoded once for each host, into a file that its loaders map."""

import io
import itertools
import mmap
import re
import urllib.parse
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from lockstep._fit_errors import InputError
from lockstep._shards.format import Block, Damaged, Format, Rows
from lockstep._shards.store import File, FileReader

_MAGIC = b"PAR1"


class Parquet(Format):
    def is_read_in_place(self, file: File) -> bool:
        return False

    def scan(self, file: File, directory: BinaryIO) -> tuple[list[Block], int]:
        # Left to itself, Arrow fetches 64 KiB to find the footer, and does so again for every row group.
        tail = file.read(max(file.size - 8, 0), file.size)
        size = int.from_bytes(tail[:4], "little")
        if not tail.endswith(_MAGIC) or size + 12 > file.size:
            raise Damaged("it is cut short, or is not Parquet")
        footer = _MAGIC + file.read(file.size - 8 - size, file.size)
        directory.write(footer)
        metadata = pq.read_metadata(io.BytesIO(footer))
        names = [*metadata.schema.to_arrow_schema().names, *_folder_columns(file)]
        if missing := [name for name in self.options.columns or () if name not in names]:
            raise InputError(f"{file.name!r} has no column {missing[0]!r}, only {', '.join(map(repr, names))}")
        blocks = []
        for number in range(metadata.num_row_groups):
            if rows := (group := metadata.row_group(number)).num_rows:
                if self.options.columns is None:
                    self.refuse_large(group.total_byte_size // rows, file, f"a row in row group {number}")
                blocks.append(Block(rows, number, number + 1, 0, len(footer)))
        return blocks, zlib.crc32(footer)

    def fetch(self, file: File, block: Block, directory: bytes, into: BinaryIO) -> None:
        metadata = pq.read_metadata(io.BytesIO(directory))
        reader = pq.ParquetFile(FileReader(file), metadata=metadata, pre_buffer=True, page_checksum_verification=True)
        table = reader.read_row_group(block.start, self.options.columns, use_threads=False)
        if table.num_rows != block.samples:
            raise Damaged(f"row group {block.start} has {table.num_rows} rows, not {block.samples}")
        if table.nbytes > self.options.max_record_bytes:
            self.refuse_large(
                _largest_row(table, self.options.max_record_bytes), file, f"a row in row group {block.start}"
            )
        with pa.ipc.new_stream(into, table.schema) as writer:
            writer.write_table(table)

    def open(self, file: File, block: Block, directory: bytes, local: BinaryIO, start: int) -> Rows:
        table = pa.ipc.open_stream(pa.py_buffer(mmap.mmap(local.fileno(), 0, prot=mmap.PROT_READ))).read_all()
        columns = [(name, _values_of(column)) for name, column in zip(table.column_names, table.columns, strict=True)]
        wanted = self.options.columns
        fixed = {name: value for name, value in _folder_columns(file).items() if wanted is None or name in wanted}
        return lambda row: fixed | {name: value(row) for name, value in columns}


def _folder_columns(file: File) -> dict[str, Any]:
    """Spark and pyarrow move a column by which they partition into the folders' names, as in label=3/."""
    columns: dict[str, Any] = {}
    for folder in itertools.takewhile(lambda name: "=" in name, reversed(file.path.split("/")[:-1])):
        name, _, value = map(urllib.parse.unquote, folder.partition("="))
        is_integer = re.fullmatch(r"0|-?[1-9]\d{0,17}", value)
        columns[name] = int(value) if is_integer else None if value == "__HIVE_DEFAULT_PARTITION__" else value
    return columns


def _largest_row(table: Any, most: int) -> int:
    """Exact only if a row has more than `most` bytes."""
    if table.nbytes <= most or table.num_rows == 1:
        return int(table.nbytes)
    half = table.num_rows // 2
    return max(_largest_row(table.slice(0, half), most), _largest_row(table.slice(half), most))


def _values_of(chunks: Any) -> Callable[[int], Any]:
    """A list of numbers becomes a tensor, as collate functions expect. Anything else becomes Python's own value."""
    column, kind = chunks.chunk(0) if chunks.num_chunks == 1 else chunks, chunks.type
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    if not is_list or not (pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type)):
        return lambda row: column[row].as_py()

    def tensor(row: int) -> torch.Tensor | None:
        if (values := column[row].values) is None:
            return None
        if values.null_count:
            raise ValueError("a list of numbers holds a null")
        return torch.from_numpy(values.to_numpy().copy())

    return tensor
