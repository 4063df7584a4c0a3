"""How a case ends."""

from dataclasses import dataclass
from typing import Literal


class Wrong(Exception):
    """Lockstep did something other than it should."""


class Skipped(Exception):
    """This machine cannot run the case."""


@dataclass(frozen=True)
class Outcome:
    detail: str
    result: Literal["right", "wrong", "skipped"] = "right"
    samples_per_second: float | None = None
    pytorch_samples_per_second: float | None = None


def require(holds: bool, message: str) -> None:
    if not holds:
        raise Wrong(message)
