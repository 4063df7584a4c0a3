"""Callbacks that send a run's metrics to an experiment tracker. Each imports its client only when it is made."""

import abc
import importlib
import math
import re
import time
import uuid
from collections.abc import Mapping
from typing import Any

from lockstep._fit_types import Callback, End, Evaluation, Start, Step

_SECONDS_BETWEEN_REQUESTS = 5
_MOST_METRICS_IN_A_REQUEST = 1000


class _Tracker(Callback, abc.ABC):
    """Logs from whichever worker is rank 0. The run's id is saved, so a resume continues the tracker's run too."""

    def __init__(self, client: str) -> None:
        self._module = importlib.import_module(client)
        self._id = uuid.uuid4().hex
        self._name = ""
        self._run: Any = None

    def saved_state(self) -> str:
        return self._id

    def restore_state(self, state: str) -> None:
        self._id = state

    def on_start(self, start: Start) -> None:
        self._name = start.out.resolve().name

    def on_step(self, step: Step) -> None:
        figures = {**step.scalars, "loss": step.loss, "lr": step.lr, "grad_norm": step.grad_norm, "epoch": step.epoch}
        self._record(step.rank, step.step, "train", figures)

    def on_evaluation(self, evaluation: Evaluation) -> None:
        self._record(evaluation.rank, evaluation.step, "eval", evaluation.metrics)

    def on_end(self, end: End) -> None:
        if self._run is not None:
            self._close(end)
        self._run = None

    def _record(self, rank: int, step: int, group: str, figures: Mapping[str, float]) -> None:
        if rank != 0:
            return
        if self._run is None:
            self._run = self._open()
        self._log(step, {f"{group}/{name}": float(value) for name, value in figures.items() if math.isfinite(value)})

    @abc.abstractmethod
    def _open(self) -> Any: ...

    @abc.abstractmethod
    def _log(self, step: int, figures: dict[str, float]) -> None: ...

    @abc.abstractmethod
    def _close(self, end: End) -> None: ...


class WandB(_Tracker):
    """Logs to Weights & Biases. The keywords go to `wandb.init`."""

    def __init__(self, **init: Any) -> None:
        super().__init__("wandb")
        self._init = init

    def _open(self) -> Any:
        run = self._module.init(**{"id": self._id, "name": self._name, "resume": "allow", **self._init})
        run.define_metric("*", step_metric="step")  # Its own counter cannot go back, as a resume may.
        return run

    def _log(self, step: int, figures: dict[str, float]) -> None:
        self._run.log({**figures, "step": step})

    def _close(self, end: End) -> None:
        self._run.finish(exit_code=1 if end.status == "failed" else 0)


class MLflow(_Tracker):
    """Logs to an MLflow experiment, which is made if need be, at `tracking_uri` or where MLflow's settings say."""

    def __init__(
        self,
        experiment: str = "Default",
        *,
        tracking_uri: str | None = None,
        params: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__("mlflow")
        self._experiment = experiment
        self._uri = tracking_uri
        self._params = params or {}
        self._unsent: list[Any] = []
        self._sent_at = time.monotonic()

    def _open(self) -> Any:
        self._client = client = self._module.MlflowClient(self._uri)
        known = client.get_experiment_by_name(self._experiment)
        experiment = known.experiment_id if known else client.create_experiment(self._experiment)
        for run in client.search_runs([experiment], f"tags.lockstep_run = '{self._id}'"):
            client.update_run(run.info.run_id, "RUNNING")
            return run.info.run_id
        run_id = client.create_run(experiment, tags={"lockstep_run": self._id}, run_name=self._name).info.run_id
        for key, value in self._params.items():
            client.log_param(run_id, key, value)
        return run_id

    def _log(self, step: int, figures: dict[str, float]) -> None:
        now = int(time.time() * 1000)
        for name, value in figures.items():
            allowed = re.sub(r"[^\w./ -]", "_", name)
            self._unsent.append(self._module.entities.Metric(allowed, value, now, step))
        if time.monotonic() - self._sent_at > _SECONDS_BETWEEN_REQUESTS:
            self._send()

    def _send(self) -> None:
        for first in range(0, len(self._unsent), _MOST_METRICS_IN_A_REQUEST):
            self._client.log_batch(self._run, self._unsent[first : first + _MOST_METRICS_IN_A_REQUEST])
        self._unsent, self._sent_at = [], time.monotonic()

    def _close(self, end: End) -> None:
        self._send()
        self._client.set_terminated(self._run, {"finished": "FINISHED", "stopped": "KILLED"}.get(end.status, "FAILED"))
