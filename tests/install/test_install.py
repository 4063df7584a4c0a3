"""Installs the build into a new folder, and builds and runs copies of the C++ examples against that alone."""

import json
import shutil
import subprocess

import needs
import pytest
import released
from jobs import BUILD, ROOT, TIMEOUT

CMAKE = shutil.which("cmake") or ROOT / ".venv/bin/cmake"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2"]


def output_of(*command, cwd=None):
    return subprocess.check_output(command, cwd=cwd, text=True, timeout=2 * TIMEOUT)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    output_of(CMAKE, "--install", BUILD, "--prefix", folder)
    return folder


def build_example(example, prefix, folder):
    shutil.copytree(example, folder, dirs_exist_ok=True)
    output_of(CMAKE, "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=folder)
    output_of(CMAKE, "--build", "build", cwd=folder)
    return folder / "build"


@released.each_version_of("cpp_trainer")
def test_a_users_task_trains_on_two_workers(prefix, tmp_path, example):
    program = build_example(example, prefix, tmp_path) / "rings"
    output_of(prefix / "bin/lockstep", "run", "-n", "2", "--program", program, "--hidden", "48", cwd=tmp_path)
    summary = json.loads((tmp_path / "runs/rings/summary.json").read_text())
    assert (summary["status"], summary["workers"]) == ("finished", 2)
    assert summary["eval"]["accuracy"] > 0.95


@released.each_version_of("cpp_collectives")
def test_the_collectives_need_no_libtorch(prefix, tmp_path, example):
    program = build_example(example, prefix, tmp_path) / "sums"
    assert sorted(output_of(*MPIRUN, program).splitlines()) == [
        "over shm: 2 1",
        "row 1000: 3",
        "row 1001: 3",
        "row 7: 1",
    ]
    assert not any(name in output_of("ldd", program) for name in ("libtorch", "libc10", "libgrpc"))


@needs.zoo
def test_the_installed_worker_finds_its_libraries(prefix):
    assert "--micro-batch" in output_of(prefix / "bin/worker", "--help")
    assert "--json" in output_of(prefix / "bin/lockstep", "predict", "--help")
