"""How fast training recovers from a lost worker, whether losses leak memory, and how a coordinator scales."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from comparison import workloads
from comparison.cluster import Cluster
from comparison.hosts import bridged_hosts
from comparison.lab import Command, Lab, RunFailed, run_together
from comparison.results import Comparison, Figure

WORKERS = 4
TIMEOUT_SECONDS = 3
RECOVERY_LIMIT_MS = 2000
CROWD = 1024
ENDLESS_JOB = ["--device=cpu", "--threads=1", "--batch=16", "--steps=1e9", "--eval-share=0"]


def recovery(runner: Lab) -> Iterator[Comparison]:
    """From the fault until a step of the three that are left is in metrics.jsonl. Every other victim is rank 0."""
    with (
        tempfile.TemporaryDirectory() as name,
        bridged_hosts(WORKERS + 1) as hosts,
        Cluster(runner.build, Path(name), WORKERS, WORKERS - 1, hosts) as cluster,
    ):
        flags = [*workloads.cnn_flags(Path(name)), *ENDLESS_JOB, f"--timeout={TIMEOUT_SECONDS}"]
        worker: Command = [runner.program("worker"), *flags]
        cluster.start_coordinator()
        host_of = {cluster.start_worker(worker, host): host for host in range(1, WORKERS + 1)}

        def time_to_recover(fault: str, of_rank_zero: bool) -> float:
            cluster.wait_for_a_step_on(WORKERS)
            victim: subprocess.Popen[bytes] = cluster.writer() if of_rank_zero else list(host_of)[-1]
            host = host_of.pop(victim)
            start = time.perf_counter()
            if fault == "a partition":
                hosts[host].configure("ip", "link set eth0 down")
            else:
                victim.send_signal(signal.Signals[fault])
            cluster.wait_for_a_step_on(WORKERS - 1)
            elapsed = time.perf_counter() - start
            victim.kill()
            hosts[host].configure("ip", "link set eth0 up")
            host_of[cluster.start_worker(worker, host)] = host
            return 1e3 * elapsed

        for fault in ("SIGKILL", "SIGSTOP", "a partition"):
            ours = Figure.of_samples([time_to_recover(fault, turn % 2 == 0) for turn in range(2 * runner.rounds)])
            limit = RECOVERY_LIMIT_MS + (0 if fault == "SIGKILL" else 1000 * TIMEOUT_SECONDS)
            yield Comparison.without_peer(f"moving again after {fault}", ours, limit)


def memory(runner: Lab) -> Iterator[Comparison]:
    """Two workers train on while a third joins and is killed, ten times a round, with at least 400 steps each time."""
    with tempfile.TemporaryDirectory() as name, Cluster(runner.build, Path(name), 3, 2) as cluster:
        flags = [*workloads.two_tower_flags(Path(name), 1 << 15), *ENDLESS_JOB]
        worker: Command = [runner.program("two_tower_worker"), *flags]
        cluster.start_coordinator()
        survivors = {"the coordinator": cluster.coordinator} | {
            f"worker {at}": cluster.start_worker(worker) for at in "AB"
        }

        def resident_after_a_loss() -> dict[str, Figure]:
            joiner = cluster.start_worker(worker)
            cluster.wait_for_a_step_on(3)
            joiner.kill()
            cluster.wait_for_a_step_on(2)
            last_step = cluster.latest()["step"] + 400
            cluster.wait_until(lambda: cluster.latest()["step"] >= last_step)
            return {who: _resident(process.pid) for who, process in survivors.items()}

        early, *_, late = [resident_after_a_loss() for _ in range(10 * runner.rounds)][1:]
    for who in survivors:
        yield Comparison(f"{who} after {10 * runner.rounds} losses", late[who], "after 2", early[who], within=1.1)


def _resident(pid: int) -> Figure:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return Figure.exactly(pages * os.sysconf("SC_PAGE_SIZE") / 2**20, "MiB")


def crowd(runner: Lab) -> Iterator[Comparison]:
    """The workers stay for ten times --seconds."""
    with tempfile.TemporaryDirectory() as name, Cluster(runner.build, Path(name), CROWD) as cluster:
        cluster.start_coordinator()
        command: Command = [runner.program("crowd"), cluster.address, str(CROWD), str(10 * runner.seconds)]
        report = json.loads(run_together([command], {"LOCKSTEP_TOKEN": cluster.token})[0])
        if report["lost"] or cluster.coordinator.wait() != 0:
            raise RunFailed(f"{report['lost']} workers were given up:\n{cluster.all_logs(5)}")
    formed = Figure.exactly(report["formed_ms"], "ms")
    yield Comparison.without_peer(f"{CROWD} workers form a group", formed, 5000)
