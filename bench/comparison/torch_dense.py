"""One rank of a bucket's all-reduce. Arguments: the seconds to measure, its bytes, and one of these:

own: in the caller's memory. shared: in memory from the back end. bf16: through DDP's bf16_compress_hook.
"""

import json
import sys
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook

from comparison.torch_peer import join, time_calls


def measure(seconds: float, size: int, way: str) -> list[float]:
    ranks = dist.get_world_size()
    world: Any = dist.group.WORLD
    data = torch.empty(size // 4)
    if way == "shared":
        data = world._get_backend(data.device).allocate_tensor(len(data), dtype=data.dtype, device=data.device)
    bucket: Any = SimpleNamespace(buffer=lambda: data)

    def all_reduce() -> object:
        return bf16_compress_hook(world, bucket).wait() if way == "bf16" else dist.all_reduce(data)

    times = time_calls(lambda: data.fill_(dist.get_rank() + 1), all_reduce, seconds)
    if not bool((data == (ranks + 1) / 2 * (1 if way == "bf16" else ranks)).all()):
        sys.exit("the sum is wrong")
    return times


if __name__ == "__main__":
    with join():
        results = measure(float(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
        if dist.get_rank() == 0:
            print(json.dumps(results))
