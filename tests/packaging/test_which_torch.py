"""The wheel's commands, import and metadata beside torches of other releases, for which a version file stands in."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.quick

ROOT = Path(__file__).resolve().parents[2]
COMMANDS = {"worker": "worker", "coordinator": "coordinator", "lockstep": "lockstep", "predict": "lockstep-predict"}
PYTHON = f"cp{sys.version_info.major}{sys.version_info.minor}"


def torch_stand_in(folder, version, cuda):
    (folder / "torch").mkdir(parents=True)
    (folder / "torch/__init__.py").write_text("raise SystemExit('torch was imported')")
    (folder / "torch/version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}\n")
    return folder


@pytest.fixture
def run(tmp_path):
    """Runs Python code beside a package for torch 2.11.0 and CUDA 13.0, whose programs only report."""
    packages = tmp_path / "packages"
    for name in ("lockstep", "_lockstep_native"):
        shutil.copytree(ROOT / "python" / name, packages / name)
    native = packages / "_lockstep_native"
    (native / "build.py").write_text('VERSION = "0.1.0"\nTORCH_VERSION = "2.11.0"\nTORCH_CUDA = "13.0"\n')
    (native / "libexec").mkdir()
    for name in COMMANDS.values():
        (native / "libexec" / name).write_text(
            f'#!/bin/sh\nprintf "%s\\n" {name} "$@" "$LD_LIBRARY_PATH" "$LOCKSTEP_PYTHON"; grep SigIgn /proc/$$/status'
        )
        (native / "libexec" / name).chmod(0o755)

    def run(code, *arguments, site):
        variables = {"PATH": os.defpath, "PYTHONPATH": f"{packages}:{site}", "LD_LIBRARY_PATH": "/the/users"}
        command = [sys.executable, "-S", "-c", code, *arguments]
        return subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    return run


def calling(command):
    return f"from _lockstep_native import programs; programs.{command}()"


@pytest.mark.parametrize(("command", "program"), COMMANDS.items())
@pytest.mark.parametrize(("version", "cuda"), [("2.11.1+cu130", "13.0"), ("2.11.0a0+eb65b36.nv26.02", "13.1")])
def test_a_command_starts_with_a_sites_or_vendors_torch(run, tmp_path, command, program, version, cuda):
    site = torch_stand_in(tmp_path / "the site's", version, cuda)
    (site / "nvidia/nccl/lib").mkdir(parents=True)
    (site / "nvidia/nccl/lib/libnccl.so.2").touch()
    *lines, ignored = run(calling(command), "--out", "a b", site=site).stdout.splitlines()
    assert lines == [program, "--out", "a b", f"{site}/torch/lib:{site}/nvidia/nccl/lib:/the/users", sys.executable]
    assert not int(ignored.split()[1], 16) >> (signal.SIGPIPE - 1) & 1


@pytest.mark.parametrize("code", [*map(calling, COMMANDS), "import lockstep"])
@pytest.mark.parametrize(
    ("version", "cuda", "label"),
    [("2.16.0", "13.2", "torch2.16.cu13"), ("2.11.0", "12.8", "torch2.11.cu12"), ("2.11.0+cpu", None, "torch2.11.cpu")],
)
def test_another_torch_is_told_which_wheel_it_needs(run, tmp_path, code, version, cuda, label):
    result = run(code, site=torch_stand_in(tmp_path / "site", version, cuda))
    assert (result.returncode, result.stdout) == (1 if code == "import lockstep" else 2, "")
    assert f"built against torch 2.11 for CUDA 13, but {tmp_path}/site/torch is torch {version[:6]}" in result.stderr
    assert f"lockstep_train-0.1.0+{label}-{PYTHON}-" in result.stderr


def test_a_missing_torch_is_named(run, tmp_path):
    result = run(calling("worker"), site=tmp_path / "nothing")
    assert result.returncode == 2
    assert f"torch 2.11 for CUDA 13, but {sys.executable} has no torch" in result.stderr


def test_the_metadata_names_the_torch_and_admits_its_vendors_builds(tmp_path):
    site = torch_stand_in(tmp_path, "2.11.0+cu130", "13.0")
    code = "import backend, json; print(json.dumps(backend.dynamic_metadata({}, {})))"
    variables = os.environ | {"PYTHONPATH": f"{site}:{ROOT / 'scripts/packaging'}"}
    metadata = json.loads(subprocess.check_output([ROOT / ".venv/bin/python", "-c", code], env=variables))
    assert metadata["version"].endswith("+torch2.11.cu13")
    (torch,) = map(Requirement, metadata["dependencies"])
    releases = ["2.10.1", "2.11.0a0+eb65b36.nv26.02", "2.11.0", "2.11.2+cu130", "2.12.0a0+abc", "2.12.0"]
    assert (torch.name, list(torch.specifier.filter(releases))) == ("torch", releases[1:4])
