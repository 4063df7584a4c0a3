"""Importing this refuses a torch other than the one built against, whose libraries would crash the extension."""

import torch

from lockstep._build import TORCH_CUDA, TORCH_VERSION


def _describe(version: str, cuda: str) -> str:
    return f"torch {version} " + (f"for CUDA {cuda}" if cuda else "without CUDA")


_built = _describe(TORCH_VERSION, TORCH_CUDA)
_found = _describe(torch.__version__.split("+")[0], torch.version.cuda or "")
if _built != _found:
    raise ImportError(
        f"lockstep was built against {_built}, but {torch.__file__} is {_found}. Build it again, against this one:\n"
        "  pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps SOURCE"
    )
