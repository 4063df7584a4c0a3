"""Runs a copy of scripts/ against stand-ins for apt, micromamba, pip, CMake and the rest, which record their calls."""

import gzip
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.quick

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
REAL_TOOLS = """awk bash cat chmod cp date dirname env find grep gzip mkdir mktemp mv nice nproc paste realpath rm sed
    sha256sum sort touch tr true"""
DATA_FILES = [f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
MAKE_PREFIX = 'mkdir -p "$prefix/conda-meta" "$prefix/bin" && cp "$STATE"/../conda/* "$prefix/bin"'

# $STATE holds a file for each package that counts as installed.
STAND_INS = {
    "id": 'echo "$USER_ID"',
    "dpkg-query": 'if [[ $4 == base-files ]]; then echo "$BASE_FILES"; else [[ -e $STATE/$4 ]] && echo installed; fi',
    "apt-get": 'for word; do [[ $word == */* ]] || touch -- "$STATE/$word"; done',
    "dpkg-deb": 'mkdir -p usr/share/datasets && cp -r "$STATE/../data" usr/share/datasets/fashion-mnist',
    "curl": 'cp "$STATE/../data/${6##*/}" "$6"',
    "micromamba": f"prefix=$8; {MAKE_PREFIX}",
}
CONDA_STAND_INS = {
    "python": 'mkdir -p "$3/bin" "$3/lib/python3.11/site-packages" && cp "$STATE"/../venv/* "$3/bin"',
    "mpirun": 'echo "$XDG_DATA_DIRS" >"$STATE/data-folders"',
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
        for name in ("bin", "conda", "venv", "state", "data"):
            (folder / name).mkdir()
        for name in DATA_FILES:
            (folder / "data" / name).write_bytes(gzip.compress(name.encode()))
        self.edit(
            "fashion-mnist", "digest=[0-9a-f]+", f"digest={hashlib.sha256(''.join(DATA_FILES).encode()).hexdigest()}"
        )
        self.edit("setup", "/usr/share/datasets", "/no/datasets")
        for tool in REAL_TOOLS.split():
            (folder / "bin" / tool).symlink_to(shutil.which(tool))
        for name, body in STAND_INS.items():
            self.stand_in(name, body)
        for name, body in CONDA_STAND_INS.items():
            self.stand_in(name, body, "conda")
        for name, body in VENV_STAND_INS.items():
            self.stand_in(name, body, "venv")

    def edit(self, script, pattern, replacement):
        path = self.project / "scripts" / script
        path.write_text(re.sub(pattern, replacement, path.read_text()))

    def remove(self, *names):
        for name in names:
            (self.folder / "bin" / name).unlink()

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
    installed = machine.calls("apt-get|micromamba|python ")
    assert all(name in installed for name in ("gxx=", "libhwy=", "openmpi=4", "torch==", "cmake=="))
    assert not any(name in installed for name in ("mpich", "auditwheel", "iperf3", "clang-tidy", "pytest=="))
    assert "-DLOCKSTEP_TESTS=OFF" in machine.calls("cmake --preset")
    assert machine.calls("cmake --build").endswith("--target programs")
    first = machine.calls("mpirun")
    assert re.search(r"-np 2 .*--allow-run-as-root .*/worker --model cifar-cnn --out .*/runs/\S+ --steps 3$", first)

    assert machine.run("demo", "--steps", "3").returncode == 0
    assert machine.calls("apt-get|micromamba|cmake --preset|python (?!.*--dry-run)") == ""
    assert machine.calls("mpirun") not in ("", first)


def test_build_makes_the_package_importable(machine):
    assert machine.run("setup").returncode == machine.run("build").returncode == 0
    assert "lockstep_python" in machine.calls("cmake --build")
    path_file = machine.project / ".venv/lib/python3.11/site-packages/lockstep.pth"
    assert path_file.read_text() == f"{machine.project}/build/python\n"


@pytest.mark.parametrize(
    ("groups", "files", "compilers"),
    [
        ("0::/user/shell", {"user/cpu.max": "max 100000", "user/memory.max": "max"}, 64),
        ("0::/user/shell", {"user/cpu.max": "450000 100000", "user/shell/cpu.max": "800000 100000"}, 4),
        ("0::/user/shell", {"user/memory.max": "max", "user/memory.high": 6 << 30}, 3),
        ("0::/", {"memory.max": 1 << 30}, 1),
        ("3:cpu,cpuacct:/user", {"cpu/user/cpu.cfs_quota_us": 500, "cpu/user/cpu.cfs_period_us": 100}, 5),
        ("4:memory:/user", {"memory/user/memory.limit_in_bytes": 4 << 30}, 2),
    ],
)
def test_a_build_keeps_to_its_cgroups_limits(machine, groups, files, compilers):
    system = machine.folder / "system"
    files = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (files | {"proc/self/cgroup": groups, "proc/meminfo": f"MemTotal: {1 << 30} kB"}).items():
        (system / name).parent.mkdir(parents=True, exist_ok=True)
        (system / name).write_text(f"{value}\n")
    machine.edit("common.sh", "/proc/|/sys/", rf"{system}\g<0>")
    machine.remove("nproc")
    machine.stand_in("nproc", "echo 64")
    assert [machine.run(script).returncode for script in ("setup", "build")] == [0, 0]
    assert f"--parallel {compilers} " in machine.calls("cmake --build")


def test_pip_builds_with_as_many_compilers_as_the_scripts_do():
    pytest.importorskip("scikit_build_core")
    code = "import backend, os; backend.build.build_wheel = lambda *_: os.environ['CMAKE_BUILD_PARALLEL_LEVEL']\n"
    code += "print(backend.build_wheel(''))"
    variables = {"PATH": os.defpath, "LOCKSTEP_SKIP_PACKAGES": "1", "OMP_NUM_THREADS": "1"}  # nproc obeys the last.
    assert subprocess.check_output([sys.executable, "-c", code], cwd=SCRIPTS / "packaging", env=variables) == b"1\n"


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
    assert machine.run("setup", "--tests", USER_ID="1000").returncode == 0
    assert "slurm-wlm" in machine.calls("sudo env")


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


@pytest.mark.parametrize("distribution", ["12.4+deb12u5", "13ubuntu10"])
def test_a_user_without_root_trains_on_data_in_the_checkout(machine, distribution):
    assert machine.run("demo", USER_ID="1000", BASE_FILES=distribution).returncode == 0
    assert " install " not in machine.calls("apt-get")
    assert "as-root" not in machine.calls("mpirun")
    folder = Path((machine.folder / "state/data-folders").read_text().strip().split(":")[-1])
    assert machine.project in folder.parents
    assert sorted(path.name for path in (folder / "datasets/fashion-mnist").iterdir()) == sorted(DATA_FILES)


@pytest.mark.parametrize("host", [{"USER_ID": "1000"}, {"BASE_FILES": "13ubuntu10"}])
def test_the_tests_run_without_the_packages_that_need_root_on_debian_12(machine, host):
    result = machine.run("test", **host)
    assert result.returncode == 0
    assert re.search("is skipped: .*slurm-wlm", result.stderr)
    assert " install " not in machine.calls("apt-get")


def test_without_apt_the_data_comes_from_its_authors(machine):
    machine.remove("apt-get")
    assert machine.run("fashion-mnist", machine.folder / "mine").returncode == 0
    assert len(machine.calls("curl").splitlines()) == len(list(machine.folder.glob("mine/datasets/*/*.gz"))) == 4


def test_other_data_is_refused_and_not_kept(machine):
    (machine.folder / "data" / DATA_FILES[2]).write_bytes(gzip.compress(b"a proxy's error page"))
    result = machine.run("fashion-mnist", machine.folder / "mine")
    assert result.returncode == 1
    assert "is not Fashion-MNIST" in result.stderr
    assert not list((machine.folder / "mine/datasets").iterdir())


def test_without_conda_pip_brings_an_installer(machine):
    machine.remove("micromamba")
    machine.stand_in("python3", f"[[ $1 == *rattler_install.py ]] || exit 0; prefix=$2; {MAKE_PREFIX}")
    assert machine.run("demo", USER_ID="1000").returncode == 0
    assert "py-rattler" in machine.calls("python3 -m pip install")
    assert "libgrpc=" in machine.calls("python3 .*rattler_install.py")


def test_without_conda_or_python_the_remedy_is_named(machine):
    machine.remove("micromamba")
    result = machine.run("demo", USER_ID="1000")
    assert result.returncode == 1
    assert "with pip or venv" in result.stderr


def test_a_folder_that_holds_something_else_is_not_replaced(machine):
    result = machine.run("conda-prefix", machine.folder / "data", "zlib")
    assert result.returncode == 1
    assert len(list((machine.folder / "data").iterdir())) == 4


def test_the_systems_own_packages_can_be_used(machine):
    for name, body in {"python3": CONDA_STAND_INS["python"], "mpirun": ""}.items():
        machine.stand_in(name, body)
    assert machine.run("demo", LOCKSTEP_SKIP_PACKAGES="1").returncode == 0
    assert machine.calls("apt-get|micromamba") == ""
    assert "-DCMAKE_TOOLCHAIN_FILE= " in machine.calls("cmake --preset")


def settings_of(machine):
    return dict(re.findall(r"-D(\w+)=(\S*)", machine.calls("cmake --preset")))


def test_the_tests_compile_with_the_demos_flags(machine):
    machine.run("demo")
    demos = settings_of(machine)
    machine.run("test")
    assert settings_of(machine) == demos | {"LOCKSTEP_TESTS": "ON"}
    assert "--fresh" not in machine.calls("cmake")


@pytest.mark.parametrize(("cards", "architectures"), [("exit 9", "75"), ("echo 9.0; echo 8.0; echo 9.0", "80;90")])
def test_only_the_demo_narrows_the_architectures(machine, cards, architectures):
    machine.stand_in("nvidia-smi", cards)
    machine.run("demo")
    assert settings_of(machine)["CMAKE_CUDA_ARCHITECTURES"] == architectures
    machine.run("build")
    assert settings_of(machine)["CMAKE_CUDA_ARCHITECTURES"] == ""


def test_the_users_torch_is_built_against_and_left_alone(machine):
    own = machine.stand_in("own-python", "")
    assert machine.run("demo", LOCKSTEP_PYTHON="own-python").returncode == 0
    assert "torch==" not in machine.calls("python")
    assert machine.calls("own-python") == ""
    assert f"-DLOCKSTEP_PYTHON={own}" in machine.calls("cmake --preset")
    assert "not a program" in machine.run("demo", LOCKSTEP_PYTHON="absent").stderr


@pytest.mark.parametrize("failing", ["micromamba", "python", "cmake"])
def test_a_failed_step_ends_the_demo(machine, failing):
    assert machine.run("demo", FAILING=failing).returncode == 1
    assert machine.calls("mpirun") == ""


@pytest.mark.parametrize("failing", ["", "ctest", "clang-format", "mypy"])
def test_every_stage_runs_and_any_failure_counts(machine, failing):
    assert machine.run("test", FAILING=failing).returncode == (1 if failing else 0)
    assert {"-DLOCKSTEP_TESTS=ON", "-DLOCKSTEP_WERROR=ON"} <= set(machine.calls("cmake --preset").split())
    for stage in ("ctest", "python -m pytest", "clang-format", "ruff check", "mypy", "python scripts/tidy.py"):
        assert machine.calls(stage)


def test_the_quick_tier_leaves_out_only_clang_tidy_and_the_slow_python_tests(machine):
    assert machine.run("test", "--quick").returncode == 0
    assert all(machine.calls(stage) for stage in ("ctest", "clang-format", "ruff check", "mypy"))
    assert re.fullmatch(".* -m quick and not timing", machine.calls("python -m pytest"))
    assert not machine.calls("python scripts/tidy.py")
