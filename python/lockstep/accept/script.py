"""The scripts that a user would write. Each worker runs: python -m lockstep.accept.script fit|ddp|nccl FILE"""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore
from torch.nn.parallel import DistributedDataParallel

import lockstep
from lockstep.accept import plain, plan
from lockstep.accept.workload import Workload


def fit(spec: str) -> None:
    work, settings = torch.load(spec, weights_only=False)
    lockstep.fit(
        work.model,
        work.samples,
        lambda model, batch: lockstep.Sum(*model(*batch)),
        eval_data=work.samples,
        collate=work.collate,
        cost=work.costs or None,
        **settings,
    )


def join_group(backend: str, device_type: str, path: str) -> torch.device:
    rank, size = int(os.environ["LOCKSTEP_RANK"]), int(os.environ["LOCKSTEP_SIZE"])
    device = torch.device("cpu")
    if device_type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", rank % torch.cuda.device_count()))
    dist.init_process_group(backend, store=FileStore(f"{path}.store", size), rank=rank, world_size=size)
    return device


def ddp(spec: str) -> None:
    """Each rank writes its `Training` to SPEC.RANK."""
    work: Workload
    work, settings = torch.load(spec, weights_only=False)
    torch.set_num_threads(settings["threads"])
    plain.in_full_precision()
    device = join_group("lockstep", settings["device"], spec)
    rank, size = dist.get_rank(), dist.get_world_size()
    if rank > 0:
        for parameter in work.model.parameters():
            torch.nn.init.zeros_(parameter)  # DDP has to broadcast rank 0's.
    model = DistributedDataParallel(work.model.to(device))
    optimizer = torch.optim.SGD(model.parameters(), work.lr, work.momentum)
    steps = [plan.passes(work, step)[0][0] for step in range(1, work.steps + 1)]
    losses, step_seconds = [], []
    for batch in [plain.batch_of(work, indices[rank::size], device) for indices in steps]:
        began = time.perf_counter()
        optimizer.zero_grad()
        total, count = model(*batch)
        (total / count).backward()
        optimizer.step()
        dist.all_reduce(total := total.detach())
        losses.append(total.item() / work.batch)
        step_seconds.append(time.perf_counter() - began)
    weights = {name: tensor.cpu() for name, tensor in work.model.weights().items()}
    eval_loss = plain.evaluation_loss(work, work.model, device)
    torch.save(plain.Training(weights, losses, step_seconds, eval_loss), f"{spec}.{rank}")
    dist.destroy_process_group()


def nccl(path: str) -> None:
    """Tries PyTorch's own NCCL, so that a bug in Lockstep is not mistaken for NCCL refusing to share a GPU."""
    one = torch.ones(1, device=join_group("nccl", "cuda", path))
    dist.all_reduce(one)
    if one.item() != dist.get_world_size():
        sys.exit(f"error: a sum of ones came to {one.item()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    {"fit": fit, "ddp": ddp, "nccl": nccl}[sys.argv[1]](sys.argv[2])
