"""The reference that Lockstep is compared with: a plain PyTorch loop in one process, on one device."""

import copy
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lockstep.accept import plan
from lockstep.accept.workload import ReferenceModel, Workload

WARM_UP_STEPS = 4


@dataclass(frozen=True)
class Training:
    weights: dict[str, Tensor]
    losses: list[float]
    step_seconds: list[float]
    eval_loss: float

    def samples_per_second(self, batch: int) -> float:
        return batch / statistics.median(self.step_seconds[WARM_UP_STEPS:])


def in_full_precision() -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False


def batch_of(work: Workload, indices: Sequence[int], device: torch.device) -> list[Any]:
    parts = work.collate([work.samples[index] for index in indices])
    return [part.to(device) if isinstance(part, Tensor) else part for part in parts]


def train(work: Workload, device: torch.device) -> Training:
    in_full_precision()
    model = copy.deepcopy(work.model).to(device)
    parameters = list(model.parameters())
    # Each micro-batch has running statistics of its own, as each rank has under DDP. They are averaged at the end.
    replicas = [model] + [copy.deepcopy(model, {id(p): p for p in parameters}) for _ in plan.passes(work, 1)[1:]]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in parameters if p.dim() > 1], "weight_decay": work.weight_decay},
        {"params": [p for p in parameters if p.dim() <= 1]},
    ]
    optimizer = torch.optim.SGD(groups, work.lr, work.momentum)
    averages = [p.detach().clone() for p in parameters]
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator

    steps = [
        [(batch_of(work, indices, device), seed) for indices, seed in plan.passes(work, step)]
        for step in range(1, work.steps + 1)
    ]
    losses, step_seconds = [], []
    for step, passes in enumerate(steps, 1):
        began = time.perf_counter()
        optimizer.zero_grad()
        parts = []
        for replica, (batch, seed) in zip(replicas, passes, strict=True):
            generator.manual_seed(seed)
            parts.append(replica(*batch))
        loss: Any = sum(total for total, _ in parts) / sum(count for _, count in parts)
        loss.backward()
        if work.clip_norm:
            nn.utils.clip_grad_norm_(parameters, work.clip_norm)
        optimizer.step()
        if work.ema:
            for average, parameter in zip(averages, parameters, strict=True):
                average.lerp_(parameter.detach(), 1 - min(work.ema, step / (step + 9)))
        losses.append(loss.item())
        step_seconds.append(time.perf_counter() - began)

    with torch.no_grad():
        if work.ema:
            for average, parameter in zip(averages, parameters, strict=True):
                parameter.copy_(average)
        for buffers in zip(*(replica.buffers() for replica in replicas), strict=True):
            buffers[0].copy_(torch.stack(buffers).double().mean(0))
    weights = {name: tensor.cpu() for name, tensor in model.weights().items()}
    return Training(weights, losses, step_seconds, evaluation_loss(work, model, device))


def evaluation_loss(work: Workload, model: ReferenceModel, device: torch.device) -> float:
    """Evaluates on the training data."""
    model.eval()
    everything, each = range(len(work.samples)), work.micro_batch or work.batch
    with torch.no_grad():
        parts = [model.evaluate(*batch_of(work, everything[at : at + each], device)) for at in everything[::each]]
    return sum(total.item() for total, _ in parts) / sum(count for _, count in parts)
