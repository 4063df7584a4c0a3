"""Times the first step on data in blocks of 1,000: python late_resume.py FOLDER small|fresh|late. It prints JSON.

`late` follows `fresh`. Training that far would take days, so it rewrites the step in that run's checkpoint.
"""

import contextlib
import json
import resource
import sys
import time
from pathlib import Path

import torch
import xxhash
from torch import nn

import lockstep

BATCH = 256
BLOCK = 1000


class Declared:
    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def sample_blocks(self) -> list[int]:
        return [BLOCK] * (self.count // BLOCK)

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.tensor([index / self.count])


def move_to_step(checkpoint: Path, step: int) -> None:
    stored = checkpoint.read_bytes()
    end = 8 + int.from_bytes(stored[:8], "little")
    header, tensors = json.loads(stored[8:end]), bytearray(stored[end:])
    value, blank = step.to_bytes(8, "little"), "0" * 16
    tensors[slice(*header["run/step"]["data_offsets"])] = value
    header["__metadata__"] |= {
        "lockstep.step": str(step),
        "lockstep.xxh3.run/step": xxhash.xxh3_64_hexdigest(value),
        "lockstep.header_xxh3": blank,
    }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    head = len(text).to_bytes(8, "little") + text
    checkpoint.with_name(f"step-{step:08}.safetensors").write_bytes(
        head.replace(blank.encode(), xxhash.xxh3_64_hexdigest(head).encode()) + tensors
    )


class Stops(lockstep.Callback):
    def on_step(self, step: lockstep.Step) -> bool:
        self.step, self.at = step.step, time.perf_counter()
        return True


if __name__ == "__main__":
    folder, kind = Path(sys.argv[1]), sys.argv[2]
    data, out = (Declared(10**5), folder / "small") if kind == "small" else (Declared(10**9), folder / "large")
    made = len(data) // BATCH - 10 if kind == "late" else 0
    if made:
        move_to_step(out / "checkpoints/step-00000001.safetensors", made)
    start, stops = time.perf_counter(), Stops()
    with contextlib.suppress(lockstep.Stopped):
        lockstep.fit(
            nn.Linear(1, 1), data, lambda net, x: net(x).square().mean(), batch=BATCH, callbacks=stops, out=out
        )
    if stops.step != made + 1:
        sys.exit(f"the first step was {stops.step}, not {made + 1}")
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps({"ms": 1e3 * (stops.at - start), "bytes": peak}))
