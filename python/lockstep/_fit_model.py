"""A script's module, as the trainer sees it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from lockstep import _core
from lockstep._fit_errors import InputError, Warn
from lockstep._table import Tables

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
    path: str
    attribute: str


def name_of(module: nn.Module) -> str:
    return type(getattr(module, "_orig_mod", module)).__name__


def _parts_of(module: nn.Module) -> dict[str, nn.Module]:
    return {_saved_name(name): part for name, part in module.named_modules()}


def tables_of(module: object) -> Tables:
    return Tables(_parts_of(module) if isinstance(module, nn.Module) else {})


def saved_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    """Each tensor once, under its name in a checkpoint."""
    saved: list[Parameter | Buffer] = [*_parameters_of(module, ()), *_buffers_of(module, ())]
    return {each.name: each.tensor for each in {id(each.tensor): each for each in reversed(saved)}.values()}


class Model:
    def __init__(
        self, module: nn.Module, device: str, tables: Collection[str], constants: Collection[str], warn: Warn
    ) -> None:
        _refuse_unsupported(module)
        self.module = moved(module, device)
        self.module.zero_grad()
        self._warn = warn
        self.parameters = list(_parameters_of(module, tables))
        self.buffers = list(_buffers_of(module, constants))
        saved: list[Parameter | Buffer] = [*self.parameters, *self.buffers]
        for each in saved:
            if each.tensor.dtype not in _SAVED_TYPES or each.tensor.layout != torch.strided:
                raise InputError(
                    f"{each.name!r} is {each.tensor.dtype}, {each.tensor.layout}, which a checkpoint cannot hold. "
                    "If it never changes, register it as a buffer with persistent=False."
                )
        if large := [b.name for b in self.buffers if not b.constant and b.tensor.numel() >= _MANY_AVERAGED_VALUES]:
            warn(f"{large} are averaged in every step. Name those that never change in `constant_buffers`.")

        # A part that the script put in evaluation mode, such as a frozen BatchNorm, stays in it.
        held = {name: part for name, part in module.named_modules() if not part.training} if module.training else {}
        module.train()
        for part in held.values():
            part.training = False
        if idle := [name for name, part in held.items() if _loses_training_features(part)]:
            warn(
                f"{_some(_outermost(idle, held))} came in evaluation mode and will stay in it, so dropout and gradient "
                "checkpointing are off there. from_pretrained leaves a model so. Unless you mean it, call "
                "model.train() first."
            )
        self._evaluating: list[nn.Module] | None = None  # The parts that were training before.
        self._known_buffers = {buffer.name for buffer in self.buffers}
        self._record_structure()

    def least_micro_batch(self) -> int:
        return 2 if any(isinstance(part, _BatchNorm) and part.training for part in self.parts.values()) else 1

    def unproven_buffers(self, declared: Collection[str]) -> list[str]:
        averaged = _matching([buffer.name for buffer in self.buffers], declared, "averaged_buffers")
        return [
            each.name for each in self.buffers if not isinstance(each.owner, _NormBase) and each.name not in averaged
        ]

    def bytes_on_host(self) -> int:
        storages = (each.tensor.untyped_storage() for each in self.parameters if each.tensor.is_cpu)
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    def set_training(self, training: bool) -> None:
        if not training and self._evaluating is None:
            self._evaluating = [part for part in self.parts.values() if part.training]
            for part in self._evaluating:
                part.training = False
        elif training and self._evaluating is not None:
            were_training = set(self._evaluating)
            for part in self.parts.values():
                part.training = part in were_training  # Metrics may have called model.train().
            self._evaluating = None

    def check_structure(self) -> None:
        """Handles replaced tensors and submodules. Runs after every pass and callback, so the usual case is fast."""
        if _core.identities_of_values(self._dicts) != self._identities:
            self._apply_structure_change()

    def _record_structure(self) -> None:
        self.parts = _parts_of(self.module)
        owners = {buffer.owner for buffer in self.buffers}
        dicts: list[Any] = []
        for part in self.parts.values():
            dicts += [part._parameters, part._modules]
            if not part._non_persistent_buffers_set or part in owners:
                dicts.append(part._buffers)
        self._dicts = [each for each in dicts if isinstance(each, dict)]
        self._identities = _core.identities_of_values(self._dicts)
        self._members = [list(each.values()) for each in self._dicts]  # Keeps their addresses from being reused.

    def _apply_structure_change(self) -> None:
        now = {_saved_name(name): tensor for name, tensor in self.module.named_parameters(remove_duplicate=False)}
        before = {each.name: each.tensor for each in self.parameters}
        if changed := [name for name in now | before if now.get(name) is not before.get(name)]:
            raise InputError(
                f"the parameter {changed[0]!r} was added, removed or replaced during training. Make every parameter "
                "before the call, frozen if it is for later, and change its values with copy_() or through .data."
            )
        buffers = {_saved_name(name): tensor for name, tensor in self.module.named_buffers(remove_duplicate=False)}
        # All are copied before any is written, since one's new value may be another's old tensor.
        replaced = [each for each in self.buffers if buffers.get(each.name) is not each.tensor]
        for buffer, values in [(each, _values_for(each, buffers.get(each.name))) for each in replaced]:
            buffer.tensor.data = values  # The trainer holds the original tensor, so put that one back.
            self.module.get_submodule(buffer.path)._buffers[buffer.attribute] = buffer.tensor
        new_ones = {each.name for each in _buffers_of(self.module, (), self._known_buffers)}
        if new_ones:
            self._warn(
                f"the buffers {sorted(new_ones)} were made during training, so they are each rank's own, and not saved"
            )
        self._known_buffers |= new_ones
        self._record_structure()

    def separate_buffers(self) -> None:
        """Gives each buffer its own storage. The trainer packs them, which safetensors and torch.save handle badly."""
        of_parameters = {each.tensor.untyped_storage().data_ptr() for each in self.parameters}
        for buffer in self.buffers:
            if not buffer.constant and buffer.tensor.untyped_storage().data_ptr() not in of_parameters:
                buffer.tensor.data = buffer.tensor.data.clone()


def _values_for(buffer: Buffer, new: torch.Tensor | None) -> torch.Tensor:
    old = buffer.tensor
    if new is None or (new.shape, new.dtype, new.device) != (old.shape, old.dtype, old.device):
        raise InputError(
            f"the buffer {buffer.name!r} was replaced by one of another shape, type or device, which a checkpoint "
            "cannot follow. Register it with persistent=False if it is a cache."
        )
    return new.detach().clone()


def moved(module: nn.Module, device: str) -> nn.Module:
    """Like `module.to(device)`, but tensors that share storage still do. An RNN lays out its own weights again."""
    of_rnns = {id(each) for part in module.modules() if isinstance(part, nn.RNNBase) for each in part.parameters()}
    views = defaultdict(list)
    for name, tensor in chain(module.named_parameters(), module.named_buffers()):
        if tensor.layout == torch.strided and tensor.device != torch.device(device) and id(tensor) not in of_rnns:
            views[tensor.untyped_storage()._cdata].append((name, tensor.detach()))
    now = dict(chain(module.to(device).named_parameters(), module.named_buffers()))
    for aliases in views.values():
        if len(aliases) > 1:
            old = aliases[0][1]
            storage = old.new_empty(0, dtype=torch.uint8).set_(old.untyped_storage()).to(device).untyped_storage()
            for name, old in aliases:
                now[name].data = now[name].new_empty(0).set_(storage, old.storage_offset(), old.shape, old.stride())
    return module


def _loses_training_features(part: nn.Module) -> bool:
    """Whether evaluation mode turns off dropout or checkpointing here. A frozen BatchNorm is usual, and is ignored."""
    rates = (getattr(part, name, 0) for name in ("dropout", "attention_dropout", "drop_prob"))
    has_dropout = isinstance(part, nn.modules.dropout._DropoutNd) and part.p > 0
    has_rate = any(isinstance(rate, float) and rate > 0 for rate in rates)
    return has_dropout or has_rate or getattr(part, "gradient_checkpointing", False) is True


def _outermost(names: Iterable[str], among: Collection[str]) -> list[str]:
    def outermost(name: str) -> str:
        parent = name.rpartition(".")[0]
        return outermost(parent) if parent in among else name

    return list(dict.fromkeys(map(outermost, names)))


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3} more parts" if len(names) > 3 else "")


def _refuse_unsupported(module: nn.Module) -> None:
    for name, part in module.named_modules():
        what = f"{repr(name) if name else 'the model'} is a {type(part).__name__}"
        if isinstance(part, nn.SyncBatchNorm):
            raise InputError(
                f"{what}, and a model may not communicate. Use BatchNorm: it normalises over the micro-batch, which "
                "micro_batch=N makes the same on any number of workers, and its running statistics are averaged."
            )
        if isinstance(part, nn.DataParallel | nn.parallel.DistributedDataParallel):
            raise InputError(f"{what}. Pass its .module: lockstep.fit reduces the gradients itself.")
        if isinstance(part, nn.Embedding | nn.EmbeddingBag) and part.max_norm is not None:
            raise InputError(
                f"{what} with max_norm, whose forward rewrites weights on one rank. Scale its output instead."
            )
        if any(map(nn.parameter.is_lazy, [*part.parameters(recurse=False), *part.buffers(recurse=False)])):
            raise InputError(f"{what} without shapes yet. Call the model on one batch first.")


def _saved_name(name: str) -> str:
    """Drops torch.compile's prefix, so that a compiled module's weights load into the plain one."""
    return ".".join(part for part in name.split(".") if part != "_orig_mod")


def _matching(names: list[str], patterns: Collection[str], keyword: str) -> set[str]:
    matches = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (found := {name for name in names if fnmatchcase(name, pattern)}):
            raise InputError(
                f"`{keyword}` has {pattern!r}, which matches nothing of that kind in the model's state_dict"
            )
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


def _buffers_of(module: nn.Module, constants: Collection[str], known: Collection[str] = ()) -> Iterator[Buffer]:
    named = dict(module.named_buffers(remove_duplicate=False))
    declared = _matching([_saved_name(name) for name in named], constants, "constant_buffers")
    for name, tensor in named.items():
        path, _, attribute = name.rpartition(".")
        owner = module.get_submodule(path)
        if _saved_name(name) in known or attribute in owner._non_persistent_buffers_set:
            continue
        # A buffer with infinities is taken for a mask, since it cannot be averaged.
        is_mask = tensor.dtype == torch.bool or (tensor.layout == torch.strided and not tensor.isfinite().all())
        yield Buffer(_saved_name(name), tensor, is_mask or _saved_name(name) in declared, owner, path, attribute)
