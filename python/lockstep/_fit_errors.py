"""The exceptions of `fit`, and how a Python exception is described to the C++ trainer."""

import traceback
from collections.abc import Callable
from pathlib import Path
from types import TracebackType

import torch

STOPPED = 75

Warn = Callable[[str], None]


class Failed(SystemExit):
    """The job failed, and the reason has been printed. `code` is 2 if the job or its input is wrong, and otherwise 1.

    Left uncaught, it ends the process with that status and no second traceback.
    """


class Stopped(SystemExit):
    """A signal, `stop_at` or a lost worker stopped the run, which is saved. `code` is 75: run the command again."""


class InputError(Exception):
    """What `fit` was given cannot be trained. The message says what to do, and is shown without a traceback."""


class StoreError(Exception):
    """A store or a disk has failed, so no sample is to blame. It is shown without a traceback."""


class SampleFailure(Exception):
    """Says which sample was being loaded when its cause was raised."""


class BadSample(Exception):
    """A sample could not be loaded, and `max_bad_share` lets the run go on without it."""

    def __init__(self, index: int, fault: str) -> None:
        super().__init__(fault)
        self.index = index


def describe(error: BaseException, trace: TracebackType | None) -> tuple[str, str]:
    """Returns the kind of failure, by which python/src/fit/call_python.h picks a C++ exception, and its message."""
    heading = "Python code raised an exception."
    if isinstance(error, SampleFailure) and (cause := error.__cause__):
        heading, error, trace = str(error), cause, cause.__traceback__
    if isinstance(error, InputError):
        kind, message = "input", str(error)
    elif isinstance(error, StoreError):
        kind, message = "failure", str(error)
    elif isinstance(error, BadSample):
        kind, message = "bad sample", str(error)
    elif isinstance(error, torch.OutOfMemoryError | MemoryError):
        kind, message = "memory", str(error) or "out of memory"
    else:
        lines = traceback.format_exception(type(error), error, _without_our_frames(trace))
        kind, message = "failure", heading + "\n" + "".join(lines).rstrip()
    traceback.clear_frames(trace)  # They hold activations, and a retry needs that memory.
    return kind, message.encode(errors="backslashreplace").decode()


def _without_our_frames(trace: TracebackType | None) -> TracebackType | None:
    while trace and trace.tb_next and Path(trace.tb_frame.f_code.co_filename).parent == Path(__file__).parent:
        trace = trace.tb_next
    return trace
