"""What a steady step asks of CUDA, counted in a trace of PyTorch's profiler."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from lockstep.accept.outcome import require

WAITS = ("cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaEventSynchronize")
ALLOCATIONS = ("cudaMalloc", "cudaHostAlloc")
LAUNCHES = ("cudaLaunchKernel", "cuLaunchKernel")


def count(events: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Medians of the steps, from one launch of our update kernel to the next. Loaders launch nothing, and may wait."""
    calls = sorted(
        (each for each in events if each.get("cat") in ("cuda_runtime", "cuda_driver")), key=lambda each: each["ts"]
    )
    ours = {
        each["args"]["correlation"] for each in events if each.get("cat") == "kernel" and _is_our_update(each["name"])
    }
    updates = [at for at, call in enumerate(calls) if call["args"]["correlation"] in ours]
    require(len(updates) > 1, "the profiler saw no kernel of Lockstep's update")
    training = {call["tid"] for call in calls if call["name"].startswith(LAUNCHES)}
    steps = [
        [call["name"] for call in calls[begin:end] if call["tid"] in training]
        for begin, end in itertools.pairwise(updates)
    ]
    kinds = {"waits": WAITS, "launches": LAUNCHES, "allocations": ALLOCATIONS}
    return {"updates": len(updates)} | {
        kind: statistics.median(sum(name.startswith(prefixes) for name in step) for step in steps)
        for kind, prefixes in kinds.items()
    }


def _is_our_update(kernel: str) -> bool:
    return "lockstep" in kernel and "update_kernel" in kernel
