"""The results that a group of cases yields, and their lines in the table."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

LIMIT = "the limit"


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
    """Lockstep's figure beside another. `times_better` and `within` are regression thresholds, shown only by --json."""

    case: str
    ours: Figure
    against: str
    theirs: Figure
    times_better: float | None = None
    within: float | None = None

    @classmethod
    def without_peer(cls, case: str, ours: Figure, limit: float) -> Self:
        return cls(case, ours, LIMIT, Figure.exactly(limit, ours.unit), within=1)

    @property
    def has_peer(self) -> bool:
        return self.against != LIMIT

    @property
    def advantage(self) -> float:
        return self.theirs.median / self.ours.median

    @property
    def ratio(self) -> float:
        """Ours over theirs if the threshold is `within`, and otherwise theirs over ours."""
        return 1 / self.advantage if self.within else self.advantage

    @property
    def met(self) -> bool | None:
        threshold = 1 / self.within if self.within else self.times_better
        return None if threshold is None else self.advantage >= threshold

    def line(self) -> str:
        peer = (self.against, self.theirs, f"{self.advantage:.2f}x") if self.has_peer else ("", "", "")
        return _columns(self.case, self.ours, *peer)


def _columns(*cells: object) -> str:
    widths = (38, 30, 24, 30, 0)
    return " ".join(f"{cell!s:<{width}}" for cell, width in zip(cells, widths, strict=True)).rstrip()


HEADING = _columns("case", "Lockstep: median (10%-90%)", "against", "median (10%-90%)", "theirs / ours")
