"""The formats that the programs read and write, as far as the cases need them."""

import json
import struct
import wave
import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

DTYPES = {"F32": torch.float32, "F64": torch.float64, "I64": torch.int64}


def bytes_of(tensor: Tensor) -> bytearray:
    buffer = bytearray(tensor.nbytes)
    torch.frombuffer(buffer, dtype=tensor.dtype).copy_(tensor.flatten())
    return buffer


def write_safetensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    names = {dtype: name for name, dtype in DTYPES.items()}
    entries, end = {}, 0
    for name, tensor in tensors.items():
        begin, end = end, end + tensor.nbytes
        entries[name] = {"dtype": names[tensor.dtype], "shape": tensor.shape, "data_offsets": (begin, end)}
    header = json.dumps(entries).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.writelines(map(bytes_of, tensors.values()))


def read_safetensors(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as file:
        entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = memoryview(file.read())
    entries.pop("__metadata__", None)
    tensors = {}
    for name, entry in entries.items():
        values = bytearray(data[slice(*entry["data_offsets"])])
        tensors[name] = torch.frombuffer(values, dtype=DTYPES[entry["dtype"]]).view(entry["shape"])
    return tensors


def write_idx(path: Path, array: Tensor) -> None:
    path.write_bytes(struct.pack(f">HBB{array.dim()}I", 0, 8, array.dim(), *array.shape) + bytes_of(array.byte()))


def write_png(path: Path, pixels: Tensor) -> None:
    """`pixels` is RGB bytes, as [3, height, width]."""

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", pixels.shape[2], pixels.shape[1], 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + bytes_of(row) for row in pixels.permute(1, 2, 0)))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + rows) + chunk(b"IEND"))


def write_wav(path: Path, sound: Tensor, rate: int) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(bytes_of((sound * 32767).short()))


def read_wav(path: Path) -> Tensor:
    with wave.open(str(path)) as file:
        return torch.frombuffer(bytearray(file.readframes(file.getnframes())), dtype=torch.int16) / 32768
