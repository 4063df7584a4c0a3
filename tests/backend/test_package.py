"""The package as a user meets it: scripts under torchrun and `lockstep run`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import released
import torch.distributed as dist
from jobs import BUILD, LOCKSTEP, ROOT, TIMEOUT

import lockstep

PACKAGE = Path(lockstep.__file__).parent
SUM_OF_RANKS = """
import torch, torch.distributed as dist
dist.init_process_group("lockstep")
dist.all_reduce(total := torch.tensor(dist.get_rank() + 1))
assert total == 3
dist.destroy_process_group()
"""
# Gloo's threads may still be freeing tensors, which aborts an interpreter that is ending.
END_AT_ONCE = """
import os, sys
sys.stdout.flush()
os._exit(0)
"""


def losses_of(script):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    variables = {"PYTHONPATH": str(PACKAGE.parent), "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command += ["--local-addr=127.0.0.1", script]
    output = subprocess.check_output(command, env=os.environ | variables, text=True, timeout=TIMEOUT)
    return [float(line.split()[-1]) for line in output.splitlines()]


@released.each_version_of("ddp_backend.py")
def test_the_example_learns_as_it_does_on_gloo(tmp_path, example):
    stock = tmp_path / "stock.py"
    stock.write_text(example.read_text().replace("import lockstep", "").replace('"lockstep"', '"gloo"') + END_AT_ONCE)
    losses = losses_of(example)
    assert losses[-1] < losses[0] / 10
    assert losses == pytest.approx(losses_of(stock), abs=3e-6)


def run_two(folder, source, **variables):
    (folder / "script.py").write_text(source)
    variables |= {"PYTHONPATH": f"{folder}:{PACKAGE.parent}", "LOCKSTEP_PYTHON": sys.executable}
    command = [LOCKSTEP, "run", "-n", "2", folder / "script.py"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=TIMEOUT)


def test_a_script_starts_under_lockstep_run(tmp_path):
    done = run_two(tmp_path, "import lockstep" + SUM_OF_RANKS)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not hasattr(dist.Backend, "_ensure_backend_registered"), reason="this torch reads no entry points")
def test_the_entry_point_saves_the_import(tmp_path):
    group = "torch.distributed.backends"
    entry = re.search(rf'\[project.entry-points."{group}"]\n(.*)', (ROOT / "pyproject.toml").read_text())[1]
    (installed := tmp_path / "lockstep_train-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: lockstep-train\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\n" + entry.replace('"', ""))
    done = run_two(tmp_path, SUM_OF_RANKS)
    assert done.returncode == 0, done.stderr


def test_the_start_up_test_refuses_a_link_that_spoils_data(tmp_path):
    spoiled = {"LD_PRELOAD": str(BUILD / "tests/backend/libspoiled_tcp.so"), "LOCKSTEP_TRANSPORT": "tcp"}
    done = run_two(tmp_path, "import lockstep" + SUM_OF_RANKS, **spoiled)
    assert re.search(r"start-up test: over TCP, the transfer between rank 0 .* gave wrong data", done.stderr)
    assert done.returncode == 1
    assert run_two(tmp_path, "import lockstep" + SUM_OF_RANKS, **spoiled, LOCKSTEP_STARTUP_TEST="0").returncode == 0
