"""A collated batch of any structure, as tensors that the trainer can move and a pickle that holds the rest."""

import ctypes
import io
import pickle
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from lockstep._fit_errors import InputError

Field = str | int


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, staying: set[int]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.tensors: list[torch.Tensor] = []
        self.stays: list[bool] = []
        self._staying = staying

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, PackedSequence):
            self._staying.add(id(value.batch_sizes))
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided or value.is_nested:
            return None
        self.tensors.append(value.detach().cpu())
        self.stays.append(id(value) in self._staying)
        return len(self.tensors) - 1


class _Unpacker(pickle.Unpickler):
    def __init__(self, structure: bytes, tensors: Sequence[torch.Tensor]) -> None:
        super().__init__(io.BytesIO(structure))
        self._tensors = tensors

    def persistent_load(self, place: Any) -> torch.Tensor:
        return self._tensors[int(place)]


def pack(batch: Any, indices: list[int], on_host: Collection[Field], ids: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Returns the batch's tensors, each table's ids, a mask of the first that stay on the host, and the pickle."""
    structure = io.BytesIO()
    packer = _Packer(structure, {id(leaf) for field in on_host for leaf in leaves(field_of(batch, field, "`on_host`"))})
    packer.dump((batch, indices))
    stays = torch.tensor(packer.stays, dtype=torch.bool, device="cpu")
    return [*packer.tensors, *ids, stays, torch.frombuffer(structure.getbuffer(), dtype=torch.uint8).clone()]


def unpack(tensors: Sequence[torch.Tensor], structure: bytes) -> tuple[Any, list[int]]:
    """The batch as the collate function made it, and its samples' indices."""
    batch, indices = _Unpacker(structure, tensors).load()
    return batch, indices


def unpack_on(device: str, packed: Sequence[torch.Tensor]) -> tuple[Any, list[int]]:
    """Like `unpack`, for all that `pack` returned."""
    *tensors, stays, structure = packed
    moved = [each if on_host else each.to(device) for each, on_host in zip(tensors, stays.tolist(), strict=False)]
    return unpack(moved, ctypes.string_at(structure.data_ptr(), structure.numel()))


def field_of(batch: Any, field: Field, named_by: str) -> Any:
    try:
        return batch[field] if isinstance(batch, Mapping) or isinstance(field, int) else getattr(batch, field)
    except (AttributeError, LookupError, TypeError):
        raise InputError(
            f"{named_by} has {field!r}, which is no key, position or attribute of a batch, "
            f"here a {type(batch).__name__}"
        ) from None


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(part)
    else:
        yield value
