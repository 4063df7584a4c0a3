"""A script's own optimizers and schedulers, driven by the trainer."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.optim import SGD, Adagrad, Optimizer, SparseAdam
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from lockstep._fit_errors import InputError, Warn
from lockstep._fit_model import Parameter
from lockstep._fit_parameter_hooks import noticing_use
from lockstep._fit_state_dict import Tensors, flatten, unflatten

_PREFIX = "varying"
_SPEED_OPTIONS = ("fused", "foreach", "capturable")
_BOOKKEEPING = ("_get_lr_called_within_step", "_is_initial", "verbose")


class Optimizers:
    def __init__(
        self,
        optimizers: Sequence[Optimizer],
        schedulers: Sequence[LRScheduler],
        parameters: Sequence[Parameter],
        device: str,
        warn: Warn,
    ) -> None:
        self._optimizers = optimizers
        self._schedulers = schedulers
        self._device = device
        self._warn = warn
        self._tensors = {each.name: each.tensor for each in parameters}
        self._names = {id(each.tensor): each.name for each in reversed(parameters)}
        self._masters: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._master_memory: list[torch.Tensor] = []
        self._check()
        owned = {id(tensor) for each in optimizers for group in each.param_groups for tensor in group["params"]}
        trained = [each for each in parameters if each.tensor.requires_grad and each.tensor.numel()]
        if left_out := [each.name for each in trained if id(each.tensor) not in owned]:
            warn(f"no optimizer has {left_out}. Freeze them with requires_grad_(False), to save their work.")

        self._recipe = self._describe()
        self._options = self._default_options()
        self._first = self._settings()
        self._members = self._count_members()
        self._incoming: Any = None
        self.snapshot()  # Refuses state that cannot be saved now, not at the first checkpoint.

    def plateau_modes(self) -> set[str]:
        return {scheduler.mode for scheduler in self._schedulers if isinstance(scheduler, ReduceLROnPlateau)}

    def learning_rate(self) -> float:
        rate = self._optimizers[0].param_groups[0].get("lr")
        return math.nan if rate is None else float(rate)

    def use_masters(self, masters: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
        """Takes the fp32 master of each bf16 or fp16 parameter. Any state moves to the device and type of those."""
        self._masters = [(parameter, master.detach().requires_grad_()) for parameter, master in masters]
        self._master_memory = [master for _, master in masters]
        with self._on_masters():
            for optimizer in self._optimizers:
                optimizer.load_state_dict(optimizer.state_dict())

    @contextlib.contextmanager
    def _on_masters(self) -> Iterator[None]:
        """Meanwhile the optimizers hold the masters. At other times a script finds its own parameters in them."""
        if not self._masters:
            yield
            return
        self._substitute({id(parameter): master for parameter, master in self._masters})
        try:
            with noticing_use([parameter for parameter, _ in self._masters]) as used:
                yield
        finally:
            self._substitute({id(master): parameter for parameter, master in self._masters})
        if used:
            raise InputError(
                f"the optimizer or one of its hooks reaches {self._names[id(used[0])]!r} through the model. That is "
                f"in {used[0].dtype}, so its gradient and its update go to an fp32 master. Take the tensors from "
                "optimizer.param_groups, clip with `clip_norm`, or change weights in a callback."
            )
        for (_, master), memory in zip(self._masters, self._master_memory, strict=True):
            if not master.is_set_to(memory):  # The optimizer assigned to `.data`.
                master.data = memory.copy_(master.detach())

    def _substitute(self, by_id: Mapping[int, torch.Tensor]) -> None:
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["params"][:] = [by_id.get(id(each), each) for each in group["params"]]
            states = {by_id.get(id(each), each): state for each, state in optimizer.state.items()}
            optimizer.state.clear()
            optimizer.state.update(states)

    def step(self, gradients: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]]) -> None:
        stepped = {id(parameter): id(master) for parameter, master in self._masters}
        by_parameter = {stepped.get(id(each), id(each)): (values, ids) for each, values, ids in gradients}
        with self._on_masters():
            for optimizer in self._optimizers:
                for group in optimizer.param_groups:
                    for parameter in group["params"]:
                        parameter.grad = None
                        if given := by_parameter.get(id(parameter)):
                            parameter.grad = _gradient(parameter, *given, optimizer, group)
                optimizer.step()
                optimizer.zero_grad()
        for scheduler in self._schedulers:
            if not isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step()

    def after_evaluation(self, watched: float) -> None:
        for scheduler in self._schedulers:
            if isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step(watched)

    def recheck_groups(self) -> None:
        """Runs after callbacks, which may have added a parameter group."""
        if (members := self._count_members()) != self._members:
            self._members = members
            self._check()

    def describe_groups(self) -> list[str]:
        return [
            f"{key} is {len(value) if key == 'params' else value} in {where}"
            for where, group in self._groups()
            for key, value in group.items()
            if key in ("params", "lr", "weight_decay", "momentum", "betas") and not isinstance(value, torch.Tensor)
        ]

    def snapshot(self) -> tuple[str, Tensors]:
        state = {
            "recipe": self._recipe,
            "options": self._options,
            "first": self._first,
            "latest": self._settings(),
            "members": self._members_by_name(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "schedulers": [scheduler.state_dict() for scheduler in self._schedulers],
        }
        return flatten(state, _PREFIX)

    def make_room(self, outline: str) -> Tensors:
        remedy = "Give fresh=True or another `out`; `init` takes over the weights."
        if not outline:
            raise InputError(f"this run began with a built-in optimizer, not with the script's own. {remedy}")
        self._incoming, tensors = unflatten(outline, _PREFIX, self._device)
        # Versions of torch have different options, so compare only those that both sides have.
        shared = {key: value for key, value in self._incoming["options"].items() if key in self._options}
        theirs, ours = self._incoming["recipe"] | shared, self._recipe | {key: self._options[key] for key in shared}
        # Callbacks may have added groups, which a script that calls `fit` again with the same optimizer still has.
        grown = theirs | _groups_in(self._incoming.get("members", []))
        if ours != grown and (changed := [key for key in theirs | ours if theirs.get(key) != ours.get(key)]):
            key = changed[0]
            raise InputError(f"this run's {key} was {theirs.get(key)} and is now {ours.get(key)}. {remedy}")

        if "first" not in self._incoming:
            self._warn(
                "the options of parameter groups and schedulers come from the checkpoint, whatever the script says"
            )
        for key, first in self._incoming.get("first", {}).items():
            if self._first.get(key, first) not in (first, self._incoming["latest"].get(key)):
                raise InputError(
                    f"this run's {key} was {first} and is now {self._first[key]}, but its checkpoint would bring "
                    f"the old value back. {remedy} To change it in mid-run, do so in a callback."
                )
        return tensors

    def adopt(self) -> None:
        state, self._incoming = self._incoming, None
        self._recipe, self._first = state["recipe"], state.get("first", self._first)
        for optimizer, members in zip(self._optimizers, state.get("members", []), strict=False):
            groups = optimizer.param_groups
            groups[:] = [
                (groups[place] if place < len(groups) else optimizer.defaults)
                | {"params": [self._tensors[name] for name in names]}
                for place, names in enumerate(members)
            ]
        for scheduler, its_state in zip(self._schedulers, state["schedulers"], strict=True):
            scheduler.load_state_dict(its_state)
        with self._on_masters():
            for optimizer, its_state in zip(self._optimizers, state["optimizers"], strict=True):
                optimizer.load_state_dict(its_state)
        for scheduler in self._schedulers:
            _reapply_lambdas(scheduler)

    def _groups(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for number, optimizer in enumerate(self._optimizers, 1):
            for place, group in enumerate(optimizer.param_groups, 1):
                yield f"parameter group {place} of optimizer {number}", group

    def _count_members(self) -> list[int]:
        return [len(group["params"]) for _, group in self._groups()]

    def _members_by_name(self) -> list[list[list[str]]]:
        return [
            [[self._names[id(tensor)] for tensor in group["params"]] for group in optimizer.param_groups]
            for optimizer in self._optimizers
        ]

    def _settings(self) -> dict[str, str]:
        """The options of each group and the state of each scheduler, both of which a checkpoint overwrites."""
        holders = list(self._groups())
        holders += [(f"scheduler {number}", each.state_dict()) for number, each in enumerate(self._schedulers, 1)]
        skipped = ("params", "param_names", *_SPEED_OPTIONS, *_BOOKKEEPING)
        return {
            f"{key} of {where}": _to_text(value)
            for where, holder in holders
            for key, value in holder.items()
            if key not in skipped
        }

    def _check(self) -> None:
        for optimizer in self._optimizers:
            if isinstance(optimizer, torch.optim.LBFGS):
                raise InputError(
                    "LBFGS evaluates the loss itself, several times a step. Choose another optimizer, or keep your "
                    'own loop with init_process_group("lockstep").'
                )
            if not isinstance(optimizer, Optimizer):
                raise InputError(f"`optimizer` has {optimizer!r}; give a torch.optim.Optimizer, made for this model")
            if any(id(tensor) not in self._names for group in optimizer.param_groups for tensor in group["params"]):
                raise InputError(
                    f"{type(optimizer).__name__} has a tensor that is no parameter of the model. Make all that is "
                    "trained a part of the module, that of the loss too."
                )
        for scheduler in self._schedulers:
            if getattr(scheduler, "optimizer", None) not in self._optimizers:
                raise InputError(f"{type(scheduler).__name__} is not the scheduler of any optimizer that was passed")

    def _describe(self) -> dict[str, str]:
        """What must not change when a run is continued, since loading its state would quietly undo the change."""
        recipe = {
            "optimizer": ", ".join(type(optimizer).__name__ for optimizer in self._optimizers),
            "scheduler": ", ".join(type(scheduler).__name__ for scheduler in self._schedulers) or "none",
        }
        return recipe | _groups_in(self._members_by_name())

    def _default_options(self) -> dict[str, str]:
        return {
            f"{key} of optimizer {number}": str(float(value) if type(value) is int else value)
            for number, optimizer in enumerate(self._optimizers, 1)
            for key, value in optimizer.defaults.items()
            if isinstance(value, int | float | str | tuple) and key not in _SPEED_OPTIONS
        }


def _groups_in(members: list[list[list[str]]]) -> dict[str, str]:
    return {
        f"parameter group {place} of optimizer {number}": str(names)
        for number, groups in enumerate(members, 1)
        for place, names in enumerate(groups, 1)
    }


def _to_text(value: Any) -> str:
    """Gives the same text for 1 and 1.0, and omits the private bookkeeping that differs between releases of torch."""
    if isinstance(value, Mapping):
        return (
            "{" + ", ".join(f"{key}: {_to_text(item)}" for key, item in value.items() if key not in _BOOKKEEPING) + "}"
        )
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_to_text, value)) + "]"
    if isinstance(value, torch.Tensor):
        return _to_text(value.tolist())
    return f"{value:.12g}" if isinstance(value, int | float) and not isinstance(value, bool) else str(value)


def _reapply_lambdas(scheduler: LRScheduler) -> None:
    """A checkpoint does not hold a LambdaLR's functions. If the script has changed them, recompute the next rate."""
    if isinstance(scheduler, LambdaLR):
        stored = scheduler.get_last_lr()
        for group, base, function, rate in zip(
            scheduler.optimizer.param_groups, scheduler.base_lrs, scheduler.lr_lambdas, stored, strict=False
        ):
            if (new := base * function(scheduler.last_epoch)) != rate and group["lr"] == rate:
                group["lr"] = new


def _takes_sparse(optimizer: Optimizer, group: Mapping[str, Any]) -> bool:
    if (declared := getattr(optimizer, "takes_sparse_gradients", None)) is not None:
        return bool(declared)
    # With momentum, SGD would keep a sparse buffer that grows with every step.
    plain = not any(group.get(key) for key in ("momentum", "weight_decay", "fused"))
    return isinstance(optimizer, SparseAdam) or (isinstance(optimizer, SGD | Adagrad) and plain)


def _gradient(
    parameter: torch.Tensor,
    values: torch.Tensor,
    ids: torch.Tensor | None,
    optimizer: Optimizer,
    group: Mapping[str, Any],
) -> torch.Tensor:
    if ids is None:
        return values.to_sparse(1) if isinstance(optimizer, SparseAdam) else values
    if not _takes_sparse(optimizer, group):
        return torch.zeros_like(parameter).index_copy_(0, ids, values)
    ids, order = ids.sort()  # Their order depends on the number of workers.
    return torch.sparse_coo_tensor(ids[None], values[order], parameter.shape, is_coalesced=True, check_invariants=False)
