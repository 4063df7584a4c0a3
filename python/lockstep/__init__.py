"""Synchronous data-parallel training: the `torch.distributed` back end "lockstep", and the trainer `lockstep.fit`."""

from lockstep import _load_torch  # noqa: F401 (before anything loads the extension)

# isort: split
from _lockstep_native.build import VERSION as __version__
from lockstep import _backend
from lockstep._fit import fit
from lockstep._fit_errors import Failed, Stopped
from lockstep._fit_types import FINISH, Callback, Evaluation, Gather, Result, Settings, Step, Sum

__all__ = [
    "FINISH",
    "Callback",
    "Evaluation",
    "Failed",
    "Gather",
    "Result",
    "Settings",
    "Step",
    "Stopped",
    "Sum",
    "__version__",
    "fit",
]

_backend.register()
