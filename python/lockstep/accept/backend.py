"""The cases for the DDP back end. Each worker runs: python -m lockstep.accept.backend SCRIPT cpu|cuda FILE"""

import copy
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

from lockstep.accept.experiment import Context
from lockstep.accept.jobs import Job, Run
from lockstep.accept.outcome import Outcome, Skipped, require
from lockstep.accept.script import join_group


def _job(context: Context, script: Callable[[torch.device], None], workers: int, status: int) -> str:
    """Returns the log."""
    if context.machine.nccl_refusal:
        raise Skipped("on cards the back end needs NCCL, which will not put two ranks on this one")
    run = Run(context.folder / f"backend{script.__name__}")
    command = [sys.executable, "-m", __name__, script.__name__, context.machine.device, str(run.out)]
    log = Job(context.machine, workers, command, run).end(status).log.read_text(errors="replace")
    require("start-up test" not in log, "the start-up test failed, and the back end took a slower way")
    return log


def collectives(context: Context) -> Outcome:
    _job(context, _collectives, context.machine.workers, 0)
    return Outcome("bf16 sums, all-gather, reduce-scatter, two groups at once, transfers and FSDP2 are right")


def failures(context: Context) -> Outcome:
    log = _job(context, _lost_peer, 2, 1)
    require("took a step" not in log, "a rank used a sum that lacks its lost peer's part")
    require("on rank 0 of 2" in log, "no message says what became of the sum")
    log = _job(context, _unequal_calls, 2, 1)
    require("(MIN)" in log and "(MAX)" in log, "no message sets the two ranks' calls side by side")
    return Outcome("no step followed the loss of a peer, and calls that differ were named")


def _collectives(device: torch.device) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    pattern = (torch.arange(size * 100_003, device=device) % 3).bfloat16().view(size, -1)  # Their sums are exact.

    groups: list[Any] = [dist.group.WORLD, dist.new_group()]
    sums = [pattern * (rank % 2 + 1) for _ in range(8)]
    works = [groups[at % 2].allreduce([each]) for at, each in enumerate(sums)]
    for work, each in zip(works, sums, strict=True):
        work.wait()
        require(torch.equal(each, pattern * (size + size // 2)), "a bf16 sum is wrong")

    dist.reduce_scatter_tensor(part := torch.empty_like(pattern[0]), (pattern * rank).flatten(), dist.ReduceOp.MAX)
    dist.all_gather_into_tensor(whole := pattern.new_empty(pattern.numel()), part)
    require(torch.equal(whole, pattern.flatten() * (size - 1)), "a reduce-scatter and an all-gather gave wrong parts")

    before, after = (rank - 1) % size, (rank + 1) % size
    ring = [dist.P2POp(dist.isend, pattern[rank], after), dist.P2POp(dist.irecv, part, before)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    require(torch.equal(part, pattern[before]), "a transfer gave wrong data")

    _fsdp(device)
    if device.type == "cuda":
        used = [card for card in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(card)]
        require(used == [device.index], f"rank {rank} works on card {device.index}, but has a context on {used}")


def _fsdp(device: torch.device) -> None:
    from torch.distributed.fsdp import fully_shard  # It is slow to import.

    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    plain = torch.nn.Sequential(torch.nn.Linear(33, 65), torch.nn.Tanh(), torch.nn.Linear(65, 9)).to(device)
    sharded = copy.deepcopy(plain)
    for module in (sharded[0], sharded):
        fully_shard(module, mesh=init_device_mesh(device.type, (size,)))
    batches = torch.randn(5, 8 * size, 33).to(device)
    for model, rows in ((plain, slice(None)), (sharded, slice(rank, None, size))):
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        for batch in batches:
            optimizer.zero_grad()
            model(batch[rows]).square().mean().backward()
            optimizer.step()
    with torch.no_grad():
        error = (sharded(batches[0]) - plain(batches[0])).abs().max().item()
    require(error < 1e-4, f"after five steps, FSDP2's outputs are off by {error:.1e}")


def _lost_peer(device: torch.device) -> None:
    dist.all_reduce(gradient := torch.ones(1 << 20, device=device))
    gradient.cpu()
    dist.barrier()
    if dist.get_rank() == 1:
        os._exit(0)  # With any other status, the launcher would end its peer.
    dist.all_reduce(gradient)
    print("took a step with", gradient.sum().item(), flush=True)


def _unequal_calls(device: torch.device) -> None:
    dist.all_reduce(torch.ones(8, device=device), [dist.ReduceOp.MIN, dist.ReduceOp.MAX][dist.get_rank()])


def _main(script: str, device_type: str, path: str) -> None:
    torch.set_num_threads(1)
    device = join_group("lockstep", device_type, path)
    {each.__name__: each for each in (_collectives, _lost_peer, _unequal_calls)}[script](device)
    dist.destroy_process_group()


if __name__ == "__main__":
    _main(*sys.argv[1:])
