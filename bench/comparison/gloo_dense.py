"""One rank of Gloo's all-reduce. Arguments: the seconds to measure, then sizes in bytes."""

import json
import sys

import torch
import torch.distributed as dist

from comparison.torch_peer import join, time_calls


def measure(size: int, seconds: float) -> list[float]:
    ranks = dist.get_world_size()
    data = torch.empty(size // 4)
    times = time_calls(lambda: data.fill_(dist.get_rank() + 1), lambda: dist.all_reduce(data), seconds)
    if not bool((data == ranks * (ranks + 1) / 2).all()):
        sys.exit("Gloo's sum is wrong")
    return times


if __name__ == "__main__":
    with join():
        results = [measure(int(size), float(sys.argv[1])) for size in sys.argv[2:]]
        if dist.get_rank() == 0:
            print(json.dumps(results))
