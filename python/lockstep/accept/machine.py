"""Where the workers run: one on each GPU, two on a single GPU, or on the CPU."""

import os
from dataclasses import dataclass
from typing import Literal

import torch

MOST_THREADS = 4  # The models are too small for more.


@dataclass(frozen=True)
class Machine:
    cards: tuple[str, ...] = ()
    nccl_refusal: str = ""  # Why NCCL will not put two ranks on a single GPU. They then use shared memory.

    @property
    def workers(self) -> int:
        return max(2, len(self.cards))

    @property
    def device(self) -> Literal["cpu", "cuda"]:
        return "cuda" if self.cards else "cpu"

    @property
    def threads(self) -> int:
        """For each worker."""
        return 1 if self.cards else max(1, min(MOST_THREADS, len(os.sched_getaffinity(0)) // self.workers))

    @property
    def pytorch_threads(self) -> int:
        return min(self.workers * self.threads, len(os.sched_getaffinity(0)))

    def settings(self) -> dict[str, object]:
        # With "auto", a job would fall back from a broken NCCL, and pass.
        transport = "auto" if not self.cards else "shm" if self.nccl_refusal else "nccl"
        return {"device": self.device, "transport": transport, "threads": self.threads, "tf32": False}

    def __str__(self) -> str:
        if not self.cards:
            return f"{self.workers} CPU workers, on {self.pytorch_threads} cores in all"
        if len(self.cards) > 1:
            return f"a worker on each of {len(self.cards)} cards ({', '.join(sorted(set(self.cards)))})"
        how = f"the host, as NCCL refused ({self.nccl_refusal})" if self.nccl_refusal else "NCCL"
        return f"2 workers on one {self.cards[0]}, joined through {how}"


def visible_cards() -> tuple[str, ...]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return tuple(torch.cuda.get_device_name(card) for card in range(count))
