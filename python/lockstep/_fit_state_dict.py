"""A state_dict as JSON and named tensors. Unlike a pickle, it is safe to read, and equal states give equal text."""

import collections
import json
from typing import Any

import torch

from lockstep._fit_errors import InputError

Tensors = dict[str, torch.Tensor]

_MAPPINGS: dict[str, type[dict[Any, Any]]] = {
    "Counter": collections.Counter,
    "OrderedDict": collections.OrderedDict,
    "dict": dict,
}
_SEQUENCES: dict[str, type[list[Any] | tuple[Any, ...]]] = {"list": list, "tuple": tuple}


def flatten(state: Any, prefix: str) -> tuple[str, Tensors]:
    """Returns the outline, which is JSON for everything but the tensors' values, and the tensors by path."""
    tensors: Tensors = {}

    def outline(value: Any, path: str) -> Any:
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            tensors[path] = tensor = _dense(value.detach())
            return {"tensor": [str(tensor.dtype).removeprefix("torch."), tensor.shape, tensor.stride(), tensor.is_cpu]}
        if isinstance(value, torch.dtype):
            return {"dtype": str(value).removeprefix("torch.")}
        for tag, kind in _MAPPINGS.items():
            if isinstance(value, kind):
                return {tag: [[outline(key, path), outline(item, f"{path}/{key}")] for key, item in value.items()]}
        for tag, sequence in _SEQUENCES.items():
            if isinstance(value, sequence):
                return {tag: [outline(item, f"{path}/{place}") for place, item in enumerate(value)]}
        if type(value).__module__ == "numpy" and value.ndim == 0:
            return outline(value.item(), path)
        raise InputError(
            f"{path!r} is a {type(value).__name__}, which a checkpoint cannot hold. The state of an optimizer, a "
            "scheduler or a callback may have dense tensors, numbers, strings, lists, tuples and dicts."
        )

    return json.dumps(outline(state, prefix)), tensors


def unflatten(outline: str, prefix: str, device: str) -> tuple[Any, Tensors]:
    """Returns the state with uninitialised tensors, and those tensors by path, for the caller to fill."""
    tensors: Tensors = {}

    def build(node: Any, path: str) -> Any:
        if not isinstance(node, dict):
            return node
        [(tag, content)] = node.items()
        if tag == "tensor":
            dtype, shape, strides, on_host = content
            place = "cpu" if on_host else device
            tensors[path] = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=place)
            return tensors[path]
        if tag == "dtype":
            return getattr(torch, content)
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](build(item, f"{path}/{place}") for place, item in enumerate(content))
        pairs = ((build(key, path), item) for key, item in content)
        return _MAPPINGS[tag]({key: build(item, f"{path}/{key}") for key, item in pairs})

    return build(json.loads(outline), prefix), tensors


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """Keeps a layout such as channels-last, which a fused optimizer needs its state to share with the parameter."""
    by_stride = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor if tensor.permute(by_stride).is_contiguous() else tensor.contiguous()
