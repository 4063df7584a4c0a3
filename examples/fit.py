"""Trains a classifier with lockstep.fit. Start it with: lockstep run -n 2 examples/fit.py --exact"""

import sys

import torch
from torch import nn
from torch.utils.data import TensorDataset

import lockstep

Batch = tuple[torch.Tensor, torch.Tensor]


def loss(model: nn.Module, batch: Batch) -> torch.Tensor:
    points, rings = batch
    return nn.functional.cross_entropy(model(points), rings)


def metrics(model: nn.Module, batch: Batch) -> dict[str, torch.Tensor]:
    points, rings = batch
    return {"accuracy": (model(points).argmax(1) == rings).float().mean()}


torch.manual_seed(0)  # Every rank must make the same data.
points = torch.randn(8192, 2)
data = TensorDataset(points, points.norm(dim=1).long().clamp(max=2))  # Which ring is a point in?
model = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3))

settings: lockstep.Settings = {"epochs": 5, "batch": 128, "lr": 0.01, "eval_share": 0.1, "out": "runs/rings"}
result = lockstep.fit(model, data, loss, metrics=metrics, argv=sys.argv[1:], **settings)
if result.rank == 0:
    print(f"accuracy {result.metrics['accuracy']:.3f}")
