"""One rank of FSDP2's steps on a small transformer. Argument: the seconds to measure."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from comparison.torch_peer import join, time_training

LAYERS, WIDTH, SEQUENCES, LENGTH = 4, 256, 4, 32


def measure(seconds: float) -> None:
    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True) for _ in range(LAYERS)]
    model = nn.Sequential(*layers, nn.Linear(WIDTH, WIDTH))
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for part in (*layers, model):
        fully_shard(part, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    torch.manual_seed(dist.get_rank())
    time_training(model, optimizer, torch.randn(SEQUENCES, LENGTH, WIDTH), seconds)


if __name__ == "__main__":
    with join():
        measure(float(sys.argv[1]))
