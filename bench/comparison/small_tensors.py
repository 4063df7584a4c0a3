"""Times a model of 290 small tensors, whose step is mostly overhead, as a GPU's often is. It prints JSON.

python small_tensors.py fit|loop STEPS FOLDER. `loop` is one worker's share, with a fused AdamW and no communication.
"""

import json
import sys
import time
from itertools import pairwise

import torch
from torch import Tensor, nn

import lockstep

BATCH, WORKERS = 8, 2


def loss(model: nn.Module, batch: Tensor) -> Tensor:
    return nn.functional.mse_loss(model(batch), batch)


class Ticks(lockstep.Callback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step(self, step: object = None) -> None:
        self.ends.append(time.perf_counter())


if __name__ == "__main__":
    way, steps, ticks, rank = sys.argv[1], int(sys.argv[2]), Ticks(), 0
    torch.set_num_threads(1)
    torch.manual_seed(0)
    layers = (nn.TransformerEncoderLayer(32, 2, 64, dropout=0, batch_first=True) for _ in range(24))
    model, data = nn.Sequential(*layers, nn.Linear(32, 32)), torch.randn(steps * BATCH, 8, 32)
    if way == "fit":
        rank = lockstep.fit(
            model, data, loss, batch=BATCH, threads=1, device="cpu", callbacks=ticks, out=sys.argv[3]
        ).rank
    else:
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        for batch in torch.split(data, BATCH // WORKERS)[:steps]:
            optimizer.zero_grad()
            torch.autograd.backward(loss(model, batch))
            optimizer.step()
            ticks.on_step()
    if rank == 0:
        print(json.dumps([1e3 * (end - start) for start, end in pairwise(ticks.ends[10:])]))
