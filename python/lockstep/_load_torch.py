"""Importing this loads torch, whose libraries the extension needs, unless it is of another release."""

from _lockstep_native.torch_check import require_torch

require_torch()

import torch  # noqa: E402, F401
