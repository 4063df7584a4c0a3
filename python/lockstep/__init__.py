"""Synchronous data-parallel training: the `torch.distributed` back end "lockstep", and the trainer `lockstep.fit`."""

from lockstep import _torch_check  # noqa: F401 (before anything loads the extension)

# isort: split
from lockstep._build import VERSION as __version__

__all__ = ["__version__"]
