"""Refuses a torch other than the one built against, whose libraries would fail to load or crash."""

import sys

from _lockstep_native.build import TORCH_CUDA, TORCH_VERSION, VERSION
from _lockstep_native.installed_torch import Torch, find_torch, minor_release, wheel_label


def describe(version: str, cuda: str) -> str:
    return f"torch {version} " + (f"for CUDA {cuda}" if cuda else "without CUDA")


def require_torch() -> Torch:
    """The installed torch. Raises ImportError, naming the wheel that is needed, if this build does not suit it."""
    built = describe(minor_release(TORCH_VERSION), TORCH_CUDA.split(".")[0])
    torch = find_torch()
    if torch is None:
        raise ImportError(f"lockstep was built against {built}, but {sys.executable} has no torch. Install that one.")
    needed = wheel_label(torch.version, torch.cuda)
    if needed != wheel_label(TORCH_VERSION, TORCH_CUDA):
        python = f"cp{sys.version_info.major}{sys.version_info.minor}"
        raise ImportError(
            f"lockstep was built against {built}, but {torch.root} is {describe(torch.version, torch.cuda)}. "
            f"It needs the wheel lockstep_train-{VERSION}+{needed}-{python}-*.whl. "
            f"In Lockstep's source, this builds it:\n  LOCKSTEP_PYTHON={sys.executable} scripts/wheel"
        )
    return torch
