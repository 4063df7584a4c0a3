"""Runs a function in a process group of its own, so that neither a crash nor a hang reaches the caller.

The child is forked, which spares it the import of torch. So the caller must not have used CUDA or torch's threads.
"""

import contextlib
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from lockstep.accept.outcome import Skipped, Wrong

ResultT = TypeVar("ResultT")

KILL_TIMEOUT_SECONDS = 2  # A process that is stuck in a driver may never die.


class TimedOut(Wrong):
    pass


def isolated(function: Callable[[], ResultT], seconds: float, log: Path) -> ResultT:
    """Raises the function's `Skipped`, or `Wrong` for any other failure. All that it prints goes to `log`."""
    answer = log.with_suffix(".answer")
    log.touch()
    sys.stdout.flush()
    child = os.fork()
    if child == 0:
        try:
            os.setpgid(0, 0)
            _redirect(log)
            answer.write_bytes(pickle.dumps(_result_or_error(function)))
            os._exit(0)
        finally:
            os._exit(1)
    try:
        with contextlib.suppress(OSError):
            os.setpgid(child, child)  # The child does so too, but may not have run yet.
        ending = _wait_for_exit(child, seconds)
    finally:
        # The child is not yet reaped, so its id is still ours. Workers die with the `lockstep run` in its group.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        if _wait_for_exit(child, KILL_TIMEOUT_SECONDS):
            os.waitpid(child, 0)
    if ending is None:
        raise TimedOut(f"it did not end within {seconds:.0f} s")
    if ending.si_status != 0:
        raise Wrong(
            f"its process ended with {'status' if ending.si_code == os.CLD_EXITED else 'signal'} {ending.si_status}"
        )
    result: ResultT | Exception = pickle.loads(answer.read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def _redirect(log: Path) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)


def _result_or_error(function: Callable[[], ResultT]) -> ResultT | Exception:
    try:
        return function()
    except (Skipped, Wrong) as error:
        return error
    except Exception as error:
        traceback.print_exc()
        return Wrong(f"{type(error).__name__}: {error}")


def _wait_for_exit(child: int, seconds: float) -> "os.waitid_result | None":
    deadline = time.monotonic() + seconds
    while not (ending := os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        if time.monotonic() > deadline:
            break
        time.sleep(0.05)
    return ending
