"""What pip calls: scikit-build-core's build, with the checkout's own toolchain, made into a self-contained wheel."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403 (the other hooks)

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "python"))
from _lockstep_native.installed_torch import minor_release, wheel_label  # noqa: E402


def run_outside_isolation(*command: str | Path) -> str:
    """pip's isolation hides the user's packages, and would confuse another Python, through these variables."""
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment.get('PATH', os.defpath)}"
    return subprocess.check_output(command, env=environment, text=True)


def installed_torch() -> dict[str, str]:
    script = ROOT / "python/_lockstep_native/installed_torch.py"
    found = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False).stdout
    try:
        torch: dict[str, str] = json.loads(found or run_outside_isolation(sys.executable, script))
    except subprocess.CalledProcessError:
        sys.exit(
            "Lockstep is built against your own torch, so install that first. If it is there, install "
            "scikit-build-core too and build with --no-build-isolation."
        )
    return torch


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    """Names the wheel's torch in its version and its requirement."""
    torch = installed_torch()
    major, minor = minor_release(torch["version"]).split(".")
    release = (ROOT / "CMakeLists.txt").read_text().split("project(Lockstep VERSION ")[1].split()[0]
    return {
        "version": f"{release}+{wheel_label(torch['version'], torch['cuda'])}",
        # From .dev0, since a vendor's build calls itself a pre-release, such as 2.11.0a0+abc.
        "dependencies": [f"torch>={major}.{minor}.0.dev0,<{major}.{int(minor) + 1}.0.dev0"],
    }


def build_wheel(  # type: ignore[no-redef]
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    # Left alone, Ninja runs a compiler for each of the machine's cores, whatever memory there is.
    count_jobs = ["bash", "-c", 'source "$0" && parallel_jobs', str(ROOT / "scripts/common.sh")]
    os.environ["CMAKE_BUILD_PARALLEL_LEVEL"] = run_outside_isolation(*count_jobs).strip()
    if os.environ.get("LOCKSTEP_SKIP_PACKAGES"):
        return build.build_wheel(wheel_directory, config_settings, metadata_directory)
    run_outside_isolation(ROOT / "scripts/tools", "build", "wheel")
    with tempfile.TemporaryDirectory() as folder:
        wheel = Path(folder, build.build_wheel(folder, config_settings, metadata_directory))
        repair = [ROOT / ".tools/repair/bin/python", ROOT / "scripts/packaging/repair.py"]
        return run_outside_isolation(*repair, wheel, wheel_directory).strip()
