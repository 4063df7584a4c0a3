"""What a group of cases yields."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Figure:
    """A cost, so less is better: its median, and the range that holds most of its samples."""

    median: float
    low: float
    high: float
    unit: str = "ms"

    @classmethod
    def exactly(cls, value: float, unit: str) -> Self:
        return cls(value, value, value, unit)

    @classmethod
    def of_report(cls, report: Mapping[str, Any]) -> Self:
        """From the object that `lockstep bench --json` prints, and its peers too."""
        return cls(report["median_ms"], report["p10_ms"], report["p90_ms"])

    @classmethod
    def of_samples(cls, samples: Sequence[float], unit: str = "ms") -> Self:
        ordered = sorted(samples)
        return cls(statistics.median(ordered), ordered[len(ordered) // 10], ordered[len(ordered) * 9 // 10], unit)

    @classmethod
    def of_rounds(cls, rounds: Sequence["Figure"]) -> Self:
        median, low, high = (
            statistics.median(getattr(one, key) for one in rounds) for key in ("median", "low", "high")
        )
        return cls(median, low, high, rounds[0].unit)

    def __str__(self) -> str:
        spread = f" ({self.low:.3g}-{self.high:.3g})" if self.low != self.high else ""
        return f"{self.median:.4g} {self.unit}{spread}"


@dataclass(frozen=True)
class Comparison:
    """Ours beside theirs. The target is to be `times_better` than it, or `within` a factor of it, or neither."""

    case: str
    ours: Figure
    against: str
    theirs: Figure
    times_better: float | None = None
    within: float | None = None

    @property
    def advantage(self) -> float:
        return self.theirs.median / self.ours.median

    @property
    def least_advantage(self) -> float | None:
        return 1 / self.within if self.within else self.times_better

    @property
    def ratio(self) -> float:
        """The way round in which the target is stated."""
        return 1 / self.advantage if self.within else self.advantage

    @property
    def met(self) -> bool | None:
        return None if self.least_advantage is None else self.advantage >= self.least_advantage

    def line(self) -> str:
        target = f"<= {self.within:g}" if self.within else f">= {self.times_better:g}" if self.times_better else ""
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        return _columns(self.case, self.ours, self.against, self.theirs, f"{self.ratio:.2f}x", target, verdict)


def _columns(*cells: object) -> str:
    widths = (38, 30, 24, 30, 7, 8, 0)
    return " ".join(f"{cell!s:<{width}}" for cell, width in zip(cells, widths, strict=True)).rstrip()


HEADING = _columns("case", "Lockstep: median (10%-90%)", "against", "median (10%-90%)", "ratio", "target", "")
