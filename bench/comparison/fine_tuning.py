"""A LoRA step of `fit`, beside Accelerate's on DDP. It downloads distilgpt2."""

import math
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from comparison.dense import MIB, RANKS
from comparison.lab import Command, Lab, RunFailed, run_json
from comparison.results import Comparison, Figure

STEPS = 10


def lora(runner: Lab) -> Iterator[Comparison]:
    losses = []

    def run(name: str) -> dict[str, Figure]:
        variables = {"PYTHONPATH": str(runner.build / "python"), "LOCKSTEP_PYTHON": sys.executable}
        variables |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        script = Path(__file__).with_name("lora_step.py")
        with tempfile.TemporaryDirectory() as out:
            command: Command = [runner.program("lockstep"), "run", "-n", str(RANKS), script, name, str(STEPS), out]
            report = run_json([command], variables)
        losses.append(report["loss"])
        return {name: Figure.of_samples(report["times"]), f"{name} memory": Figure.exactly(report["peak"] / MIB, "MiB")}

    figures = runner.in_turn(partial(run, "fit"), partial(run, "accelerate"))
    if not math.isclose(min(losses), max(losses), rel_tol=1e-4):
        raise RunFailed(f"fit and Accelerate disagree on the loss: {losses}")
    yield Comparison("LoRA on distilgpt2", figures["fit"], "Accelerate", figures["accelerate"], times_better=1)
    yield Comparison("its peak memory", figures["fit memory"], "Accelerate", figures["accelerate memory"], within=1)
