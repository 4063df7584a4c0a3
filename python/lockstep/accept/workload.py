"""A model in plain PyTorch, with synthetic data and training settings. Lockstep is given the same."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.utils.data import default_collate

Loss = tuple[Tensor, int]
"""A sum, and the number of samples, letters or frames in it."""


class ReferenceModel(nn.Module):
    """`forward` takes the parts of a batch, and gives their `Loss`."""

    def evaluate(self, *batch: Any) -> Loss:
        loss: Loss = self(*batch)
        return loss

    def weights(self) -> dict[str, Tensor]:
        """The model's own tensors, under the names that they have in `model.safetensors`."""
        return dict(self.state_dict())

    def load(self, weights: Mapping[str, Tensor]) -> None:
        for name, tensor in self.weights().items():
            tensor.copy_(weights[name])


@dataclass(frozen=True)
class Scale:
    workers: int
    full: bool  # Models of their usual widths and larger batches, for GPUs.

    def pick(self, small: int, full: int) -> int:
        return full if self.full else small


@dataclass(frozen=True)
class Workload:
    """The optimizer is SGD. Adam would hide a sum that is off by a factor, and magnify the rounding of tiny gradients.

    Rates are low, and lower for wider models, since two trainings that round differently drift apart as they learn.
    """

    model: ReferenceModel
    samples: Sequence[Any]
    batch: int
    lr: float
    momentum: float = 0.9
    weight_decay: float = 0
    clip_norm: float = 0
    ema: float = 0
    steps: int = 12
    micro_batch: int = 0  # Fixed, for models with BatchNorm or dropout.
    costs: Sequence[int] = ()
    collate: Callable[[list[Any]], Sequence[Any]] = default_collate
    built_in: Mapping[str, object] = field(default_factory=dict)  # Flags of `worker`. With none, `fit` trains it.

    def settings(self) -> dict[str, object]:
        rule = ("batch", "lr", "momentum", "weight_decay", "clip_norm", "ema", "steps", "micro_batch")
        fixed = {"optimizer": "sgd", "schedule": "constant", "warmup": 0, "eval_every": self.steps}
        return {key: getattr(self, key) for key in rule} | fixed | dict(self.built_in)
