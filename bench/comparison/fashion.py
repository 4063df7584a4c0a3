"""Fashion-MNIST for `fit`, from where scripts/setup puts it."""

import gzip
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from comparison.lab import ROOT

_FOLDERS = [base / "share/datasets/fashion-mnist" for base in (Path("/usr"), ROOT / ".tools")]


def fashion_mnist(split: str) -> TensorDataset:
    def read(name: str, header: int) -> Tensor:
        path = next(filter(Path.is_dir, _FOLDERS)) / f"{split}-{name}-ubyte.gz"
        return torch.frombuffer(bytearray(gzip.decompress(path.read_bytes())), dtype=torch.uint8, offset=header)

    return TensorDataset(read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long())


def loss(model: nn.Module, batch: list[Tensor]) -> Tensor:
    return nn.functional.cross_entropy(model(batch[0] / 255), batch[1])


def accuracy(model: nn.Module, batch: list[Tensor]) -> dict[str, Tensor]:
    return {"accuracy": (model(batch[0] / 255).argmax(1) == batch[1]).float().mean()}
