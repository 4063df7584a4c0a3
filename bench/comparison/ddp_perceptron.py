"""One rank of DDP's steps on a perceptron. Arguments: the seconds to measure, its width and depth, and the batch."""

import sys

import torch
import torch.distributed as dist
from torch import nn

from comparison.torch_peer import join, time_training


def measure(seconds: float, width: int, depth: int, batch: int) -> None:
    torch.manual_seed(dist.get_rank())
    layers = nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.ReLU())))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    time_training(model, optimizer, torch.randn(batch, width), seconds)


if __name__ == "__main__":
    with join():
        measure(float(sys.argv[1]), *map(int, sys.argv[2:]))
