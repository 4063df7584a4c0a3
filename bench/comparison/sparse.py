"""The sparse all-reduce, beside Gloo's, and its automatic choice beside each scheme."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from comparison.dense import MIB, RANKS
from comparison.hosts import bridged_hosts
from comparison.lab import Lab, RunFailed, mpirun, run_json, run_torch_peer
from comparison.results import Comparison, Figure

ROWS = 1_000_000
DIM = 64
IDS = 65_536
SCHEMES = ("all-gather", "hashed-owners", "dense")


def _flags(rows: int = ROWS) -> list[str]:
    return ["sparse", f"--rows={rows}", f"--dim={DIM}", f"--ids={IDS}"]


def _report(runner: Lab, transport: str, rows: int = ROWS) -> Any:
    return run_json([[*mpirun(RANKS), *runner.bench(*_flags(rows), f"--transport={transport}")]])


def one_host(runner: Lab) -> Iterator[Comparison]:
    union_rows: set[int] = set()

    def ours(transport: str) -> dict[str, Figure]:
        report = _report(runner, transport)
        union_rows.add(report["union_rows"])
        return {transport: Figure.of_report(report)}

    def gloo() -> dict[str, Figure]:
        report = run_torch_peer("gloo_sparse", RANKS, *map(str, (runner.seconds, ROWS, DIM, IDS)))
        union_rows.add(report["union_rows"])
        return {"Gloo": Figure.of_samples(report["times"])}

    figures = runner.in_turn(partial(ours, "shm"), partial(ours, "tcp"), gloo)
    if len(union_rows) != 1:
        raise RunFailed(f"the contenders did not draw the same ids: their sums have {sorted(union_rows)} rows")
    yield Comparison("sparse, one host", figures["shm"], "Gloo", figures["Gloo"], times_better=10)
    yield Comparison("sparse, TCP", figures["tcp"], "Gloo", figures["Gloo"], times_better=7)


def across_hosts(runner: Lab) -> Iterator[Comparison]:
    """Bytes do not vary, so one call of each scheme is enough."""
    sent = {}
    for scheme in ("auto", *SCHEMES):
        with bridged_hosts(8) as hosts:
            report = json.loads(runner.run_on_hosts(hosts, runner.bench(*_flags(), f"--scheme={scheme}", "--calls=1")))
        sent[scheme] = Figure.exactly(report["max_bytes_sent"] / MIB, "MiB")
    cheapest = min(SCHEMES, key=lambda scheme: sent[scheme].median)
    for scheme in SCHEMES:
        within = 1.1 if scheme == cheapest else None
        yield Comparison("sparse, 8 hosts, bytes a rank", sent["auto"], f"ours, {scheme}", sent[scheme], within=within)


def two_levels(runner: Lab) -> Iterator[Comparison]:
    def ours(scheme: str) -> dict[str, Figure]:
        with bridged_hosts(2, "1gbit") as hosts:
            command = runner.bench(*_flags(), f"--scheme={scheme}", "--calls=3")
            return {scheme: Figure.of_report(json.loads(runner.run_on_hosts(hosts, command, ranks_per_host=4)))}

    figures = runner.in_turn(partial(ours, "auto"), partial(ours, "hashed-owners"))
    yield Comparison(
        "sparse, 2 hosts of 4 at 1 Gbit/s", figures["auto"], "ours, in one level", figures["hashed-owners"]
    )


def growth(runner: Lab) -> Iterator[Comparison]:
    """The same number of lookups touch more rows of a larger table, and those rows are the work."""

    def measure(rows: int) -> dict[str, Figure]:
        report = _report(runner, "shm", rows)
        return {
            f"time {rows}": Figure.of_report(report),
            f"memory {rows}": Figure.exactly(report["max_resident_bytes"] / MIB, "MiB"),
            f"work {rows}": Figure.exactly(report["union_rows"], "rows"),
        }

    figures = runner.in_turn(partial(measure, ROWS), partial(measure, 10 * ROWS))
    more_work = round(figures[f"work {10 * ROWS}"].median / figures[f"work {ROWS}"].median, 2)
    for cost in ("time", "memory"):
        large, small = figures[f"{cost} {10 * ROWS}"], figures[f"{cost} {ROWS}"]
        yield Comparison(f"sparse, {cost} at 10M rows", large, "ours at 1M rows", small, within=more_work)
