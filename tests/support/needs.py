"""What a test may need of its host. Each of these skips the test, and says what is missing."""

import contextlib
import os
import shutil
import subprocess

import pytest
from comparison.hosts import HostsUnavailable, bridged_hosts
from jobs import ROOT

HAS_ZOO = (ROOT / "zoo/CMakeLists.txt").exists()
zoo = pytest.mark.skipif(not HAS_ZOO, reason="needs the built-in models of zoo/")


def that(is_there, what):
    __tracebackhide__ = True  # So the skip is reported at its test.
    if not is_there:
        pytest.skip(f"needs {what}")


def programs(*names):
    __tracebackhide__ = True
    missing = [name for name in names if not shutil.which(name)]
    that(not missing, f"{', '.join(missing)} on the path")


def success_of(what, *command):
    __tracebackhide__ = True
    programs(command[0])
    done = subprocess.run(command, capture_output=True, text=True)
    that(done.returncode == 0, f"{what} ({done.stderr.strip()})")


def own_network(*unshared):
    """Returns a prefix that runs a command as the root of a network with loopback alone. It needs no real root."""
    __tracebackhide__ = True
    programs("ip")
    prefix = ["unshare", "--map-root-user", "--net", *unshared, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    success_of("user and network namespaces", *prefix, "true")
    return prefix


@contextlib.contextmanager
def hosts(count, rate=None):
    __tracebackhide__ = True
    that(os.geteuid() == 0, "root, to make hosts of network namespaces")
    try:
        with bridged_hosts(count, rate) as made:
            yield made
    except HostsUnavailable as why:
        that(False, f"hosts made of network namespaces: {why}")
