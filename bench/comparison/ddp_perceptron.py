"""One rank of DDP's steps on a perceptron. Arguments: the seconds to measure, its width and depth, and the batch."""

import json
import sys

import torch
import torch.distributed as dist
from torch import nn

from comparison.torch_peer import join, time_calls


def measure(seconds: float, width: int, depth: int, batch: int) -> dict[str, object]:
    torch.manual_seed(dist.get_rank())
    layers = nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.ReLU())))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    inputs = torch.randn(batch, width)

    def step() -> float:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), inputs)
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.item()

    losses = [step() for _ in range(4)]
    return {"loss": losses[-1], "times": time_calls(lambda: None, step, seconds)}


if __name__ == "__main__":
    with join():
        report = measure(float(sys.argv[1]), *map(int, sys.argv[2:]))
        if dist.get_rank() == 0:
            print(json.dumps(report))
