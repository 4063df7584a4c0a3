"""Starts the real programs, and reads what they leave."""

import json
import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lockstep.accept.files import read_safetensors
from lockstep.accept.machine import Machine
from lockstep.accept.outcome import Wrong, require
from lockstep.accept.plain import Training

STOPPED = 75

# Each worker starts through a shell, which records its process id and can set per-rank variables.
_NOTE_PID = 'echo $$ >"$0.$LOCKSTEP_RANK.pid"; '
# NCCL refuses two ranks on one GPU unless it takes them for two hosts, which then talk over sockets.
_AS_TWO_HOSTS = 'export NCCL_HOSTID="lockstep-$LOCKSTEP_RANK" NCCL_IB_DISABLE=1 NCCL_SOCKET_IFNAME==lo; '


def program(name: str) -> str:
    folders = [os.environ.get("LOCKSTEP_PROGRAMS"), *os.get_exec_path()]
    found = shutil.which(name, path=os.pathsep.join(filter(None, folders)))
    if found is None:
        raise Wrong(f"the program {name} is not on the path, nor in the folder LOCKSTEP_PROGRAMS")
    return os.path.abspath(found)


def script(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "lockstep.accept.script", *map(str, arguments)]


def worker(settings: Mapping[str, object]) -> list[str]:
    # An empty job file, or the worker would read any lockstep.toml in the working folder.
    words = [program("worker"), os.devnull]
    for key, value in settings.items():
        flag = key.replace("_", "-")
        words.append(f"--{flag}" if value is True else f"--no-{flag}" if value is False else f"--{flag}={value}")
    return words


@dataclass(frozen=True)
class Run:
    """A run's folder."""

    out: Path

    @property
    def summary(self) -> Any:
        return json.loads((self.out / "summary.json").read_text())

    @property
    def steps(self) -> list[Any]:
        metrics = self.out / "metrics.jsonl"
        whole_lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
        return [line for line in map(json.loads, whole_lines) if "eval" not in line]

    @property
    def model(self) -> Path:
        return self.out / "model.safetensors"

    @property
    def log(self) -> Path:
        return self.out.with_name(f"{self.out.name}.log")

    def training(self) -> Training:
        losses = [math.nan if step["loss"] is None else step["loss"] for step in self.steps]
        seconds = [step["step_ms"] / 1000 for step in self.steps]
        return Training(read_safetensors(self.model), losses, seconds, self.summary["eval"]["loss"])


class Job:
    """`lockstep run`, which stays in the case's process group and so ends with the case."""

    def __init__(self, machine: Machine, workers: int, command: Sequence[str], run: Run) -> None:
        self.run = run
        prelude = _NOTE_PID + (_AS_TWO_HOSTS if len(machine.cards) == 1 else "")
        launcher = [program("lockstep"), "run", "-n", str(workers), "--max-restarts=0", "--program=/bin/sh", "--"]
        print(f"With {workers} workers:", *command, flush=True)
        with run.log.open("w") as log:
            shell = ["-c", prelude + 'exec "$@"', str(run.out)]
            self.process = subprocess.Popen([*launcher, *shell, *command], stdout=log, stderr=log)

    def pid(self, rank: int) -> int:
        return int(Path(f"{self.run.out}.{rank}.pid").read_text())

    def wait_until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            if self.process.poll() is not None:
                raise Wrong(f"the job ended early, with status {self.process.returncode}: {self._error_line()}")
            time.sleep(0.02)

    def end(self, status: int = 0) -> Run:
        require(
            self.process.wait() == status, f"the job ended with status {self.process.returncode}: {self._error_line()}"
        )
        return self.run

    def _error_line(self) -> str:
        lines = self.run.log.read_text(errors="replace").strip().splitlines() or ["it said nothing"]
        return next((line for line in lines if "error:" in line.lower()), lines[-1])
