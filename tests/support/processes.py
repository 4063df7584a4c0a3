"""Starts single processes and launchers, and inspects them. The fixtures that use this are in tests/conftest.py."""

import contextlib
import json
import random
import select
import socket
import subprocess
from pathlib import Path

from jobs import BUILD, LOCKSTEP, TIMEOUT

SAMPLE_WORKER = BUILD / "tests/bin/sample_worker"
FOREVER = "steps=1e9"  # An argument of the sample worker.


def mpirun(size, program=SAMPLE_WORKER):
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", size, program]


def lockstep_run(size, program=SAMPLE_WORKER):
    return [LOCKSTEP, "run", "-n", size, "--program", program]


def with_dev_shm(prefix, size="1m"):
    """Extends a prefix that unshares mounts, so that the command gets an empty /dev/shm of this size."""
    return [*prefix, "sh", "-c", f'mount -t tmpfs -o size={size} tmpfs /dev/shm && exec "$@"', "sh"]


def says_how_to_enlarge_dev_shm(text):
    return "--shm-size" in text and "medium: Memory" in text


def read_line(pipe):
    assert select.select([pipe], [], [], TIMEOUT)[0], "no output came"
    return pipe.readline().decode()


class Process(subprocess.Popen):
    def ranks(self, count):
        """What the workers print after their first step, by rank."""
        return sorted((json.loads(read_line(self.stdout)) for _ in range(count)), key=lambda report: report["rank"])

    def end(self):
        errors = self.communicate(timeout=TIMEOUT)[1]
        return self.returncode, errors.decode()


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0]


def is_running(pid):
    try:
        return state_of(pid) != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def children_of(pid):
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += map(int, listing.read_text().split())
    return children


def descendants(pid):
    children = children_of(pid)
    return children + [each for child in children for each in descendants(child)]


def free_ports(count):
    """They lie below Linux's ephemeral range, so no other test's socket takes one before the caller binds it."""
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(10_000, 30_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)
