"""WebDataset's tar files, in which neighbouring members whose names agree up to the first dot form a sample."""

import itertools
import json
import tarfile
from collections.abc import Iterator
from typing import BinaryIO

from lockstep._fit_errors import InputError
from lockstep._shards.format import (
    Block,
    Contents,
    Damaged,
    Format,
    Record,
    RecordDirectory,
    Row,
    Rows,
    read_exactly,
    write_blocks,
)
from lockstep._shards.store import File


class Tar(Format):
    def scan(self, file: File, directory: BinaryIO) -> tuple[list[Block], int]:
        contents = Contents(file)
        with tarfile.open(fileobj=contents, mode="r|") as archive:
            blocks = write_blocks(file, self._samples(file, archive), directory)
            while contents.read(1 << 20):
                pass
            # tarfile takes a bad or missing header for the end of the archive.
            if contents.end_of_nonzeros > archive.offset or contents.size < archive.offset + tarfile.BLOCKSIZE:
                raise Damaged(f"it is cut short or has a bad header at byte {archive.offset:,}")
        return blocks, contents.checksum

    def _samples(self, file: File, archive: tarfile.TarFile) -> Iterator[Record]:
        keys = set()
        for key, group in itertools.groupby(self._members(file, archive), lambda each: each[0]):
            members = [(extension, member.offset_data, member.size) for _, extension, member in group]
            if key in keys or len({extension for extension, _, _ in members}) < len(members):
                raise InputError(
                    f"{file.name!r} has the sample {key!r} twice, or in two places. Pack it with `tar --sort=name`."
                )
            keys.add(key)
            start, end = members[0][1], members[-1][1] + members[-1][2]
            self.refuse_large(end - start, file, f"the sample {key!r}")
            details = [key, *([extension, offset - start, size] for extension, offset, size in members)]
            yield Record(start, end, json.dumps(details, separators=(",", ":")).encode())

    def _members(self, file: File, archive: tarfile.TarFile) -> Iterator[tuple[str, str, tarfile.TarInfo]]:
        for member in archive:
            folder, slash, name = member.name.rpartition("/")
            stem, dot, extension = name.partition(".")
            if member.isdir() or not stem or not dot or member.name.startswith("__MACOSX/"):
                continue
            if not member.isreg() or member.issparse():
                raise InputError(
                    f"{file.name!r} holds {member.name!r} as a link or a sparse file. Pack it with "
                    "`tar --dereference --hard-dereference`."
                )
            self.refuse_large(member.size, file, f"the member {member.name!r}")
            yield folder + slash + stem, extension.lower(), member

    def open(self, file: File, block: Block, directory: bytes, local: BinaryIO, start: int) -> Rows:
        records, columns = RecordDirectory(block, directory), self.options.columns

        def read(row: int) -> Row:
            first, end, details = records[row]
            found = read_exactly(file, local, start + first, end - first)
            key, *members = json.loads(details.decode())
            sample = {"__key__": key, **{name: found[at : at + size] for name, at, size in members}}
            return sample if columns is None else {name: sample[name] for name in columns}

        return read
