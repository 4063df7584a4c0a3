"""The wheel's commands. Each finds torch's libraries, which only Python can locate, and execs the real program."""

import os
import signal
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn

from _lockstep_native.torch_check import require_torch

PROGRAMS = Path(__file__).parent / "libexec"
EXIT_BAD_INPUT = 2


def start(name: str) -> NoReturn:
    try:
        torch = require_torch()
    except ImportError as error:
        print(f"{name}: {error}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)
    folders = [f"{torch.root}/lib", *(os.path.dirname(path) for path in (torch.cudart, torch.nccl, torch.cudnn))]
    folders += os.environ.get("LD_LIBRARY_PATH", "").split(":")
    os.environ["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(filter(None, folders)))
    os.environ.setdefault("LOCKSTEP_PYTHON", sys.executable)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    os.execv(PROGRAMS / name, sys.argv)


coordinator = partial(start, "coordinator")
lockstep = partial(start, "lockstep")
predict = partial(start, "lockstep-predict")
worker = partial(start, "worker")
