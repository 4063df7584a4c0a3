"""`lockstep bench sparse` and `bench project`. Nothing here judges a time."""

import subprocess

import numpy as np
import pytest
from comparison.gloo_sparse import skewed_ids
from comparison.lab import Lab, mpirun, run_json
from jobs import BUILD, TIMEOUT

LAB = Lab(BUILD, rounds=1, seconds=0.01)
LOAD = ["--rows=50000", "--dim=7", "--ids=20000"]


def bench(*arguments):
    return subprocess.run(
        [LAB.program("lockstep"), "bench", *arguments], capture_output=True, text=True, timeout=TIMEOUT
    )


@pytest.mark.parametrize(("scheme", "transport"), [("all-gather", "mpi"), ("hashed-owners", "shm"), ("dense", "tcp")])
def test_the_projection_holds_for_real_processes(scheme, transport):
    report = run_json([[*mpirun(4), *LAB.bench("sparse", *LOAD, f"--scheme={scheme}", f"--transport={transport}")]])
    projections = run_json([[LAB.program("lockstep"), "bench", "project", *LOAD, "--json"]])["projections"]
    assert [one["ranks"] for one in projections] == [2**power for power in range(1, 11)]
    assert report["algorithm"] == scheme
    assert report["union_rows"] == pytest.approx(projections[1]["union_rows"], rel=0.02)
    assert report["max_bytes_sent"] == pytest.approx(projections[1][scheme]["bytes"], rel=0.04)


def test_gloo_is_given_the_same_ids():
    report = run_json([[*mpirun(2), *LAB.bench("sparse", *LOAD)]])
    assert report["union_rows"] == len(np.union1d(*(skewed_ids(rank, 50000, 20000).numpy() for rank in range(2))))


def test_the_smallest_load_runs_and_projects():
    smallest = ["--rows=1", "--dim=1", "--ids=1"]
    assert run_json([LAB.bench("sparse", *smallest)])["union_rows"] == 1
    output = bench("project", *smallest).stdout
    assert output.startswith("Projections") and output.splitlines()[-1].split()[:2] == ["1024", "1"]


@pytest.mark.parametrize(
    ("command", "flag"),
    [("sparse", "--rows=0"), ("sparse", "--scheme=pigeon"), ("project", "--ids=-1"), ("project", "--gbit=nan")],
)
def test_a_bad_flag_is_named(command, flag):
    done = bench(command, flag)
    assert done.returncode == 2
    assert flag.split("=")[0] in done.stderr
