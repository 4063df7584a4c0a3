"""One worker of `fit` with sharded state: python sharded_fit.py table ROWS|dense LAYERS, then the worker's flags."""

import sys

import torch
from torch import Tensor, nn

import lockstep

WIDTH = 128  # With Adagrad's sums, a row takes 1 KiB.
IDS_IN_A_SAMPLE = 256
LAYER_WIDTH = 512


class EveryIdOnce:
    def __init__(self, rows: int) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return self.rows // IDS_IN_A_SAMPLE

    def __getitem__(self, index: int) -> Tensor:
        return (torch.arange(IDS_IN_A_SAMPLE) + index * IDS_IN_A_SAMPLE) * 0x2545F4914F6CDD1D


if __name__ == "__main__":
    kind, size, *flags = sys.argv[1:]
    torch.manual_seed(0)
    model: nn.Module
    if kind == "table":
        model = nn.Sequential(lockstep.Table(WIDTH, ids=lambda batch: batch), nn.Linear(WIDTH, 1))
        lockstep.fit(model, EveryIdOnce(int(size)), lambda net, ids: net(ids).square().mean(), argv=flags)
    else:
        model = nn.Sequential(*(nn.Linear(LAYER_WIDTH, LAYER_WIDTH, bias=False) for _ in range(int(size))))
        lockstep.fit(model, torch.randn(64, LAYER_WIDTH), lambda net, rows: net(rows).square().mean(), argv=flags)
