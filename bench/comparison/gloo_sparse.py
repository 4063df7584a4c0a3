"""One rank of torch's sparse all-reduce. Arguments: the seconds to measure, the table's rows and width, and lookups."""

import json
import sys

import numpy as np
import numpy.typing as npt
import torch
import torch.distributed as dist

from comparison.torch_peer import join, time_calls

Words = npt.NDArray[np.uint64]


def scramble(value: Words) -> Words:
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


def skewed_ids(rank: int, rows: int, count: int) -> torch.Tensor:
    """The same ids as bench/collectives/skewed_lookups.h draws. The comparison checks that the row counts agree."""
    seed = scramble(np.array([rank], dtype=np.uint64))
    words = scramble(seed + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    unit = (words >> np.uint64(11)) * 2.0**-53
    return torch.from_numpy(np.minimum(np.exp(unit * np.log1p(rows)).astype(np.int64), rows) - 1)


def measure(seconds: float, rows: int, dim: int, count: int) -> dict[str, object]:
    ids = [skewed_ids(rank, rows, count) for rank in range(dist.get_world_size())]
    values = torch.empty(count, dim)
    gradient = torch.empty(0)

    def backward() -> None:
        """Leaves a row for each lookup, as an Embedding does."""
        nonlocal gradient
        gradient = torch.sparse_coo_tensor(
            ids[dist.get_rank()][None], values.fill_(1), (rows, dim), check_invariants=False
        )

    times = time_calls(backward, lambda: dist.all_reduce(gradient), seconds)
    touched, uses = torch.unique(torch.cat(ids), return_counts=True)
    sums = gradient.coalesce()
    if not torch.equal(sums.indices()[0], touched) or not bool((sums.values() == uses[:, None]).all()):
        sys.exit(f"{dist.get_backend()}'s sum is wrong")
    return {"times": times, "union_rows": len(touched)}


if __name__ == "__main__":
    with join():
        report = measure(float(sys.argv[1]), *map(int, sys.argv[2:]))
        if dist.get_rank() == 0:
            print(json.dumps(report))
