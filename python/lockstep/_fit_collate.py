"""PyTorch's default collate function, writing into the memory from which the trainer will read."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data._utils import collate

from lockstep import _core

Collate = Callable[[list[Any]], Any]


def collate_into(memory: _core.BatchMemory, given: Collate, samples: list[Any]) -> Any:
    """Another function might keep what it has made, so its result is copied there instead."""
    by_type = collate.default_collate_fn_map
    if given is not collate.default_collate or by_type[torch.Tensor] is not collate.collate_tensor_fn:
        return given(samples)

    def stack(tensors: list[Any], *, collate_fn_map: Any) -> Any:
        first = tensors[0]
        is_plain = first.layout == torch.strided and first.is_cpu and not (first.is_nested or first.is_quantized)
        if not is_plain or not all(
            type(each) is torch.Tensor and each.dtype == first.dtype and not each.requires_grad for each in tensors
        ):
            return collate.collate_tensor_fn(tensors, collate_fn_map=collate_fn_map)
        return torch.stack(tensors, out=memory.empty((len(tensors), *first.shape), first))

    return collate.collate(samples, collate_fn_map=by_type | {torch.Tensor: stack})
