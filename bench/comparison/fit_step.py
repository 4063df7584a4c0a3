"""The step of `fit`: its own cost, and what an integer wire does to the result."""

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from comparison.dense import RANKS
from comparison.lab import Command, Lab, run_together
from comparison.results import Comparison, Figure
from comparison.step import scratch, steps_for


def overhead(runner: Lab) -> Iterator[Comparison]:
    steps = steps_for(runner, 120)

    def ours() -> dict[str, Figure]:
        with scratch() as out:
            return {"ours": Figure.of_samples(runner.script("small_tensors.py", "fit", steps, out, workers=RANKS))}

    def loops() -> dict[str, Figure]:
        command: Command = [sys.executable, Path(__file__).with_name("small_tensors.py"), "loop", str(steps)]
        outputs = run_together([command] * RANKS, {"PYTHONPATH": runner.python_path})
        return {"loops": Figure.of_samples([time for output in outputs for time in json.loads(output)])}

    figures = runner.in_turn(ours, loops)
    yield Comparison("a step of 290 small tensors", figures["ours"], "unconnected loops", figures["loops"], within=1.05)


def integer_wires(runner: Lab) -> Iterator[Comparison]:
    """On four workers. Each round has a seed of its own."""

    def train(kind: str, wire: str, seeds: Iterator[int]) -> dict[str, Figure]:
        with scratch() as out:
            flags = [f"--wire={wire}", f"--seed={next(seeds)}", f"--out={out}"]
            report = runner.script("wire_quality.py", kind, *flags, workers=4)
        result = (
            Figure.exactly(100 - 100 * report["accuracy"], "%") if kind == "cnn" else Figure.exactly(report["loss"], "")
        )
        return {wire: result, f"{wire} bytes": Figure.exactly(report["bytes"] / 1024, "KiB")}

    for kind, case in (("cnn", "Fashion-MNIST's error"), ("transformer", "a transformer's loss")):
        wires = ("fp32", "int16", "int8")
        figures = runner.in_turn(*(partial(train, kind, wire, iter(range(runner.rounds))) for wire in wires))
        for wire in wires[1:]:
            yield Comparison(f"{case}, {wire}", figures[wire], "ours as fp32", figures["fp32"])
            yield Comparison("its bytes a step", figures[f"{wire} bytes"], "ours as fp32", figures["fp32 bytes"])
