"""The overhead of timing a job's phases and serving its status page."""

import contextlib
import http.client
import socket
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from comparison import workloads
from comparison.dense import RANKS
from comparison.lab import Command, Lab, RunFailed, mpirun, run_json, run_together
from comparison.results import Comparison, Figure
from comparison.step import CNN_BATCH, SAME_FOR_ALL, Trained

ROWS = 100_000
STEPS_A_SECOND = {"cifar-cnn": 25, "two-tower": 1000}  # Enough for several reports.


@contextlib.contextmanager
def _watched() -> Iterator[int]:
    """Yields a free port, at which the report and the metrics are asked for once a second."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    done = threading.Event()
    answers = []

    def watch() -> None:
        while not done.wait(1):
            for path in ("/status.json", "/metrics"):
                with (
                    contextlib.suppress(OSError),
                    contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as to,
                ):
                    to.request("GET", path)
                    answers.append(to.getresponse().read())

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield port
    finally:
        done.set()
        thread.join()
    if not answers:
        raise RunFailed("the status page never answered")


def _train(name: str, worker: Command, watched: bool) -> dict[str, Figure]:
    listening: contextlib.AbstractContextManager[object] = _watched() if watched else contextlib.nullcontext("off")
    with tempfile.TemporaryDirectory() as out, listening as listen:
        run_together([[*mpirun(RANKS), *worker, f"--out={out}", f"--status-listen={listen}"]])
        summary = Trained.in_folder(Path(out)).summary
    first = summary["ranks"][0]
    return {
        name: Figure.exactly(1e3 * first["wall_seconds"] / summary["steps"], "ms"),
        f"{name}, between steps": Figure.exactly(1e3 * first["seconds"]["other"] / summary["steps"], "ms"),
    }


def overhead(runner: Lab) -> Iterator[Comparison]:
    """All of the monitor's work falls between steps, with the writing of metrics, so that time bounds it from above.

    Within a step the only cost is reading the clock, which the program `phase_clock` times separately.
    """
    clock_ms = run_json([[runner.program("phase_clock")]])["step_ms"]
    with tempfile.TemporaryDirectory() as data:
        cnn, two_tower = workloads.cnn_flags(Path(data)), workloads.two_tower_flags(Path(data), ROWS)
        workers: dict[str, Command] = {
            "cifar-cnn": [runner.program("worker"), *cnn, f"--batch={RANKS * CNN_BATCH}"],
            "two-tower": [runner.program("two_tower_worker"), *two_tower, "--batch=1024"],
        }
        for model, flags in workers.items():
            worker = [*flags, "--device=cpu", *SAME_FOR_ALL, f"--steps={round(STEPS_A_SECOND[model] * runner.seconds)}"]
            figures = runner.in_turn(partial(_train, "watched", worker, True), partial(_train, "off", worker, False))
            cost = Figure.exactly(figures["watched, between steps"].median + clock_ms, "ms")
            yield Comparison(f"{model}, accounting and logs", cost, "the whole step", figures["watched"], 100)
            yield Comparison(f"{model} step, page watched", figures["watched"], "ours with it off", figures["off"])
