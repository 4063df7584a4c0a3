"""`lockstep bench dense` under each launcher, and the frame of bench/compare. Nothing here judges a time."""

import json
import subprocess
from pathlib import Path

import needs
import pytest
from comparison.hosts import bridged_hosts
from comparison.lab import Lab, RunFailed, mpirun, run_json, run_together
from comparison.results import Comparison, Figure
from jobs import BUILD, TIMEOUT

LAB = Lab(BUILD, rounds=1, seconds=0.01)
MIB = 1 << 20


@pytest.fixture
def hosts():
    with needs.hosts(2, rate="1gbit") as made:
        yield made


@pytest.mark.parametrize(("transport", "algorithm"), [("shm", "direct"), ("tcp", "ring"), ("mpi", "ring")])
def test_under_mpirun_it_shows_mpi_beside_ours(transport, algorithm):
    report = run_json([[*mpirun(2), *LAB.bench("dense", "--bytes=1MiB", f"--transport={transport}")]])
    assert (report["transport"], report["algorithm"], report["max_bytes_sent"]) == (transport, algorithm, MIB)
    assert report["p10_ms"] <= report["median_ms"] <= report["p90_ms"]
    assert [peer["algorithm"] for peer in report["peers"]] == ["MPI_Allreduce"]


def test_without_mpi_and_in_bfloat16():
    program, *arguments = LAB.bench("dense", "--bytes=3MiB", "--wire=bf16", "--own-buffer")
    report = run_json([[program, "run", "-n", "3", "--program", program, "--", *arguments]])
    assert (report["ranks"], report["max_bytes_sent"]) == (3, 2 * MIB)
    assert "peers" not in report


@pytest.mark.parametrize("flag", ["--bytes=3", "--transport=pigeon"])
def test_a_bad_flag_is_named_once(flag):
    done = subprocess.run([*mpirun(2), *LAB.bench("dense", flag)], capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 2
    assert done.stderr.count(flag.split("=")[0]) == 1


def test_hosts_with_two_ranks_each_take_two_levels(hosts):
    report = json.loads(LAB.run_on_hosts(hosts, LAB.bench("dense", "--bytes=1MiB"), ranks_per_host=2))
    assert (report["ranks"], report["transport"], report["algorithm"]) == (4, "shm+tcp", "two-level ring")


def test_shared_memory_is_refused_across_hosts(hosts):
    with pytest.raises(RunFailed, match="--transport shm needs all workers on one host"):
        LAB.run_on_hosts(hosts, LAB.bench("dense", "--transport=shm"))


def test_a_job_on_one_host_listens_on_loopback_alone(hosts):
    needs.programs("ss")
    program, *arguments = LAB.bench("dense", "--transport=tcp", "--calls=1000000", "--verbose")
    job = [*hosts[0].prefix, program, "run", "-n", "2", "--program", program, "--", *arguments]
    with subprocess.Popen(job, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("reaches rank 0" in line for line in process.stderr)
            (listing,) = run_together([[*hosts[0].prefix, "ss", "-Hltn"]])
        finally:
            process.terminate()
    addresses = [line.split()[3] for line in listing.splitlines()]
    assert len(addresses) == 3  # The coordinator and both ranks.
    assert all("127.0.0.1" in address for address in addresses)


def test_hosts_leave_nothing_behind(hosts):
    with bridged_hosts(1) as (host,):
        assert Path(f"/proc/{host.holder}").exists()
    assert not Path(f"/proc/{host.holder}").exists()


def test_a_target_is_judged_the_way_round_that_it_is_stated():
    fast, slow = Figure.exactly(1, "ms"), Figure.exactly(2, "ms")
    assert [Comparison("", fast, "", slow, times_better=target).met for target in (2, 2.1)] == [True, False]
    assert [Comparison("", slow, "", fast, within=target).met for target in (2, 1.9)] == [True, False]
    assert Comparison("", slow, "", fast, within=3).ratio == 2
