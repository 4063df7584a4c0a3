"""The same PyTorch programs on the back end "lockstep" and on Gloo."""

import math
from collections.abc import Iterator
from functools import partial

from comparison.dense import MIB, MPI, RANKS, ours_and_mpi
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

    ours = partial(run, BACKEND="lockstep", PYTHONPATH=runner.python_path)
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


def buckets(runner: Lab) -> Iterator[Comparison]:
    size = 16 * MIB

    def ours(memory: str) -> dict[str, Figure]:
        variables = {"BACKEND": "lockstep", "PYTHONPATH": runner.python_path}
        times = run_torch_peer("torch_dense", RANKS, str(runner.seconds), str(size), memory, **variables)
        return {memory: Figure.of_samples(times)}

    figures = runner.in_turn(partial(ours, "shared"), partial(ours, "own"), partial(ours_and_mpi, runner, size, "shm"))
    yield Comparison("back end, 16 MiB in our memory", figures["shared"], MPI, figures[MPI], times_better=3.5)
    yield Comparison("back end, 16 MiB in the caller's", figures["own"], MPI, figures[MPI], times_better=2.5)


def fsdp(runner: Lab) -> Iterator[Comparison]:
    return _compare(runner, "FSDP2, a small transformer", 1.3, "loss", "fsdp_transformer")


def dense_ddp(runner: Lab) -> Iterator[Comparison]:
    for name, shape in MODELS.items():
        yield from _compare(runner, f"DDP, {name}", 1, "loss", "ddp_perceptron", *shape)
