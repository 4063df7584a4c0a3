"""JSON Lines: an object on each line, in UTF-8."""

import codecs
import io
import json
from collections.abc import Iterator
from typing import BinaryIO

from lockstep._fit_errors import InputError
from lockstep._shards.format import (
    Block,
    Contents,
    Format,
    Record,
    RecordDirectory,
    Row,
    Rows,
    read_exactly,
    write_blocks,
)
from lockstep._shards.store import File


class JsonLines(Format):
    may_have_no_bytes = True

    def scan(self, file: File, directory: BinaryIO) -> tuple[list[Block], int]:
        contents = Contents(file)
        blocks = write_blocks(file, self._lines(file, io.BufferedReader(contents, 1 << 20)), directory)
        return blocks, contents.checksum

    def _lines(self, file: File, text: io.BufferedReader) -> Iterator[Record]:
        head = text.peek(4)
        if b"\0" in head[:4] or head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
            raise InputError(f"{file.name!r} is not JSON Lines. Save it in UTF-8, with one object on each line.")
        at = len(text.read(len(codecs.BOM_UTF8))) if head.startswith(codecs.BOM_UTF8) else 0
        most = self.options.max_record_bytes
        for number, line in enumerate(iter(lambda: text.readline(most + 1), b""), 1):
            if len(line) > most:
                self.refuse_large(len(line), file, f"line {number}")
            if not line.isspace():
                yield Record(at, at + len(line))
            at += len(line)

    def open(self, file: File, block: Block, directory: bytes, local: BinaryIO, start: int) -> Rows:
        records, columns = RecordDirectory(block, directory), self.options.columns

        def read(row: int) -> Row:
            first, end, _ = records[row]
            try:
                sample = json.loads(read_exactly(file, local, start + first, end - first))
            except json.JSONDecodeError as error:
                raise ValueError(
                    f"it is not one JSON object on one line ({error.msg}, column {error.pos + 1})"
                ) from None
            if not isinstance(sample, dict):
                raise ValueError("it is not a JSON object")
            return sample if columns is None else {name: sample[name] for name in columns}

        return read
