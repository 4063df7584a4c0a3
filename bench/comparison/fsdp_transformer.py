"""One rank of FSDP2's steps on a small transformer. Argument: the seconds to measure."""

import json
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from comparison.torch_peer import join, time_calls

LAYERS, WIDTH, SEQUENCES, LENGTH = 4, 256, 4, 32


def measure(seconds: float) -> dict[str, object]:
    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True) for _ in range(LAYERS)]
    model = nn.Sequential(*layers, nn.Linear(WIDTH, WIDTH))
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for part in (*layers, model):
        fully_shard(part, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    torch.manual_seed(dist.get_rank())
    inputs = torch.randn(SEQUENCES, LENGTH, WIDTH)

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
        report = measure(float(sys.argv[1]))
        if dist.get_rank() == 0:
            print(json.dumps(report))
