"""Flat files of token ids, cut into sequences of one length."""

import zlib
from typing import BinaryIO

import torch

from lockstep._fit_errors import InputError
from lockstep._shards.format import (
    Block,
    Damaged,
    Format,
    Options,
    Row,
    Rows,
    block_bytes,
    compression_of,
    read_exactly,
)
from lockstep._shards.store import File

_TYPES = ("uint8", "uint16", "int16", "uint32", "int32", "int64")
_CHECKED_BYTES = 512  # At the start, the middle and the end. Reading all would cost an epoch.


class Tokens(Format):
    may_have_no_bytes = True

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if options.tokens not in _TYPES or not isinstance(options.sequence, int) or options.sequence < 1:
            raise InputError(f"token files need `tokens`, one of {', '.join(_TYPES)}, and the length of a `sequence`")
        self._type: torch.dtype = getattr(torch, options.tokens)
        self._sample_bytes = options.sequence * self._type.itemsize

    def scan(self, file: File, directory: BinaryIO) -> tuple[list[Block], int]:
        self.refuse_large(self._sample_bytes, file, "a sequence")
        starts = (0, file.size // 2, max(file.size - _CHECKED_BYTES, 0))
        checked = b"".join(file.read(start, min(start + _CHECKED_BYTES, file.size)) for start in starts)
        if compression_of(file) or checked.startswith(b"\x93NUMPY"):
            raise InputError(f"{file.name!r} is not bare token ids. Write them with numpy's `tofile`, uncompressed.")
        if file.size % self._type.itemsize:
            raise Damaged(f"its {file.size:,} bytes are not a whole number of {self.options.tokens} ids")
        size, count = self._sample_bytes, file.size // self._sample_bytes
        in_a_block = max(int(block_bytes(file)) // size, 1)
        spans = ((first, min(first + in_a_block, count)) for first in range(0, count, in_a_block))
        return [Block(end - first, first * size, end * size, 0, 0) for first, end in spans], zlib.crc32(checked)

    def open(self, file: File, block: Block, directory: bytes, local: BinaryIO, start: int) -> Rows:
        def read(row: int) -> Row:
            found = read_exactly(file, local, start + row * self._sample_bytes, self._sample_bytes)
            return {"tokens": torch.frombuffer(bytearray(found), dtype=self._type).long()}

        return read
