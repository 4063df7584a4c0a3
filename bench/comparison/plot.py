"""Draws each comparison as a bar."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from comparison.results import Comparison


def draw(results: Sequence[Comparison], machine: str, path: Path) -> None:
    figure = Figure(figsize=(10, 1.2 + 0.3 * len(results)), layout="constrained")
    axes = figure.add_subplot()
    rows = range(len(results))
    axes.barh(rows, [one.advantage - 1 for one in results], left=1, color="#3b7ea1")
    for row, one in enumerate(results):
        axes.text(1.04 * max(one.advantage, 1), row, f"{one.advantage:.2f}x", va="center", fontsize=8)
    axes.axvline(1, color="#666666", linewidth=0.8)
    axes.set_yticks(rows, [f"{one.case}: against {one.against}" for one in results], fontsize=8)
    axes.invert_yaxis()
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.use_sticky_edges = False
    axes.margins(x=0.12, y=0.01)
    axes.set_xlabel("The other's cost over Lockstep's: further right is better")
    axes.set_title(machine, fontsize=10)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "lockstep"}):
        figure.savefig(path, metadata={"Date": None})
