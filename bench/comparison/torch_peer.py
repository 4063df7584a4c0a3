"""What the peers that run on PyTorch share. `run_torch_peer` starts them."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist
from torch import nn


@contextlib.contextmanager
def join() -> Iterator[None]:
    """A group of the back end that $BACKEND names, else Gloo, with a thread a rank. The block ends the peer."""
    backend = os.environ.get("BACKEND", "gloo")
    if backend == "lockstep":
        import lockstep  # noqa: F401
    torch.set_num_threads(1)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if backend == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, init_method=f"file://{os.environ['STORE_FILE']}", rank=rank, world_size=size)
    yield
    dist.destroy_process_group()
    if backend == "gloo":  # Its threads may still be freeing tensors, which aborts an interpreter that is ending.
        sys.stdout.flush()
        os._exit(0)


def time_training(model: nn.Module, optimizer: torch.optim.Optimizer, inputs: torch.Tensor, seconds: float) -> None:
    """Teaches the model to give back its input. Rank 0 prints the fourth step's loss, and the later steps' times."""

    def step() -> float:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), inputs)
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.item()

    losses = [step() for _ in range(4)]
    times = time_calls(lambda: None, step, seconds)
    if dist.get_rank() == 0:
        print(json.dumps({"loss": losses[-1], "times": times}))


def time_calls(prepare: Callable[[], object], run: Callable[[], object], seconds: float) -> list[float]:
    """Each call's milliseconds on its slowest rank, measured as `lockstep bench` does."""

    def calls(count: int) -> list[float]:
        times = torch.zeros(count, dtype=torch.float64)
        for index in range(count):
            prepare()
            dist.barrier()
            start = time.perf_counter()
            run()
            times[index] = 1e3 * (time.perf_counter() - start)
        dist.all_reduce(times, dist.ReduceOp.MAX)
        return times.tolist()

    return calls(max(5, min(1000, int(1e3 * seconds / calls(3)[-1]))))
