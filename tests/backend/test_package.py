"""The package as a user meets it: the DDP example under torchrun."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import lockstep

PACKAGE = Path(lockstep.__file__).parent
EXAMPLE = Path(__file__).resolve().parents[2] / "examples/ddp_backend.py"


def losses_of(script):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    variables = {"PYTHONPATH": str(PACKAGE.parent), "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command += ["--local-addr=127.0.0.1", script]
    output = subprocess.check_output(command, env=os.environ | variables, text=True, timeout=120)
    return [float(line.split()[-1]) for line in output.splitlines()]


def test_the_example_learns_as_it_does_on_gloo(tmp_path):
    stock = tmp_path / "stock.py"
    stock.write_text(EXAMPLE.read_text().replace("import lockstep", "").replace('"lockstep"', '"gloo"'))
    losses = losses_of(EXAMPLE)
    assert losses[-1] < losses[0] / 10
    assert losses == pytest.approx(losses_of(stock), abs=3e-6)
