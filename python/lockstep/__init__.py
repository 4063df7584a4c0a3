"""Synchronous data-parallel training: the `torch.distributed` back end "lockstep", and the trainer `lockstep.fit`."""

from lockstep import _load_torch  # noqa: F401 (before anything loads the extension)

# isort: split
from _lockstep_native.build import VERSION as __version__
from lockstep import _backend
from lockstep._alternate import Alternate
from lockstep._batch_loss import BatchLoss
from lockstep._fit import fit
from lockstep._fit_errors import Failed, Stopped
from lockstep._fit_types import FINISH, Callback, End, Evaluation, Gather, Result, Settings, Start, Step, Sum
from lockstep._mix import Mix
from lockstep._predict import predict
from lockstep._saved_models import load_best
from lockstep._shards.dataset import Shards
from lockstep._table import Table
from lockstep._trackers import MLflow, WandB

__all__ = [
    "FINISH",
    "Alternate",
    "BatchLoss",
    "Callback",
    "End",
    "Evaluation",
    "Failed",
    "Gather",
    "MLflow",
    "Mix",
    "Result",
    "Settings",
    "Shards",
    "Start",
    "Step",
    "Stopped",
    "Sum",
    "Table",
    "WandB",
    "__version__",
    "fit",
    "load_best",
    "predict",
]

_backend.register()
