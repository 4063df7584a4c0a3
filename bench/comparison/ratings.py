"""Ten million ratings: a whole worker's time and memory, from its start to its exit after the first step."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import numpy.typing as npt

from comparison.dense import MIB
from comparison.lab import Command, Lab, run_together
from comparison.results import Comparison, Figure

ROWS = 10_000_000
STOPPED = 75


def _write(path: Path, columns: Sequence[tuple[bytes, int, npt.NDArray[np.int64]]]) -> Path:
    """Each column is a prefix, and numbers of so many digits."""
    parts = []
    for prefix, digits, numbers in columns:
        parts += [np.full(ROWS, letter, np.uint8) for letter in prefix]
        parts += [(numbers // 10**place % 10 + ord("0")).astype(np.uint8) for place in reversed(range(digits))]
    with path.open("wb") as file:
        file.write(b"user,item,rating,timestamp")
        np.stack(parts, axis=1).tofile(file)
    return path


def _measured(name: str, command: Command) -> dict[str, Figure]:
    start = time.perf_counter()
    peak = int(run_together([[sys.executable, "-m", "comparison.peak_memory", *command]])[0])
    return {name: Figure.exactly(time.perf_counter() - start, "s"), f"{name} memory": Figure.exactly(peak / MIB, "MiB")}


def _ours(runner: Lab, name: str, flags: Sequence[str]) -> dict[str, Figure]:
    with tempfile.TemporaryDirectory() as out:
        worker: Command = [runner.program("worker"), "--model=two-tower", "--device=cpu", "--stop-at=1", f"--out={out}"]
        return _measured(name, ["sh", "-c", f'"$@"; [ $? = {STOPPED} ]', "sh", *worker, *flags])


def load(runner: Lab) -> Iterator[Comparison]:
    generator = np.random.default_rng(0)

    def draw(low: int, high: int | None = None) -> npt.NDArray[np.int64]:
        return generator.integers(low, high, size=ROWS)

    rest = [(b",", 1, draw(1, 6)), (b",", 10, draw(10**9, 2 * 10**9))]
    with tempfile.TemporaryDirectory() as folder:
        users, items = np.sort(draw(10_000, 81_000)), draw(10_000, 20_000)
        numbers = _write(Path(folder, "numbers.csv"), [(b"\n", 5, users), (b",", 5, items), *rest])
        users, items = draw(2_000_000), draw(1_000_000)
        words = _write(Path(folder, "words.csv"), [(b"\nuser-", 7, users), (b",item-", 7, items), *rest])
        cases = {
            "10M ratings": [f"--data={numbers}"],
            "10M ratings, split by time": [f"--data={numbers}", "--split=user-time"],
            "10M ratings, 3M text ids": [f"--data={words}", "--dim=1"],  # Wider tables would outweigh the ratings.
        }
        peer = "import numpy, sys; numpy.loadtxt(sys.argv[1], int, delimiter=',', skiprows=1, usecols=(0, 1))"
        figures = runner.in_turn(
            *(partial(_ours, runner, name, flags) for name, flags in cases.items()),
            partial(_measured, "peer", [sys.executable, "-c", peer, numbers]),
        )
    yield Comparison("10M ratings", figures["10M ratings"], "numpy.loadtxt alone", figures["peer"])
    for name in cases:
        yield Comparison.without_peer(name, figures[name], 10)
        yield Comparison.without_peer(name, figures[f"{name} memory"], 1e9 / MIB)


def evaluation(runner: Lab) -> Iterator[Comparison]:
    """One epoch with the default settings, and the evaluation that follows it."""
    generator = np.random.default_rng(0)
    users, items = (generator.integers(10_000, 10_000 + count, size=ROWS) for count in (70_000, 50_000))
    rest = [(b",", 1, np.ones(ROWS, np.int64))] * 2
    with tempfile.TemporaryDirectory() as folder:
        data = _write(Path(folder, "ratings.csv"), [(b"\n", 5, users), (b",", 5, items), *rest])
        flags = ["--model=two-tower", "--device=cpu", "--epochs=1", f"--data={data}", f"--out={folder}/run"]
        run_together([[runner.program("worker"), *flags]])
        seconds = json.loads(Path(folder, "run/summary.json").read_text())["ranks"][0]["seconds"]
    evaluating = Figure.exactly(seconds.pop("evaluation"), "s")
    epoch = Figure.exactly(sum(seconds.values()), "s")
    yield Comparison("evaluating 10M ratings of 50,000 items", evaluating, "an epoch", epoch, within=0.2)
