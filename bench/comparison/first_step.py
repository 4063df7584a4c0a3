"""How soon training starts on a data set of many files."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from comparison.dense import RANKS
from comparison.lab import ROOT, Lab, RunFailed, mpirun
from comparison.results import Comparison, Figure


def _seconds_to_first_step(runner: Lab, job_file: str, data: Path, cache: str) -> Figure:
    """From the launch until the first step has ended."""
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as log:
        flags = [f"--data={data}", f"--cache={cache}", f"--out={out}", "--steps=1", "--eval-share=0"]
        command = [*mpirun(RANKS), str(runner.program("worker")), str(ROOT / job_file), *flags]
        metrics = Path(out) / "metrics.jsonl"
        start = time.monotonic()
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as job:
            while job.poll() is None and not (metrics.exists() and metrics.stat().st_size > 0):
                time.sleep(0.01)
            seconds = time.monotonic() - start
        if job.returncode != 0:
            log.seek(0)
            raise RunFailed(log.read())
    return Figure.exactly(seconds, "s")


def new_and_indexed(runner: Lab, job_file: str, data: Path, what: str) -> Iterator[Comparison]:
    def twice() -> dict[str, Figure]:
        with tempfile.TemporaryDirectory() as cache:
            return {case: _seconds_to_first_step(runner, job_file, data, cache) for case in ("new", "indexed")}

    figures = runner.in_turn(twice)
    for case, limit in (("new", 10), ("indexed", 3)):
        yield Comparison.without_peer(f"first step, {what}, {case}", figures[case], limit)
