"""A standalone coordinator and its workers, each a process that can be killed, frozen or replaced."""

import contextlib
import json
import os
import re
import secrets
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from comparison.hosts import Host
from comparison.lab import Command, RunFailed

TIMEOUT_SECONDS = 120


class Cluster:
    """Without `hosts`, everything runs on loopback. Otherwise the coordinator runs on the first host."""

    def __init__(self, build: Path, folder: Path, size: int, min_workers: int = 0, hosts: Sequence[Host] = ()) -> None:
        self.out = folder / "out"
        self.workers: list[subprocess.Popen[bytes]] = []
        self._hosts = hosts
        self._logs: dict[int, Path] = {}
        self._folder = folder
        self.token = secrets.token_hex(16)
        self._started: list[subprocess.Popen[bytes]] = []
        self._serve: Command = [build / "bin/coordinator", f"--workers={size}"]
        if min_workers:
            self._serve = [*self._serve, f"--min-workers={min_workers}"]
        self.address = f"{hosts[0].address if hosts else '127.0.0.1'}:0"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._started:
            process.kill()
            process.wait()

    def start_coordinator(self) -> None:
        """A restarted coordinator reuses the first one's port."""
        self.coordinator = self._start([*self._serve, f"--listen={self.address}"], 0, {})
        pattern = r"listening on (\S+:\d+)"
        self.address = self.wait_until(lambda: re.search(pattern, self.log_of(self.coordinator)))[1]

    def start_worker(self, command: Command, host: int = 0, **variables: str) -> subprocess.Popen[bytes]:
        self.workers.append(
            self._start([*command, f"--coordinator={self.address}", f"--out={self.out}"], host, variables)
        )
        return self.workers[-1]

    def log_of(self, process: subprocess.Popen[bytes]) -> str:
        return self._logs[process.pid].read_text(errors="replace")

    def all_logs(self, lines_of_each: int | None = None) -> str:
        tail = slice(-lines_of_each if lines_of_each else None, None)
        return "\n".join(
            f"--- pid {process.pid}, status {process.poll()}\n" + "\n".join(self.log_of(process).splitlines()[tail])
            for process in self._started
        )

    def latest(self) -> dict[str, Any]:
        """The last step in metrics.jsonl."""
        with contextlib.suppress(FileNotFoundError), (self.out / "metrics.jsonl").open("rb") as metrics:
            metrics.seek(max(0, metrics.seek(0, os.SEEK_END) - 2048))
            for line in reversed(metrics.read().split(b"\n")[:-1]):
                if line.startswith(b"{") and b'"workers"' in line:
                    return dict(json.loads(line))
        return {"step": 0, "workers": 0}

    def wait_for_a_step_on(self, workers: int) -> None:
        """Returns once a group of that many workers has made a new step."""
        before = self.latest()["step"]
        self.wait_until(lambda: (now := self.latest())["step"] > before and now["workers"] == workers)

    def writer(self) -> subprocess.Popen[bytes]:
        """Rank 0, which holds the run folder's lock."""
        pid = int((self.out / ".lock").read_text().split()[1])
        return next(worker for worker in self.workers if worker.pid == pid)

    def wait_until(self, condition: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (result := condition()):
            if time.monotonic() > deadline:
                raise RunFailed(f"the job got no further than {self.latest()}:\n{self.all_logs(12)[-20_000:]}")
            time.sleep(0.005)
        return result

    def _start(self, command: Command, host: int, variables: dict[str, str]) -> subprocess.Popen[bytes]:
        log = self._folder / f"process-{len(self._started)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*(self._hosts[host].prefix if self._hosts else []), *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, "LOCKSTEP_TOKEN": self.token, **variables},
            )
        self._started.append(process)
        self._logs[process.pid] = log
        return process
