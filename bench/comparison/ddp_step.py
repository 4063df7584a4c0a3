"""One rank of DistributedDataParallel, on the models of Lockstep's `cifar-cnn` and `two-tower`.

Its batches are made before the clock starts, so input costs it nothing. Lockstep's are loaded as it runs.
"""

import argparse
import json
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

from comparison import workloads
from comparison.torch_peer import join


class Cnn(nn.Module):
    def __init__(self, layout: torch.memory_format) -> None:
        super().__init__()
        self.layout = layout
        self.conv1, self.conv2 = nn.Conv2d(3, 64, 5, padding=2), nn.Conv2d(64, 64, 5, padding=2)
        self.fc1, self.fc2, self.fc3 = nn.Linear(64 * 8 * 8, 384), nn.Linear(384, 192), nn.Linear(192, 10)
        for conv in (self.conv1, self.conv2):
            conv.weight.data = conv.weight.data.contiguous(memory_format=layout)

    def forward(self, pixels: Tensor, labels: Tensor) -> Tensor:
        x = pixels.contiguous(memory_format=self.layout).float().sub_(127.5).div_(73.9)
        for conv in (self.conv1, self.conv2):
            x = functional.max_pool2d(conv(x), 3, 2, 1).relu_()
        return functional.cross_entropy(self.fc3(self.fc2(self.fc1(x.flatten(1)).relu_()).relu_()), labels)


class Gather(torch.autograd.Function):
    """Every rank's rows, with their gradients summed on the way back."""

    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        parts = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, rows)
        return torch.cat(parts)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        total = gradients[0].contiguous()
        dist.all_reduce(total)
        return total.chunk(dist.get_world_size())[dist.get_rank()]


def in_batch_loss(users: Tensor, items: Tensor, log_shares: Tensor) -> Tensor:
    shared = Gather.apply(torch.cat([items, log_shares[:, None]], 1))
    scores = torch.addmm(-shared.detach()[:, -1], users, shared[:, :-1].T)
    targets = torch.arange(len(users), device=users.device) + dist.get_rank() * len(users)
    return functional.cross_entropy(scores, targets)


class TwoTower(nn.Module):
    def __init__(self, rows: int) -> None:
        super().__init__()
        tables = [torch.empty(rows, workloads.DIM).uniform_(-0.05, 0.05) for _ in range(2)]
        self.users = nn.Embedding(rows, workloads.DIM, sparse=True, _weight=tables[0])
        self.items = nn.EmbeddingBag(rows, workloads.DIM, sparse=True, _weight=tables[1])

    def forward(self, users: Tensor, bags: Tensor, starts: Tensor, log_shares: Tensor) -> Tensor:
        history, items = self.items(bags, starts).chunk(2)
        return in_batch_loss(self.users(users) + history, items, log_shares)


def image_batches(count: int) -> Iterator[tuple[Tensor, ...]]:
    records = torch.from_numpy(workloads.image_records())
    while True:
        for batch in torch.split(torch.randperm(len(records)), count * dist.get_world_size()):
            mine = records[batch.chunk(dist.get_world_size())[dist.get_rank()]]
            yield mine[:, 1:].reshape(-1, 3, 32, 32), mine[:, 0].long()


def interaction_batches(count: int, rows: int) -> Iterator[tuple[Tensor, ...]]:
    users, items = (torch.from_numpy(array.astype(np.int64)) for array in workloads.interactions(rows))
    log_shares = (torch.bincount(items.flatten()) / items.numel()).log()
    each = items.size(1)
    for batch in torch.split(torch.randperm(items.numel()), count * dist.get_world_size()):
        mine = batch.chunk(dist.get_world_size())[dist.get_rank()]
        user, place = mine // each, mine % each
        others = (place[:, None] + 1 + torch.rand(count, each - 1).argsort()[:, : workloads.HISTORY]) % each
        item = items[user, place]
        history = items[user[:, None], others]
        kept = history != item[:, None]
        lengths = torch.cat([kept.sum(1), torch.ones_like(item)])
        yield users[user], torch.cat([history[kept], item]), lengths.cumsum(0) - lengths, log_shares[item]


def measure(arguments: argparse.Namespace) -> dict[str, object]:
    torch.manual_seed(0)
    device = torch.device("cuda", dist.get_rank()) if dist.get_backend() == "nccl" else torch.device("cpu")
    count = arguments.batch // dist.get_world_size()
    model: nn.Module
    optimizer: torch.optim.Optimizer
    if arguments.model == "cifar-cnn":
        model = Cnn(torch.channels_last if arguments.tuned else torch.contiguous_format).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), workloads.CNN_RATE, fused=arguments.tuned or None)
        batches = image_batches(count)
    else:
        model = TwoTower(arguments.rows).to(device)
        optimizer = torch.optim.Adagrad(model.parameters(), workloads.TWO_TOWER_RATE)
        batches = interaction_batches(count, arguments.rows)
    ddp = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=arguments.tuned)

    def step(*batch: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss: Tensor = ddp(*batch)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        return loss

    return time_steps(step, [[tensor.to(device) for tensor in next(batches)] for _ in range(arguments.steps)], device)


def time_steps(
    step: Callable[..., Tensor], batches: Sequence[Sequence[Any]], device: torch.device
) -> dict[str, object]:
    times, losses = [], []
    for batch in batches:
        start = time.perf_counter()
        losses.append(step(*batch).item())
        times.append(1e3 * (time.perf_counter() - start))
    means = torch.tensor(losses, device=device) / dist.get_world_size()
    dist.all_reduce(means)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"times": times, "losses": means.tolist(), "max_resident_bytes": peak}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["cifar-cnn", "two-tower"])
    for number in ("--batch", "--steps", "--rows"):
        parser.add_argument(number, type=int)
    parser.add_argument("--tuned", action="store_true")
    arguments = parser.parse_args()
    with join():
        report = measure(arguments)
        if dist.get_rank() == 0:
            print(json.dumps(report))
