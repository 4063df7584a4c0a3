"""The table, which is printed a row at a time, and its JSON."""

import dataclasses
import json
import platform
from collections import Counter
from pathlib import Path
from typing import Any

import torch

import lockstep
from lockstep.accept.machine import Machine
from lockstep.accept.outcome import Outcome

ROW = "{:<17}{:<9}{:>10}{:>11}{:>9}  {}"
LONGEST_DETAIL = 300


class Report:
    def __init__(self, path: Path, machine: Machine, size: str) -> None:
        self.path = path
        self.cases: list[dict[str, Any]] = []
        self.about = {"lockstep": lockstep.__version__, "torch": torch.__version__, "host": platform.node()}
        self.machine = {"device": machine.device, "workers": machine.workers, "threads": machine.threads, "size": size}
        self.machine |= dataclasses.asdict(machine)
        self._write()
        print(f"Lockstep {lockstep.__version__} with torch {torch.__version__}: {machine}; {size} models")
        if machine.cards:
            print("Samples a second are those of one worker and of the PyTorch loop, each alone on the first card.")
        print("\n" + ROW.format("case", "result", "samples/s", "PyTorch's", "seconds", "").rstrip(), flush=True)

    def add(self, name: str, outcome: Outcome, seconds: float, log: str) -> None:
        self.cases.append({"name": name, **dataclasses.asdict(outcome), "seconds": round(seconds, 1), "log": log})
        self._write()
        speeds = (outcome.samples_per_second, outcome.pytorch_samples_per_second)
        shown = ["" if speed is None else f"{speed:,.0f}" for speed in speeds]
        detail = " ".join(outcome.detail.split())[:LONGEST_DETAIL]
        print(ROW.format(name, outcome.result, *shown, f"{seconds:.1f}", detail), flush=True)

    def counts(self) -> dict[str, int]:
        counts = Counter(case["result"] for case in self.cases)
        return {result: counts[result] for result in ("right", "wrong", "skipped")}

    def conclude(self, seconds: float) -> None:
        counts = ", ".join(f"{count} {result}" for result, count in self.counts().items())
        print(f"\n{counts}, in {seconds:.0f} s. The table, and the log of any wrong case, is in {self.path}")

    def _write(self) -> None:
        self.path.write_text(
            json.dumps(self.about | self.machine | self.counts() | {"cases": self.cases}, indent=2) + "\n"
        )
