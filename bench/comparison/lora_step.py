"""One rank of LoRA's steps on distilgpt2. Arguments: "fit" or "accelerate", the number of steps, and a folder."""

import json
import os
import resource
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import AutoModelForCausalLM

BATCH, LENGTH, RATE = 8, 64, 1e-3

Steps = list[tuple[float, float]]  # When each ended, and its loss.


def loss_of(model: nn.Module, tokens: torch.Tensor) -> Any:
    return model(input_ids=tokens, labels=tokens).loss


def memory_of_descendants(process: int) -> int:
    """What forked loaders do not share with the worker."""
    total = 0
    for listing in Path(f"/proc/{process}/task").glob("*/children"):
        for child in map(int, listing.read_text().split()):
            lines = Path(f"/proc/{child}/smaps_rollup").read_text().splitlines()
            total += sum(1024 * int(line.split()[1]) for line in lines if line.startswith("Private_Dirty"))
            total += memory_of_descendants(child)
    return total


def by_fit(model: nn.Module, data: torch.Tensor, out: str) -> tuple[Steps, int]:
    import lockstep

    steps: Steps = []
    loaders = []

    class Time(lockstep.Callback):
        def on_step(self, step: lockstep.Step) -> None:
            steps.append((time.perf_counter(), step.loss))
            if step.step * BATCH == len(data):
                loaders.append(memory_of_descendants(os.getpid()))

    settings = lockstep.Settings(batch=BATCH, lr=RATE, schedule="constant", shuffle=False, out=out, fresh=True)
    settings |= lockstep.Settings(device="cpu", threads=1, balance=False)
    lockstep.fit(model, data, loss_of, callbacks=Time(), **settings)
    return steps, loaders[0]


def by_accelerate(model: nn.Module, data: Any, _: str) -> tuple[Steps, int]:
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    torch.set_num_threads(1)
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], RATE, weight_decay=0)
    batches = torch.utils.data.DataLoader(data, BATCH // accelerator.num_processes)
    model, optimizer, batches = accelerator.prepare(model, optimizer, batches)
    steps: Steps = []
    for tokens in batches:
        loss = loss_of(model, tokens)
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        steps.append((time.perf_counter(), accelerator.reduce(loss.detach(), "mean").item()))
    accelerator.end_training()
    return steps, 0


if __name__ == "__main__":
    torch.manual_seed(0)
    base = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    adapted = get_peft_model(base, LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True)).train()
    samples = torch.randint(1000, (int(sys.argv[2]) * BATCH, LENGTH))
    made, of_loaders = (by_fit if sys.argv[1] == "fit" else by_accelerate)(adapted, samples, sys.argv[3])
    if os.environ["RANK"] == "0":
        times = [1e3 * (after - before) for (before, _), (after, _) in pairwise(made[1:])]
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + of_loaders
        print(json.dumps({"times": times, "loss": made[-1][1], "peak": peak}))
