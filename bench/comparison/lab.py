"""Starts the programs that are measured."""

import contextlib
import json
import os
import platform
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from comparison.hosts import Host
from comparison.results import Figure

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 900
COORDINATOR_PORT = 7000  # Always free, since each host is a new network namespace.

Command = Sequence[str | Path]


class RunFailed(Exception):
    pass


class Unavailable(Exception):
    """This machine cannot run the group."""


@contextlib.contextmanager
def _started(command: Command, variables: Mapping[str, str]) -> Iterator[Callable[[], str | None]]:
    """Yields a function that gives the command's output once it has exited with 0, and None while it runs."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env={**os.environ, **variables}
            )
        except OSError as error:
            raise RunFailed(f"cannot start {command[0]}: {error.strerror}") from error

        def outcome() -> str | None:
            if process.poll() is None:
                return None
            output.seek(0)
            errors.seek(0)
            if process.returncode != 0:
                spelled = shlex.join(map(str, command))
                raise RunFailed(f"`{spelled}` ended with status {process.returncode}:\n{output.read()}{errors.read()}")
            return output.read()

        try:
            yield outcome
        finally:
            process.terminate()  # mpirun passes this on to its ranks, which it could not do with SIGKILL.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()
            process.wait()


def run_together(commands: Sequence[Command], variables: Mapping[str, str] | None = None) -> list[str]:
    """Runs the commands at once and returns what each printed. When one fails, the others are ended."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    with contextlib.ExitStack() as stack:
        outcomes = [stack.enter_context(_started(command, variables or {})) for command in commands]
        while time.monotonic() < deadline:
            finished = [output for outcome in outcomes if (output := outcome()) is not None]
            if len(finished) == len(commands):
                return finished
            time.sleep(0.05)
    raise RunFailed(f"`{shlex.join(map(str, commands[0]))}` did not end within {TIMEOUT_SECONDS} s")


def run_json(commands: Sequence[Command], variables: Mapping[str, str] | None = None) -> Any:
    """For commands of which one prints JSON, and the others nothing."""
    return json.loads("".join(run_together(commands, variables)))


def _physical_cores() -> int:
    """mpirun counts these as its slots, and not their hardware threads."""
    siblings = [
        Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") for cpu in os.sched_getaffinity(0)
    ]
    return len({path.read_text() if path.exists() else path for path in siblings})


def mpirun(ranks: int, *, over_tcp: bool = False) -> list[str]:
    medium = ["self,tcp", "--mca", "btl_tcp_if_include", "lo"] if over_tcp else ["self,vader"]
    oversubscribe = ["--oversubscribe"] if ranks > _physical_cores() else []
    transport = ["--mca", "pml", "ob1", "--mca", "btl", *medium]
    return ["mpirun", "--allow-run-as-root", *oversubscribe, *transport, "-np", str(ranks)]


def run_torch_peer(
    module: str, ranks: int | Sequence[Host], *arguments: str, python: str = sys.executable, **variables: str
) -> Any:
    """Runs a module of this package once for each rank. It joins with `torch_peer.join()`, and rank 0 prints JSON."""
    places, interface = ([[]] * ranks, "lo") if isinstance(ranks, int) else ([host.prefix for host in ranks], "eth0")
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-m", f"comparison.{module}", *arguments]
        variables |= {"WORLD_SIZE": str(len(places)), "STORE_FILE": f"{folder}/store", "GLOO_SOCKET_IFNAME": interface}
        return run_json([[*place, "env", f"RANK={rank}", *command] for rank, place in enumerate(places)], variables)


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    make = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{len(os.sched_getaffinity(0))} cores of {make}"


@dataclass(frozen=True)
class Lab:
    build: Path
    rounds: int
    seconds: float

    def program(self, name: str) -> Path:
        path = self.build / "bin" / name
        if not path.exists() and not (ROOT / "zoo").is_dir():
            raise Unavailable(f"{name} needs the built-in models in zoo/")
        return path

    @property
    def python_path(self) -> str:
        return f"{self.build / 'python'}:{ROOT / 'bench'}"

    def script(self, name: str, *arguments: object, workers: int = 1) -> Any:
        """Runs a script of this package that may call `fit`, and returns the JSON that it prints."""
        launcher: Command = [self.program("lockstep"), "run", "-n", str(workers)] if workers > 1 else [sys.executable]
        variables = {"PYTHONPATH": self.python_path, "LOCKSTEP_PYTHON": sys.executable, "HF_HUB_OFFLINE": "1"}
        return run_json([[*launcher, Path(__file__).with_name(name), *map(str, arguments)]], variables)

    def bench(self, *arguments: str) -> list[str | Path]:
        """The command of one rank of `lockstep bench`, on the CPU."""
        return [self.program("lockstep"), "bench", *arguments, "--device=cpu", f"--seconds={self.seconds}", "--json"]

    def run_on_hosts(self, hosts: Sequence[Host], command: Command, ranks_per_host: int = 1) -> str:
        """Runs a job whose workers take --coordinator, and returns what they printed."""
        address = f"{hosts[0].address}:{COORDINATOR_PORT}"
        workers = [[*host.prefix, *command, "--coordinator", address] for host in hosts for _ in range(ranks_per_host)]
        coordinator: Command = [self.program("coordinator"), "--listen", address, "--workers", str(len(workers))]
        outputs = run_together([[*hosts[0].prefix, *coordinator], *workers], {"LOCKSTEP_TOKEN": secrets.token_hex(16)})
        return "".join(outputs[1:])

    def in_turn(self, *contenders: Callable[[], Mapping[str, Figure]]) -> dict[str, Figure]:
        """Interleaves the contenders, so that a slow spell of the machine affects all alike. Merges their figures."""
        rounds = [{name: figure for run in contenders for name, figure in run().items()} for _ in range(self.rounds)]
        return {name: Figure.of_rounds([figures[name] for figures in rounds]) for name in rounds[0]}
