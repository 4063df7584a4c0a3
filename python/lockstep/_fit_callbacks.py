"""Calls a script's callbacks."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lockstep._fit_metrics import require_names
from lockstep._fit_parameter_hooks import lazy_gradients
from lockstep._fit_types import FINISH, Callback, End, Evaluation, Start, Status, Step


class Callbacks:
    def __init__(self, callbacks: Sequence[Callback], out: Path) -> None:
        self._callbacks = callbacks
        self._out = out
        self._started: list[Callback] | None = None
        self._step = 0
        self.rank = 0
        self.stop_is_for_good = False

    def start(self, step: int, last_step: int, workers: int) -> None:
        """The trainer calls this for each new group of workers, but callbacks start once."""
        self._step = step
        if self._started is not None:
            return
        self._started = []
        for callback in self._callbacks:
            callback.on_start(Start(self.rank, workers, step, last_step, self._out))
            self._started.append(callback)

    def after_step(self, record: Step, show_gradients: Callable[[], None]) -> tuple[bool, dict[str, float]]:
        self._step = record.step
        with lazy_gradients(show_gradients):
            stops = self._stops([callback.on_step(record) for callback in self._callbacks])
        require_names(record.scalars, "a step's `scalars`")
        return stops, {name: float(value) for name, value in record.scalars.items()}

    def after_evaluation(self, step: int, metrics: dict[str, float]) -> bool:
        record = Evaluation(self.rank, step, metrics)
        return self._stops([callback.on_evaluation(record) for callback in self._callbacks])

    def end(self, status: Status) -> None:
        for callback in self._started or []:
            callback.on_end(End(self.rank, self._step, status))

    def _stops(self, answers: list[object]) -> bool:
        self.stop_is_for_good = any(answer is FINISH for answer in answers)
        return any(answers)
