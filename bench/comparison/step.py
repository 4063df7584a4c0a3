"""Whole training steps: beside DDP, beside workers that do not communicate, and with each guarantee on and off."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from comparison import workloads
from comparison.dense import MIB, RANKS
from comparison.hosts import bridged_hosts
from comparison.lab import Command, Lab, RunFailed, Unavailable, mpirun, run_together, run_torch_peer
from comparison.results import Comparison, Figure

CNN_BATCH = 128  # For each worker.
CNN_PARAMETERS = 1_756_426
ROWS = 1_000_000
WARM_UP_STEPS = 5
SAME_FOR_ALL = ["--threads=1", "--eval-share=0", "--schedule=constant", "--warmup=0"]
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_TOP_PAD_": str(16 * MIB)}


@dataclass(frozen=True)
class Trained:
    times: Sequence[float]
    losses: Sequence[float]
    peak_bytes: int = 0
    summary: Any = None

    @classmethod
    def in_folder(cls, out: Path, peak_bytes: int = 0) -> "Trained":
        steps = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
        summary = json.loads((out / "summary.json").read_text())
        return cls([step["step_ms"] for step in steps], [step["loss"] for step in steps], peak_bytes, summary)

    def figures(self, name: str, warm_up: int = WARM_UP_STEPS) -> dict[str, Figure]:
        return {
            name: Figure.of_samples(self.times[warm_up:]),
            f"{name} memory": Figure.exactly(self.peak_bytes / MIB, "MiB"),
            f"{name} loss": Figure.exactly(statistics.mean(self.losses[-5:]), ""),
        }


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def steps_for(runner: Lab, per_second: int) -> int:
    return WARM_UP_STEPS + max(10, round(per_second * runner.seconds))


def train(worker: Command, ranks: int = RANKS) -> Trained:
    with scratch() as out:
        command = [sys.executable, "-m", "comparison.peak_memory", *mpirun(ranks), *worker, f"--out={out}"]
        return Trained.in_folder(out, int(run_together([command])[0]))


def _ddp(model: str, *flags: str, tuned: bool = False, ranks: int = RANKS, backend: str = "gloo") -> Trained:
    variables = KEEP_FREED_MEMORY if tuned else {}
    report = run_torch_peer("ddp_step", ranks, model, *flags, *["--tuned"] * tuned, BACKEND=backend, **variables)
    return Trained(report["times"], report["losses"], report["max_resident_bytes"])


def require_same_loss(figures: dict[str, Figure], *peers: str) -> None:
    """Each side draws its own weights and order of samples, so the losses are close but not equal."""
    ours = figures["ours loss"].median
    for peer in peers:
        if abs(figures[f"{peer} loss"].median - ours) > 0.02 * ours:
            raise RunFailed(f"{peer} ends with the loss {figures[f'{peer} loss'].median}, and Lockstep with {ours}")


def _cnn(runner: Lab, data: Path, workers: int = RANKS, device: str = "cpu") -> list[str | Path]:
    length = [f"--batch={workers * CNN_BATCH}", f"--steps={steps_for(runner, 15)}"]
    return [runner.program("worker"), f"--device={device}", *SAME_FOR_ALL, *workloads.cnn_flags(data), *length]


def two_tower_command(runner: Lab, data: Path, rows: int, batch: int, steps: int) -> list[str | Path]:
    flags = [*SAME_FOR_ALL, *workloads.two_tower_flags(data, rows), f"--batch={batch}", f"--steps={steps}"]
    return [runner.program("two_tower_worker"), "--device=cpu", *flags]


def _unconnected(runner: Lab, data: Path) -> dict[str, Figure]:
    """Two single-worker jobs, side by side. Their joint throughput is that of the harmonic mean of their times."""
    with scratch() as out:
        cores = sorted(os.sched_getaffinity(0))
        pinned = [["taskset", "-c", str(cores[job % len(cores)])] for job in range(RANKS)]
        run_together([[*pinned[job], *_cnn(runner, data, 1), f"--out={out / str(job)}"] for job in range(RANKS)])
        each = [Trained.in_folder(out / str(job)).times[WARM_UP_STEPS:] for job in range(RANKS)]
    return {"unconnected": Figure.of_samples([statistics.harmonic_mean(step) for step in zip(*each, strict=True)])}


def cnn(runner: Lab) -> Iterator[Comparison]:
    with scratch() as data:
        worker = _cnn(runner, data)
        length = [str(flag) for flag in worker[-2:]]
        figures = runner.in_turn(
            lambda: train(worker).figures("ours"),
            partial(_unconnected, runner, data),
            lambda: train([*worker, "--exact"]).figures("exact"),
            lambda: _ddp("cifar-cnn", *length).figures("DDP"),
            lambda: _ddp("cifar-cnn", *length, tuned=True).figures("tuned DDP"),
        )
    require_same_loss(figures, "DDP", "tuned DDP", "exact")
    case, ours = f"cifar-cnn step, {CNN_BATCH} a worker", figures["ours"]
    yield Comparison(case, ours, "DDP", figures["DDP"], times_better=1.25)
    yield Comparison(case, ours, "tuned DDP", figures["tuned DDP"], times_better=1)
    yield Comparison(case, ours, "unconnected workers", figures["unconnected"], times_better=0.92)
    yield Comparison("cifar-cnn step, --exact", figures["exact"], "ours without", ours, within=1.25)
    yield Comparison("cifar-cnn, peak memory", figures["ours memory"], "DDP", figures["DDP memory"], within=1)


def two_tower(runner: Lab) -> Iterator[Comparison]:
    steps = steps_for(runner, 30)

    def ours(name: str, rows: int, batch: int) -> dict[str, Figure]:
        with scratch() as data:
            return train(two_tower_command(runner, data, rows, batch, steps)).figures(name)

    def ddp(batch: int) -> dict[str, Figure]:
        return _ddp("two-tower", f"--batch={batch}", f"--steps={steps}", f"--rows={ROWS}").figures("DDP")

    for batch in (4096, 2048):
        smaller = [partial(ours, "small", ROWS // 10, batch)] if batch == 2048 else []
        figures = runner.in_turn(partial(ours, "ours", ROWS, batch), partial(ddp, batch), *smaller)
        require_same_loss(figures, "DDP")
        yield Comparison(f"two-tower step, batch {batch}", figures["ours"], "DDP", figures["DDP"], times_better=3.5)
    yield Comparison("two-tower, peak memory", figures["ours memory"], "DDP", figures["DDP memory"], within=1)
    yield Comparison("two-tower step, 1M rows", figures["ours"], "ours at 100k rows", figures["small"])
    memory = (figures["ours memory"], "ours at 100k rows", figures["small memory"])
    yield Comparison("two-tower, memory at 1M rows", *memory, within=10)


def overlap(runner: Lab) -> Iterator[Comparison]:
    """What a slow link adds to a step, against what the gradient's all-reduce takes on that link by itself."""

    def across_hosts() -> dict[str, Figure]:
        with scratch() as folder, bridged_hosts(RANKS, "1gbit") as hosts:
            runner.run_on_hosts(hosts, [*_cnn(runner, folder), f"--out={folder / 'out'}"])
            return Trained.in_folder(folder / "out").figures("shaped")

    def all_reduce() -> dict[str, Figure]:
        with bridged_hosts(RANKS, "1gbit") as hosts:
            report = json.loads(runner.run_on_hosts(hosts, runner.bench("dense", f"--bytes={4 * CNN_PARAMETERS}")))
        return {"all-reduce": Figure.of_report(report)}

    with scratch() as data:
        figures = runner.in_turn(across_hosts, lambda: train(_cnn(runner, data)).figures("one host"), all_reduce)
    case = "cifar-cnn, 2 hosts at 1 Gbit/s"
    yield Comparison(case, figures["shaped"], "ours on one host", figures["one host"])
    added = Figure.exactly(max(0.1, figures["shaped"].median - figures["one host"].median), "ms")
    yield Comparison("the time that the link adds", added, "its all-reduce alone", figures["all-reduce"], within=0.3)


def balance(runner: Lab) -> Iterator[Comparison]:
    """A busy loop on one worker's core halves that worker's speed."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < RANKS:
        raise Unavailable("it needs two cores")
    settling = 60  # The steps that it takes to notice the gap and rebalance.
    pin = f'core={cores[0]}; [ "$OMPI_COMM_WORLD_RANK" = 0 ] || core={cores[1]}; exec taskset -c $core "$@"'
    busy = ["taskset", "-c", str(cores[1]), "sh", "-c", "while :; do :; done"]
    with scratch() as data, subprocess.Popen(busy) as loop:
        try:
            worker: Command = ["sh", "-c", pin, "sh", *_cnn(runner, data)[:-1]]
            figures = runner.in_turn(
                lambda: train([*worker, f"--steps={settling + steps_for(runner, 10)}"]).figures("by speed", settling),
                lambda: train([*worker, f"--steps={steps_for(runner, 10)}", "--no-balance"]).figures("even"),
            )
        finally:
            loop.kill()
    case = "cifar-cnn, one worker at half speed"
    yield Comparison(case, figures["by speed"], "an even split", figures["even"], times_better=1.3)


def saving(runner: Lab) -> Iterator[Comparison]:
    rows, saves, apart = 490_000, 2, 300  # The two tables and their Adagrad sums make 502 MB.

    def ours() -> dict[str, Figure]:
        with scratch() as data:
            worker = two_tower_command(runner, data, rows, 1024, saves * apart + 1)
            summary = train([*worker, f"--checkpoint-every={apart}"], ranks=1).summary
        return {"ours": Figure.exactly(1e3 * summary["ranks"][0]["seconds"]["saving"] / saves, "ms")}

    def copy() -> dict[str, Figure]:
        source, target = np.ones((2, 4 * rows * workloads.DIM), np.float32)
        times = []
        for _ in range(5):
            start = time.perf_counter()
            np.copyto(target, source)
            times.append(1e3 * (time.perf_counter() - start))
        return {"copy": Figure.of_samples(times)}

    figures = runner.in_turn(ours, copy)
    yield Comparison("the pause for a 500 MB checkpoint", figures["ours"], "one copy", figures["copy"], within=1.2)


def on_gpus(runner: Lab) -> Iterator[Comparison]:
    """DDP on NCCL refuses sparse gradients, so there is no peer for two-tower."""
    cards = int(run_together([[sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]])[0])
    if cards == 0:
        raise Unavailable("there is no GPU")
    with scratch() as data:
        *worker, batch, _ = _cnn(runner, data, cards, "cuda")
        length = [str(batch), f"--steps={steps_for(runner, 200)}"]
        # PyTorch's convolutions use TF32 by default.
        worker += [*length, "--tf32"]
        figures = runner.in_turn(
            lambda: train(worker, cards).figures("ours"),
            lambda: train([*worker, "--cuda-graphs", "--cudnn-autotune"], cards).figures("graphs"),
            lambda: _ddp("cifar-cnn", *length, ranks=cards, backend="nccl").figures("DDP"),
        )
    require_same_loss(figures, "DDP", "graphs")
    yield Comparison(f"cifar-cnn step, {cards} GPUs", figures["ours"], "DDP on NCCL", figures["DDP"])
    yield Comparison("the same with CUDA graphs", figures["graphs"], "DDP on NCCL", figures["DDP"])
