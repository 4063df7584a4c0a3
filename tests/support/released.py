"""The examples as they were released, which users have copied and which must keep working."""

import pytest
from jobs import ROOT

COPIES = ROOT / "tests/released/examples"  # It holds only those that have changed since the release.


def versions_of(name):
    """The example's file or folder as it is now, and then as it was released if that differs."""
    return {"current": ROOT / "examples" / name} | ({"released": COPIES / name} if (COPIES / name).exists() else {})


def each_version_of(name):
    """Runs a test once for each version, whose path it gets as `example`."""
    versions = versions_of(name)
    return pytest.mark.parametrize("example", list(versions.values()), ids=list(versions))
