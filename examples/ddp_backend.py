"""A stock DDP script with a sparse table. Two lines name Lockstep. Run: torchrun --nproc-per-node 2 ddp_backend.py"""

import os

import torch
import torch.distributed as dist
from torch import nn

import lockstep  # noqa: F401

device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
dist.init_process_group("lockstep")

torch.manual_seed(dist.get_rank())
table, head = nn.EmbeddingBag(100_000, 16, sparse=True), nn.Linear(16, 1)
nn.init.zeros_(table.weight)
model = nn.parallel.DistributedDataParallel(nn.Sequential(table, head).to(device))
optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
optimizer.add_param_group({"params": table.parameters(), "lr": 100})

for step in range(1, 101):
    bags = torch.randint(1000, (256, 4), device=device)
    share_of_odd_ids = (bags % 2).float().mean(1, keepdim=True)
    loss = nn.functional.mse_loss(model(bags), share_of_odd_ids)
    optimizer.zero_grad()
    loss.backward()  # type: ignore[no-untyped-call]
    optimizer.step()
    if step % 20 == 0 and dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.6f}")

dist.destroy_process_group()
