"""Compares a training run with PyTorch's, by each tensor's total update.

Comparing the weights would not do: a few steps change them so little that an untrained layer would pass.
"""

import math
from dataclasses import dataclass

from lockstep.accept.outcome import require
from lockstep.accept.plain import Training
from lockstep.accept.workload import ReferenceModel


@dataclass(frozen=True)
class Tolerance:
    """Relative errors. A tensor that is never updated has 1, and a sum that lacks one of n ranks about 1/n or more."""

    tensor: float
    model: float
    loss: float


# Far above rounding, since an input that rounds to the other side of a ReLU changes a gradient by much more.
FP32 = Tolerance(tensor=0.1, model=0.03, loss=0.001)


def compare(start: ReferenceModel, found: Training, expected: Training, tolerance: Tolerance = FP32) -> float:
    """Returns the worst tensor's error, or raises `Wrong`."""
    strays = sorted(found.weights.keys() ^ expected.weights.keys())
    require(not strays, f"only one of the two models has {', '.join(strays[:3])}")
    buffers = dict(start.named_buffers())
    errors: dict[str, float] = {}
    missed, moved = [], []
    for name, before in start.weights().items():
        miss = math.sqrt((found.weights[name].double() - expected.weights[name]).square().sum())
        move = math.sqrt((expected.weights[name].double() - before).square().sum())
        require(math.isfinite(miss), f"{name} is not finite")
        if name not in buffers:
            require(move > 0, f"{name} does not move under PyTorch, so it cannot be checked")
            missed.append(miss)
            moved.append(move)
        errors[name] = miss / move if move else math.inf if miss else 0

    worst = max(errors, key=errors.__getitem__)
    off = sum(error > tolerance.tensor for error in errors.values())
    require(off == 0, f"the update of {worst} is off by {errors[worst]:.1%} ({off} of {len(errors)} tensors are off)")
    overall = math.hypot(*missed) / math.hypot(*moved)
    require(overall <= tolerance.model, f"the update of the whole model is off by {overall:.1%}")

    require(len(found.losses) == len(expected.losses), f"it made {len(found.losses)} of {len(expected.losses)} steps")
    losses = {f"step {at}": pair for at, pair in enumerate(zip(found.losses, expected.losses, strict=True), 1)}
    for where, (ours, theirs) in (losses | {"evaluation": (found.eval_loss, expected.eval_loss)}).items():
        close = math.isclose(ours, theirs, rel_tol=tolerance.loss)
        require(close, f"the loss in {where} is {ours:.6g}, and PyTorch's is {theirs:.6g}")
    return errors[worst]
