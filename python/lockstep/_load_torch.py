"""Importing this checks that torch's release suits the extension, and then loads torch's libraries for it."""

from _lockstep_native.torch_check import require_torch

require_torch()

import torch  # noqa: E402, F401
