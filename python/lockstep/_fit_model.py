"""A script's module, as the trainer sees it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from lockstep._fit_errors import Refusal

_SAVED_TYPES = {
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
}
_MANY_AVERAGED_VALUES = 1 << 20


@dataclass(frozen=True)
class Parameter:
    name: str
    tensor: torch.Tensor
    table: bool
    decays: bool


@dataclass(frozen=True)
class Buffer:
    name: str
    tensor: torch.Tensor
    constant: bool
    owner: nn.Module
    attribute: str


def name_of(module: nn.Module) -> str:
    return type(getattr(module, "_orig_mod", module)).__name__


class Model:
    def __init__(
        self, module: nn.Module, device: str, tables: Collection[str], constants: Collection[str], warnings: list[str]
    ) -> None:
        _refuse_unsupported(module)
        self.module = module.to(device)
        self.module.zero_grad()
        self.parameters = list(_parameters_of(module, tables))
        self.buffers = list(_buffers_of(module, constants))
        saved: list[Parameter | Buffer] = [*self.parameters, *self.buffers]
        for each in saved:
            if each.tensor.dtype not in _SAVED_TYPES or each.tensor.layout != torch.strided:
                raise Refusal(
                    f"{each.name!r} is {each.tensor.dtype}, {each.tensor.layout}, which a checkpoint cannot hold. "
                    "If it never changes, register it as a buffer with persistent=False."
                )
        if large := [b.name for b in self.buffers if not b.constant and b.tensor.numel() >= _MANY_AVERAGED_VALUES]:
            warnings.append(f"{large} are averaged in every step. Name those that never change in `constant_buffers`.")

        # A part that the script put in evaluation mode, such as a frozen BatchNorm, stays in it.
        held = [part for part in module.modules() if not part.training] if module.training else []
        module.train()
        for part in held:
            part.training = False
        self._training = [part for part in module.modules() if part.training]

    def least_micro_batch(self) -> int:
        return 2 if any(isinstance(part, _BatchNorm) for part in self._training) else 1

    def set_training(self, training: bool) -> None:
        for part in self._training:
            part.training = training

    def count_against_memory_limit(self) -> None:
        """The limit's allocator sees only what is allocated after it."""
        for parameter in self.module.parameters():
            if parameter.is_cpu:
                parameter.data = parameter.data.clone()

    def check_buffers(self) -> None:
        for buffer in self.buffers:
            if buffer.owner._buffers.get(buffer.attribute) is not buffer.tensor:
                raise Refusal(
                    f"forward replaced the buffer {buffer.name!r}, so its changes would be lost. Write into it "
                    "(with copy_, say), or register it with persistent=False if it is a cache."
                )

    def separate_buffers(self) -> None:
        """The trainer moves them into shared blocks, which safetensors and torch.save would trip over."""
        for buffer in self.buffers:
            if not buffer.constant:
                buffer.tensor.data = buffer.tensor.data.clone()


def _refuse_unsupported(module: nn.Module) -> None:
    for name, part in module.named_modules():
        what = f"{repr(name) if name else 'the model'} is a {type(part).__name__}"
        if isinstance(part, nn.SyncBatchNorm):
            raise Refusal(
                f"{what}, and a model may not communicate. Use BatchNorm: it normalises over the micro-batch, which "
                "micro_batch=N makes the same on any number of workers, and its running statistics are averaged."
            )
        if isinstance(part, nn.DataParallel | nn.parallel.DistributedDataParallel):
            raise Refusal(f"{what}. Pass its .module: lockstep.fit reduces the gradients itself.")
        if isinstance(part, nn.Embedding | nn.EmbeddingBag) and part.max_norm is not None:
            raise Refusal(
                f"{what} with max_norm, whose forward rewrites weights on one rank. Scale its output instead."
            )
        if any(map(nn.parameter.is_lazy, [*part.parameters(recurse=False), *part.buffers(recurse=False)])):
            raise Refusal(f"{what} without shapes yet. Call the model on one batch first.")


def _saved_name(name: str) -> str:
    """A compiled module's weights load into the plain one."""
    return ".".join(part for part in name.split(".") if part != "_orig_mod")


def _matching(names: list[str], patterns: Collection[str], keyword: str) -> set[str]:
    matches = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (found := {name for name in names if fnmatchcase(name, pattern)}):
            raise Refusal(f"`{keyword}` has {pattern!r}, which matches nothing of that kind in the model's state_dict")
        matches |= found
    return matches


def _parameters_of(module: nn.Module, tables: Collection[str]) -> Iterator[Parameter]:
    named = {_saved_name(name): tensor for name, tensor in module.named_parameters(remove_duplicate=False)}
    sparse = {id(named[name]) for name in _matching(list(named), tables, "tables")}
    for part in module.modules():
        if isinstance(part, nn.Embedding | nn.EmbeddingBag) and part.sparse:
            sparse.add(id(part.weight))
    for name, tensor in named.items():
        yield Parameter(name, tensor, table=id(tensor) in sparse, decays=tensor.dim() > 1)


def _buffers_of(module: nn.Module, constants: Collection[str]) -> Iterator[Buffer]:
    named = dict(module.named_buffers(remove_duplicate=False))
    declared = _matching([_saved_name(name) for name in named], constants, "constant_buffers")
    for name, tensor in named.items():
        path, _, attribute = name.rpartition(".")
        owner = module.get_submodule(path)
        if attribute in owner._non_persistent_buffers_set:
            continue
        # An infinity marks a mask, and has no average.
        is_mask = tensor.dtype == torch.bool or (tensor.layout == torch.strided and not tensor.isfinite().all())
        yield Buffer(_saved_name(name), tensor, is_mask or _saved_name(name) in declared, owner, attribute)
