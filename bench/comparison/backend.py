"""The same PyTorch programs on the back end "lockstep" and on Gloo."""

import math
import os
from collections.abc import Iterator
from functools import partial

from comparison.dense import RANKS
from comparison.lab import Lab, RunFailed, run_torch_peer
from comparison.results import Comparison, Figure
from comparison.sparse import DIM, IDS, ROWS

# Width and depth of a perceptron, and each rank's batch.
MODELS = {"0.3 MiB": (128, 4, 32), "16 MiB": (1024, 4, 32), "16 MiB, batch 512": (1024, 4, 512)}


def _compare(
    runner: Lab, case: str, times_better: float, answer: str, module: str, *numbers: int
) -> Iterator[Comparison]:
    """`answer` is the key of the module's report on which the back ends must agree."""
    answers = []

    def run(name: str, **variables: str) -> dict[str, Figure]:
        report = run_torch_peer(module, RANKS, str(runner.seconds), *map(str, numbers), **variables)
        answers.append(report[answer])
        return {name: Figure.of_samples(report["times"])}

    ours = partial(run, BACKEND="lockstep", PYTHONPATH=f"{runner.build / 'python'}:{os.environ['PYTHONPATH']}")
    figures = runner.in_turn(
        partial(ours, "one host", LOCKSTEP_TRANSPORT="auto"),
        partial(ours, "TCP", LOCKSTEP_TRANSPORT="tcp"),
        partial(run, "Gloo", BACKEND="gloo"),
    )
    if not math.isclose(min(answers), max(answers), rel_tol=1e-5):
        raise RunFailed(f"{case}: the back ends disagree on {answer}: {answers}")
    yield Comparison(f"{case}, one host", figures["one host"], "Gloo", figures["Gloo"], times_better=times_better)
    yield Comparison(f"{case}, TCP", figures["TCP"], "Gloo", figures["Gloo"], times_better=1)


def sparse_all_reduce(runner: Lab) -> Iterator[Comparison]:
    return _compare(runner, "back end, sparse", 5, "union_rows", "gloo_sparse", ROWS, DIM, IDS)


def dense_ddp(runner: Lab) -> Iterator[Comparison]:
    for name, shape in MODELS.items():
        yield from _compare(runner, f"DDP, {name}", 1, "loss", "ddp_perceptron", *shape)
