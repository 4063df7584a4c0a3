"""Sharded state: a step beside TorchRec's, state larger than any worker, and recovery from a kill."""

import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from comparison import workloads
from comparison.cluster import Cluster
from comparison.dense import MIB, RANKS
from comparison.hosts import bridged_hosts
from comparison.lab import Command, Lab, RunFailed, Unavailable, run_together, run_torch_peer
from comparison.results import Comparison, Figure
from comparison.step import ROWS, Trained, require_same_loss, scratch, steps_for, train, two_tower_command

BATCH = 2048
WORKERS = 8
LARGE_ROWS = 6 << 20  # Of 1 KiB each.


def _with_every_row(runner: Lab, folder: Path, steps: int) -> list[str | Path]:
    """Rows take memory only from their first update, which would flatter Lockstep. --init gives it all of them."""
    rows = np.random.default_rng(0).random((2, ROWS, workloads.DIM), np.float32) / 10 - 0.05
    save_file({"users.weight": rows[0], "items.weight": rows[1]}, init := folder / "init.safetensors")
    return [*two_tower_command(runner, folder, ROWS, BATCH, steps), f"--init={init}", "--shard=tables"]


def beside_torchrec(runner: Lab) -> Iterator[Comparison]:
    python = os.environ.get("LOCKSTEP_TORCHREC_PYTHON")
    if not python:
        raise Unavailable("set LOCKSTEP_TORCHREC_PYTHON to a Python with TorchRec")
    steps = steps_for(runner, 30)

    def torchrec() -> dict[str, Figure]:
        report = run_torch_peer("torchrec_step", RANKS, str(BATCH), str(steps), str(ROWS), python=python)
        return Trained(report["times"], report["losses"], report["max_resident_bytes"]).figures("TorchRec")

    with scratch() as folder:
        worker = _with_every_row(runner, folder, steps)
        figures = runner.in_turn(
            lambda: train([*worker, "--copies=1"]).figures("ours"),
            lambda: train([*worker, "--copies=2"]).figures("mirrored"),
            torchrec,
        )
    require_same_loss(figures, "TorchRec", "mirrored")
    yield Comparison("two-tower step, one copy", figures["ours"], "TorchRec", figures["TorchRec"], times_better=2)
    yield Comparison("its peak memory", figures["ours memory"], "TorchRec", figures["TorchRec memory"], within=1)
    yield Comparison("with two copies", figures["mirrored"], "TorchRec", figures["TorchRec"], times_better=1.5)
    yield Comparison("its peak memory then", figures["mirrored memory"], "TorchRec", figures["TorchRec memory"])


def _fit(runner: Lab, *arguments: object) -> Trained:
    script = Path(__file__).with_name("sharded_fit.py")
    with scratch() as out:
        launcher: Command = [sys.executable, "-m", "comparison.peak_memory", runner.program("lockstep"), "run"]
        flags = [*map(str, arguments), "--device=cpu", "--threads=1", "--no-balance", f"--out={out}"]
        variables = {"PYTHONPATH": runner.python_path, "LOCKSTEP_PYTHON": sys.executable}
        return Trained.in_folder(
            out, int(run_together([[*launcher, "-n", str(WORKERS), script, *flags]], variables)[0])
        )


def large_table(runner: Lab) -> Iterator[Comparison]:
    """The first epoch creates every row, and later steps are timed. It needs 18 GiB of memory and 10 GiB of disk."""
    batch, timed = 64, steps_for(runner, 60)

    def ours(name: str, rows: int) -> dict[str, Figure]:
        epoch = -(-rows // 256 // batch)
        flags = [f"--batch={batch}", f"--steps={epoch + timed}", "--optimizer=adagrad", "--memory-limit=2GiB"]
        trained = _fit(runner, "table", rows, *flags)
        held = [rank["held"] for rank in trained.summary["ranks"]]
        if sum(each["rows"] for each in held) != 2 * (rows // 256 * 256):
            raise RunFailed(f"the workers hold {held}, and not two copies of {rows} rows")
        most = Figure.exactly(max(each["bytes"] for each in held) / MIB, "MiB")
        return trained.figures(name, epoch) | {f"{name} held": most}

    figures = runner.in_turn(partial(ours, "all", LARGE_ROWS), partial(ours, "tenth", LARGE_ROWS // 10))
    share = Figure.exactly(LARGE_ROWS / 1024 * 2 / WORKERS, "MiB")
    yield Comparison("6 GiB on 8 workers: a step", figures["all"], "a tenth of the rows", figures["tenth"], within=1.2)
    yield Comparison("the most that one holds", figures["all held"], "an even share", share, within=1.15)
    yield Comparison("its process's peak memory", figures["all memory"], "a tenth of the rows", figures["tenth memory"])


def optimizer(runner: Lab) -> Iterator[Comparison]:
    layers = 128

    def ours(shard: str) -> dict[str, Figure]:
        trained = _fit(runner, "dense", layers, "--batch=16", "--steps=15", f"--shard={shard}")
        peak = max(rank["peak_memory_bytes"] for rank in trained.summary["ranks"])
        return trained.figures(shard) | {f"{shard} bytes": Figure.exactly(peak / (layers * 512**2), "B")}

    figures = runner.in_turn(partial(ours, "optimizer"), partial(ours, "none"))
    yield Comparison("AdamW on 8 workers, a parameter", figures["optimizer bytes"], "unsharded", figures["none bytes"])
    yield Comparison("its step", figures["optimizer"], "unsharded", figures["none"])


def across_hosts(runner: Lab) -> Iterator[Comparison]:
    def ours(name: str, *flags: str) -> dict[str, Figure]:
        with scratch() as folder, bridged_hosts(RANKS, "1gbit") as hosts:
            worker = two_tower_command(runner, folder, ROWS, BATCH, steps_for(runner, 15))
            runner.run_on_hosts(hosts, [*worker, *flags, f"--out={folder / 'out'}"])
            return Trained.in_folder(folder / "out").figures(name)

    figures = runner.in_turn(partial(ours, "ours", "--shard=tables", "--copies=1"), partial(ours, "whole"))
    yield Comparison("one copy, 2 hosts at 1 Gbit/s", figures["ours"], "unsharded", figures["whole"])


def recovery(runner: Lab) -> Iterator[Comparison]:
    """Four workers hold 1 GiB of rows and state twice. One is killed, and replaced once every copy is restored."""
    workers, restored = 4, "every shard has its owners again"
    to_a_step, to_both_copies = [], []
    with scratch() as folder, Cluster(runner.build, folder, workers, workers - 1) as cluster:
        worker = _with_every_row(runner, folder, 10**9)
        cluster.start_coordinator()
        living = [cluster.start_worker(worker) for _ in range(workers)]
        cluster.wait_for_a_step_on(workers)
        for turn in range(2 * runner.rounds):
            victim = cluster.writer() if turn % 2 == 0 else living[-1]
            start = time.perf_counter()
            victim.kill()
            cluster.wait_for_a_step_on(workers - 1)
            to_a_step.append(1e3 * (time.perf_counter() - start))
            cluster.wait_until(lambda: cluster.all_logs().count(restored) == 2 * turn + 1)  # noqa: B023
            to_both_copies.append(1e3 * (time.perf_counter() - start))
            living = [*(each for each in living if each is not victim), cluster.start_worker(worker)]
            cluster.wait_until(lambda: cluster.all_logs().count(restored) == 2 * turn + 2)  # noqa: B023
        if "returns to its last checkpoint" in cluster.all_logs():
            raise RunFailed(f"a step was lost:\n{cluster.all_logs(12)}")
    yield Comparison.without_peer("the next step after a kill", Figure.of_samples(to_a_step), 1000)
    yield Comparison.without_peer("until both copies are back", Figure.of_samples(to_both_copies), 10_000)
