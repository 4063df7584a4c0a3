"""Feeds a model that costs next to nothing: python input_loop.py WHO KIND FOLDER STEPS LOADERS. It prints JSON."""

import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

BATCHES = {"tar": 256, "parquet": 256, "pictures": 64, "tokens": 256}
WINDOW = 8192


def from_tar(record: dict[str, Any]) -> dict[str, Any]:
    return {"values": torch.frombuffer(bytearray(record["rgb"]), dtype=torch.uint8), "label": int(record["cls"])}


def from_lists(rows: list[dict[str, Any]]) -> dict[str, Tensor]:
    """For Hugging Face's streams, this is faster than their own `with_format("torch")`."""
    return {key: torch.tensor([row[key] for row in rows]) for key in rows[0]}


class InMemory(torch.utils.data.Dataset[Any]):
    """Samples that need no decoding, so that only their way to the step is timed."""

    def __init__(self, kind: str) -> None:
        torch.manual_seed(0)
        self.kind = kind
        self.values = torch.rand(256, 3, 224, 224) if kind == "pictures" else torch.randint(50_000, (256, 512))

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> dict[str, Any]:
        values = self.values[index % len(self.values)]
        return {"values": values, "label": index % 10} | ({"mask": values > 9} if self.kind == "tokens" else {})


def loss(model: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    """It reads each page of the batch, as a copy to a card would."""
    values = batch["values"].flatten(1)
    read = values[:, :: 4096 // values.element_size()].float().mean(1, keepdim=True)
    result: Tensor = (model(read.tanh())[:, 0] - batch["label"]).square().mean()
    return result


def peak_bytes(process: int | str) -> int:
    """Of a process and all that it has started. Shared pages count each time."""
    peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    children = " ".join(path.read_text() for path in Path(f"/proc/{process}/task").glob("*/children"))
    return 1024 * sum(map(int, peak)) + sum(map(peak_bytes, children.split()))


class Meter:
    """Leaves out the first fifth of the steps."""

    def __init__(self, steps: int) -> None:
        self._steps, self._ends = steps, [time.perf_counter()]
        self.report: dict[str, float] = {}

    def step(self) -> None:
        self._ends.append(time.perf_counter())
        if len(self._ends) > self._steps:
            timed = self._ends[self._steps // 5 :]
            self.report = {"ms": 1e3 * (timed[-1] - timed[0]) / (len(timed) - 1), "bytes": peak_bytes(os.getpid())}


def with_lockstep(kind: str, folder: Path, steps: int, loaders: int, meter: Meter) -> None:
    import lockstep

    class Ticks(lockstep.Callback):
        def on_step(self, step: lockstep.Step) -> None:
            meter.step()

    settings: dict[str, Any] = dict(batch=BATCHES[kind], steps=steps, loader_threads=loaders, threads=1, device="cpu")
    data: Any = InMemory(kind)
    if kind in ("tar", "parquet"):
        transform = from_tar if kind == "tar" else None
        data = lockstep.Shards(folder / kind, transform, index=folder / "index", cache=folder / f"cache-{os.getpid()}")
        settings["shuffle_window"] = WINDOW
    lockstep.fit(nn.Linear(1, 1), data, loss, callbacks=Ticks(), out=folder / f"run-{os.getpid()}", **settings)


def with_data_loader(kind: str, folder: Path, steps: int, loaders: int, meter: Meter) -> None:
    files, options = sorted(map(str, (folder / kind).glob("*"))), dict[str, Any]()
    data: Any
    if kind == "tar":
        import webdataset

        data = webdataset.WebDataset(files, shardshuffle=len(files)).shuffle(WINDOW // loaders).map(from_tar)
    elif kind == "parquet":
        import datasets

        datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0  # Otherwise it pauses for 5 s whenever a file ends.
        stream = datasets.load_dataset("parquet", data_files=files, streaming=True, cache_dir=str(folder / "hub"))
        data, options = stream["train"].shuffle(seed=0, buffer_size=WINDOW // loaders), {"collate_fn": from_lists}
    else:
        data, options = InMemory(kind), {"shuffle": True}
    model = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for batch in DataLoader(data, BATCHES[kind], num_workers=loaders, **options):
        optimizer.zero_grad()
        torch.autograd.backward(loss(model, batch))
        optimizer.step()
        meter.step()
        if meter.report:
            break


if __name__ == "__main__":
    who, kind, folder, steps, loaders = sys.argv[1:]
    torch.set_num_threads(1)
    meter = Meter(int(steps))
    (with_lockstep if who == "ours" else with_data_loader)(kind, Path(folder), int(steps), int(loaders), meter)
    print(json.dumps(meter.report))
