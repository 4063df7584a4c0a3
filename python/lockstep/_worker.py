"""This process as a worker of its launcher's jobs."""

import atexit
import functools
import os
import sys
from collections.abc import Mapping

from lockstep import _core


@functools.cache
def this_worker() -> _core.Worker:
    """One for the process, because MPI can start only once."""
    worker = _core.Worker()
    atexit.register(lambda: worker.close(hasattr(sys, "last_value")))  # An uncaught exception sets that.
    return worker


def as_keywords(settings: Mapping[str, object]) -> dict[str, bytes]:
    """As a job file would spell them. None leaves a setting at its default."""
    return {key: _to_text(value) for key, value in settings.items() if value is not None}


def _to_text(value: object) -> bytes:
    if isinstance(value, bool):
        return b"true" if value else b"false"
    return os.fsencode(value if isinstance(value, os.PathLike) else str(value))
