"""Runs a copy of scripts/ against stand-ins for apt, pip, CMake and the rest, which only record their calls."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
REAL_TOOLS = "awk bash cat chmod cp date dirname env find grep mkdir mktemp nice nproc rm sed touch true"

# $STATE holds a file for each package that counts as installed.
STAND_INS = {
    "id": 'echo "$USER_ID"',
    "dpkg-query": 'if [[ $4 == base-files ]]; then echo "$BASE_FILES"; else [[ -e $STATE/$4 ]] && echo installed; fi',
    "apt-get": 'for word; do touch -- "$STATE/$word"; done',
    "python3": 'mkdir -p "$3/bin" "$3/lib/python3.11/site-packages" && cp "$STATE"/../venv/* "$3/bin"',
    "mpirun": "",
}
VENV_STAND_INS = {
    "python": """[[ $2 == pip ]] || exit 0
        for word; do
          [[ $word == *==* ]] || continue
          if [[ $* == *--dry-run* ]]; then [[ -e $STATE/$word ]] || exit 1; else touch "$STATE/$word"; fi
        done""",
    "cmake": """[[ $1 == --preset ]] || exit 0
        mkdir -p build && touch build/build.ninja build/compile_commands.json
        printf '%s\\n' "$@" | sed -n 's/^-D\\([A-Z_]*\\)=/\\1:STRING=/p' >build/CMakeCache.txt""",
    **dict.fromkeys(["pip", "ctest", "clang-format", "clang-tidy", "ruff", "mypy"], ""),
}


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.project = folder / "a project"
        shutil.copytree(SCRIPTS, self.project / "scripts")
        for name in ("bin", "venv", "state"):
            (folder / name).mkdir()
        for tool in REAL_TOOLS.split():
            (folder / "bin" / tool).symlink_to(shutil.which(tool))
        for name, body in STAND_INS.items():
            self.stand_in(name, body)
        for name, body in VENV_STAND_INS.items():
            self.stand_in(name, body, "venv")

    def stand_in(self, name, body, folder="bin"):
        path = self.folder / folder / name
        path.write_text(f'#!/bin/bash\necho "{name} $*" >>"$CALLS"\n[[ $FAILING != {name} ]] || exit 1\n{body}\n')
        path.chmod(0o755)
        return path

    def run(self, script, *arguments, **environment):
        self.log = self.folder / "calls"
        self.log.write_text("")
        defaults = {"PATH": self.folder / "bin", "STATE": self.folder / "state", "CALLS": self.log}
        defaults |= {"USER_ID": "0", "BASE_FILES": "12.4+deb12u5"}
        command = [self.project / "scripts" / script, *arguments]
        return subprocess.run(
            command, env=defaults | environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
        )

    def calls(self, pattern):
        return "\n".join(line for line in self.log.read_text().splitlines() if re.match(pattern, line))


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_demo_installs_only_what_the_programs_need_and_only_once(machine):
    assert machine.run("demo", "--steps", "3").returncode == 0
    installed = machine.calls("apt-get|python ")
    assert all(name in installed for name in ("python3-venv", "libhwy-dev", "torch==", "cmake=="))
    assert not any(name in installed for name in ("gtest", "iperf3", "clang-tidy", "pytest"))
    assert "-DLOCKSTEP_TESTS=OFF" in machine.calls("cmake --preset")
    assert machine.calls("cmake --build").endswith("--target worker coordinator lockstep lockstep-predict")
    first = machine.calls("mpirun")
    assert re.search(r"-np 2 .*--allow-run-as-root .*/worker --model cifar-cnn --out .*/runs/\S+ --steps 3$", first)

    assert machine.run("demo", "--steps", "3").returncode == 0
    assert machine.calls("apt-get|python3|cmake --preset|python (?!.*--dry-run)") == ""
    assert machine.calls("mpirun") not in ("", first)


def test_build_makes_the_package_importable(machine):
    assert machine.run("setup").returncode == machine.run("build").returncode == 0
    assert "lockstep_python" in machine.calls("cmake --build")
    path_file = machine.project / ".venv/lib/python3.11/site-packages/lockstep.pth"
    assert path_file.read_text() == f"{machine.project}/build/python\n"


def test_demo_yields_to_the_users_flags(machine):
    machine.run("demo", "--out=mine", "--model", "two-tower")
    assert machine.calls("mpirun").endswith("/worker --out=mine --model two-tower")


@pytest.mark.parametrize(
    ("nvidia_smi", "environment", "workers"),
    [
        ("echo 0", {}, 1),
        ("echo 0; echo 1", {}, 2),
        ("echo 0; echo 1", {"CUDA_VISIBLE_DEVICES": "1"}, 1),
        ("echo 0; echo 1", {"CUDA_VISIBLE_DEVICES": "GPU-e0e1,GPU-e2e3"}, 2),
        ("echo 0", {"CUDA_VISIBLE_DEVICES": ""}, 2),
        ("echo the driver is not running; exit 9", {}, 2),
    ],
)
def test_demo_starts_one_worker_for_a_single_card(machine, nvidia_smi, environment, workers):
    machine.stand_in("nvidia-smi", nvidia_smi)
    assert machine.run("demo", **environment).returncode == 0
    assert machine.calls("mpirun").startswith(f"mpirun -np {workers} ")


def test_sudo_is_used_where_it_works(machine):
    machine.stand_in("sudo", '[[ $1 == -n ]] || "$@"')
    assert machine.run("demo", USER_ID="1000").returncode == 0
    assert "libhwy-dev" in machine.calls("sudo env")
    assert "as-root" not in machine.calls("mpirun")


@pytest.mark.parametrize("apt_status", [0, 1])
def test_only_the_services_that_came_with_a_package_are_turned_off(machine, apt_status):
    machine.stand_in("apt-get", f'[[ $* != *slurm-wlm* ]] || {{ touch "$STATE/slurm"; exit {apt_status}; }}')
    listing = "echo ssh.service enabled; [[ ! -e $STATE/slurm ]] || echo munge.service enabled"
    machine.stand_in("systemctl", f"if [[ $1 == list-unit-files ]]; then {listing}; fi")
    result = machine.run("setup", "--tests")
    assert result.returncode == apt_status
    assert "does not use: munge.service\n" in result.stderr
    assert (
        machine.calls("systemctl (?!list)") == "systemctl --quiet disable munge.service\nsystemctl stop munge.service"
    )


def test_without_root_the_missing_packages_are_listed(machine):
    (machine.folder / "state" / "g++").touch()
    result = machine.run("setup", USER_ID="1000")
    assert result.returncode == 1
    assert (
        "apt-get install --no-install-recommends python3-venv ca-certificates python3-dev ninja-build" in result.stderr
    )
    assert machine.calls("apt-get|python") == ""


def test_another_distribution_gets_the_list(machine):
    result = machine.run("setup", BASE_FILES="13ubuntu10")
    assert result.returncode == 1
    assert "libhwy-dev" in result.stderr and "openmpi-bin" not in result.stderr
    assert machine.calls("apt-get") == ""
    assert machine.run("setup", BASE_FILES="13ubuntu10", LOCKSTEP_SKIP_PACKAGES="1").returncode == 0


def test_the_users_torch_is_built_against_and_left_alone(machine):
    own = machine.stand_in("own-python", "")
    assert machine.run("demo", LOCKSTEP_PYTHON="own-python").returncode == 0
    assert "torch==" not in machine.calls("python")
    assert machine.calls("own-python") == ""
    assert f"-DLOCKSTEP_PYTHON={own}" in machine.calls("cmake --preset")
    assert "not a program" in machine.run("demo", LOCKSTEP_PYTHON="absent").stderr


@pytest.mark.parametrize("failing", ["apt-get", "python", "cmake"])
def test_a_failed_step_ends_the_demo(machine, failing):
    for package in ("python3-venv", "ca-certificates"):
        (machine.folder / "state" / package).touch()
    assert machine.run("demo", FAILING=failing).returncode == 1
    assert machine.calls("mpirun") == ""


@pytest.mark.parametrize("failing", ["", "ctest", "clang-format", "mypy"])
def test_every_stage_runs_and_any_failure_counts(machine, failing):
    assert machine.run("test", FAILING=failing).returncode == (1 if failing else 0)
    assert "-DLOCKSTEP_TESTS=ON -DLOCKSTEP_WERROR=ON" in machine.calls("cmake --preset")
    for stage in ("ctest", "python -m pytest", "clang-format", "ruff check", "mypy", "python scripts/tidy.py"):
        assert machine.calls(stage)
