"""A script's own optimizers and schedulers, driven by the trainer."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.optim import SGD, Adagrad, Optimizer, SparseAdam
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from lockstep._fit_errors import Refusal
from lockstep._fit_model import Parameter
from lockstep._fit_outline import Tensors, put_together, take_apart

_PREFIX = "varying"
_OPTIONS_OF_SPEED = ("fused", "foreach", "capturable")


class Optimizers:
    def __init__(
        self,
        optimizers: Sequence[Optimizer],
        schedulers: Sequence[LRScheduler],
        parameters: Sequence[Parameter],
        device: str,
        warnings: list[str],
    ) -> None:
        self._optimizers = optimizers
        self._schedulers = schedulers
        self._device = device
        self._names = {id(each.tensor): each.name for each in reversed(parameters)}
        self._check()
        owned = {id(tensor) for each in optimizers for group in each.param_groups for tensor in group["params"]}
        if left_out := [each.name for each in parameters if each.tensor.requires_grad and id(each.tensor) not in owned]:
            warnings.append(f"no optimizer has {left_out}. Freeze them with requires_grad_(False), to save their work.")

        for optimizer in optimizers:
            optimizer.load_state_dict(optimizer.state_dict())  # Moves any state to where the parameters now are.
        self._recipe = self._describe()
        self._options = self._default_options()
        self._arriving: Any = None
        self.snapshot()  # What cannot be saved is refused now rather than at the first checkpoint.

    def needs_evaluation(self) -> bool:
        return any(isinstance(scheduler, ReduceLROnPlateau) for scheduler in self._schedulers)

    def learning_rate(self) -> float:
        rate = self._optimizers[0].param_groups[0].get("lr")
        return math.nan if rate is None else float(rate)

    def step(self, gradients: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]], scale: float) -> None:
        """The gradients are the trainer's memory, so the optimizers get copies, to keep or change as they like."""
        by_parameter = {id(parameter): (values, ids) for parameter, values, ids in gradients}
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    parameter.grad = None
                    if given := by_parameter.get(id(parameter)):
                        parameter.grad = _gradient(parameter, given[0] * scale, given[1], optimizer, group)
            optimizer.step()
            optimizer.zero_grad()
        for scheduler in self._schedulers:
            if not isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step()

    def after_evaluation(self, loss: float) -> None:
        for scheduler in self._schedulers:
            if isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step(loss)

    def snapshot(self) -> tuple[str, Tensors]:
        state = {
            "recipe": self._recipe,
            "options": self._options,
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "schedulers": [scheduler.state_dict() for scheduler in self._schedulers],
        }
        return take_apart(state, _PREFIX)

    def make_room(self, outline: str) -> Tensors:
        remedy = "Choose another `out`; `init` takes over the weights."
        if not outline:
            raise Refusal(f"this run began with a built-in optimizer, not with the script's own. {remedy}")
        self._arriving, tensors = put_together(outline, _PREFIX, self._device)
        # Another version of torch has other options, so only those that both have count.
        shared = {key: value for key, value in self._arriving["options"].items() if key in self._options}
        theirs, ours = self._arriving["recipe"] | shared, self._recipe | {key: self._options[key] for key in shared}
        if changed := [key for key in theirs | ours if theirs.get(key) != ours.get(key)]:
            key = changed[0]
            raise Refusal(f"this run's {key} was {theirs.get(key)} and is now {ours.get(key)}. {remedy}")
        return tensors

    def adopt(self) -> None:
        state, self._arriving = self._arriving, None
        for scheduler, its_state in zip(self._schedulers, state["schedulers"], strict=True):
            scheduler.load_state_dict(its_state)
        for optimizer, its_state in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(its_state)

    def _check(self) -> None:
        for optimizer in self._optimizers:
            if isinstance(optimizer, torch.optim.LBFGS):
                raise Refusal(
                    "LBFGS evaluates the loss itself, several times a step. Choose another optimizer, or keep your "
                    'own loop with init_process_group("lockstep").'
                )
            if not isinstance(optimizer, Optimizer):
                raise Refusal(f"`optimizer` has {optimizer!r}; give a torch.optim.Optimizer, made for this model")
            if any(id(tensor) not in self._names for group in optimizer.param_groups for tensor in group["params"]):
                raise Refusal(
                    f"{type(optimizer).__name__} has a tensor that is no parameter of the model. Make all that is "
                    "trained a part of the module, that of the loss too."
                )
        for scheduler in self._schedulers:
            if getattr(scheduler, "optimizer", None) not in self._optimizers:
                raise Refusal(f"{type(scheduler).__name__} is not the scheduler of any optimizer that was passed")

    def _describe(self) -> dict[str, str]:
        """What must not change when a run is continued, since loading its state would quietly undo the change."""
        recipe = {
            "optimizer": ", ".join(type(optimizer).__name__ for optimizer in self._optimizers),
            "scheduler": ", ".join(type(scheduler).__name__ for scheduler in self._schedulers) or "none",
        }
        for number, optimizer in enumerate(self._optimizers, 1):
            for place, group in enumerate(optimizer.param_groups, 1):
                names = [self._names[id(tensor)] for tensor in group["params"]]
                recipe[f"parameter group {place} of optimizer {number}"] = str(names)
        return recipe

    def _default_options(self) -> dict[str, str]:
        return {
            f"{key} of optimizer {number}": str(float(value) if type(value) is int else value)
            for number, optimizer in enumerate(self._optimizers, 1)
            for key, value in optimizer.defaults.items()
            if isinstance(value, int | float | str | tuple) and key not in _OPTIONS_OF_SPEED
        }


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
