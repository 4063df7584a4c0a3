"""The start-up test in real processes. On GPUs the cards are the CPU, and NCCL is the stand-in with a broken path."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import processes
import pytest
from jobs import BUILD, LOCKSTEP, TIMEOUT, wait_until
from processes import SAMPLE_WORKER, children_of, is_running, says_how_to_enlarge_dev_shm, with_dev_shm

pytestmark = pytest.mark.quick

FALLBACK_WORKER = BUILD / "tests/bin/fallback_worker"
needs_nccl = pytest.mark.skipif(not FALLBACK_WORKER.exists(), reason="built without CUDA")


def mpirun(size, program=FALLBACK_WORKER):
    return processes.mpirun(size, program)


def lockstep_run(size, program=FALLBACK_WORKER):
    return processes.lockstep_run(size, program)


def connect(start, command, flaw="", **variables):
    """Returns how the ranks ended up connected, and the log."""
    job = start(*command, **{"NCCL_STAND_IN_FLAW": flaw, "LOCKSTEP_PROGRAM": str(FALLBACK_WORKER)} | variables)
    output, errors = job.communicate(timeout=TIMEOUT)
    assert job.returncode == 0, errors.decode()
    ranks = [json.loads(line) for line in output.splitlines()]
    assert {(rank["sum"], rank["children"]) for rank in ranks} == {(len(ranks) * (len(ranks) + 1) // 2, 0)}
    (connection,) = {(rank["transport"], rank["disabled"]) for rank in ranks}
    return connection, errors.decode()


def names_the_pair(line):
    return "between rank 1 (" in line and "and rank 3 (" in line


def fallbacks(log):
    return [line for line in log.splitlines() if "Falling back" in line]


@needs_nccl
@pytest.mark.parametrize("launcher", [mpirun, lockstep_run])
@pytest.mark.parametrize(
    ("broken", "connection", "count"),
    [("p2p", ("nccl", "1"), 1), ("shm", ("nccl", "11"), 2), ("net", ("staged shm", ""), 3)],
)
def test_wrong_data_is_named_and_avoided(start, launcher, broken, connection, count):
    found, log = connect(start, launcher(4), f"corrupt 3 1 {broken}")
    assert (found, len(fallbacks(log))) == (connection, count), log
    assert all(names_the_pair(line) and "gave wrong data" in line for line in fallbacks(log)), log


@pytest.mark.timing
@needs_nccl
@pytest.mark.parametrize(("flaw", "words"), [("stall", "stalled"), ("crash", "was killed by signal 9")])
def test_a_stall_or_a_crash_is_named_and_avoided(start, flaw, words):
    connection, log = connect(start, [*lockstep_run(4), "hasty"], f"{flaw} 3 1 p2p")
    (line,) = fallbacks(log)
    assert connection == ("nccl", "1")
    assert names_the_pair(line) and words in line and "to NCCL without peer-to-peer" in line, line


@needs_nccl
def test_two_ranks_do_not_meet_the_flaw_and_keep_nccl_on_loopback(start):
    job = start(*lockstep_run(2), NCCL_STAND_IN_FLAW="stall 1 0 net", LOCKSTEP_PROGRAM=str(FALLBACK_WORKER))
    assert [(rank["transport"], rank["disabled"], rank["interface"]) for rank in job.ranks(2)] == [
        ("nccl", "", "=lo")
    ] * 2
    assert "start-up test" not in job.end()[1]


@needs_nccl
def test_nccl_is_not_kept_on_loopback_where_the_coordinator_lets_other_hosts_join(start, coordinator):
    _, address = coordinator(2, "--min-workers=1")
    workers = [
        start(FALLBACK_WORKER, LADDER_COORDINATOR=address, LOCKSTEP_PROGRAM=str(FALLBACK_WORKER)) for _ in range(2)
    ]
    assert [worker.ranks(1)[0]["interface"] for worker in workers] == ["", ""]


@needs_nccl
def test_what_the_user_has_disabled_is_not_tried(start):
    connection, log = connect(start, lockstep_run(4), "corrupt 3 1 shm", NCCL_P2P_DISABLE="1")
    assert (connection, len(fallbacks(log))) == (("nccl", "11"), 1)


@needs_nccl
def test_without_the_start_up_test_the_flaw_reaches_the_job(start):
    job = start(
        *lockstep_run(4), "untested", NCCL_STAND_IN_FLAW="corrupt 3 1 p2p", LOCKSTEP_PROGRAM=str(FALLBACK_WORKER)
    )
    status, log = job.end()
    assert status != 0 and not fallbacks(log)
    assert "rank 1 of 4 got a sum that lacks a rank's part" in log  # The flipped bit lies in the sum's seal.


@needs_nccl
def test_a_job_that_asked_for_nccl_fails_rather_than_leave_it(start):
    job = start(*lockstep_run(4), "nccl", NCCL_STAND_IN_FLAW="corrupt 3 1 net", LOCKSTEP_PROGRAM=str(FALLBACK_WORKER))
    status, log = job.end()
    assert status == 1
    assert any(names_the_pair(line) and "nothing to fall back to" in line for line in log.splitlines()), log


@needs_nccl
@pytest.mark.parametrize("program", ["/no/such/lockstep", "/bin/false"])
def test_without_a_probe_nccl_is_still_tested(start, program):
    connection, log = connect(start, lockstep_run(4), "corrupt 3 1 p2p", LOCKSTEP_PROGRAM=program)
    assert connection == ("staged shm", "")
    assert "cannot be tried in a child process" in log and program in log
    assert names_the_pair(fallbacks(log)[0])


@needs_nccl
def test_the_real_probe_is_found_beside_the_build(start):
    """It has no card to open, and says so."""
    job = start("env", "-u", "LOCKSTEP_PROGRAM", *lockstep_run(2), CUDA_VISIBLE_DEVICES="")
    status, log = job.end()
    assert status == 0
    assert f"'{LOCKSTEP.resolve()}': " in log and "select the card" in log, log


@pytest.mark.parametrize(
    "folder", ["lib", "lib/x86_64-linux-gnu", "python/lockstep", "lib/python3.11/site-packages/lockstep"]
)
def test_the_probe_is_found_from_a_library_in_another_program(tmp_path, folder):
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/lockstep").touch(0o755)
    library = shutil.copy(BUILD / "tests/bin/libprogram_finder.so", tmp_path / folder)
    # In a process of its own, as protobuf takes each copy's messages only once.
    ask = "import ctypes, sys; find = ctypes.CDLL(sys.argv[1]).found_lockstep_program; find.restype = ctypes.c_char_p"
    ask += "; print(find().decode())"
    assert subprocess.check_output([sys.executable, "-c", ask, library], text=True).strip() == str(
        tmp_path.resolve() / "bin/lockstep"
    )


@needs_nccl
def test_a_worker_lost_during_the_test_is_no_reason_to_fall_back(start):
    job = start(*lockstep_run(4), NCCL_STAND_IN_FLAW="stall 3 1 p2p", LOCKSTEP_PROGRAM=str(FALLBACK_WORKER))
    wait_until(lambda: sum(len(children_of(worker)) for worker in children_of(job.pid)) == 4)
    workers = children_of(job.pid)
    probes = [probe for worker in workers for probe in children_of(worker)]
    wait_until(lambda: all("nccl-stand-in" in Path(f"/proc/{probe}/maps").read_text() for probe in probes))
    os.kill(workers[2], signal.SIGKILL)
    status, log = job.end()
    assert (status, fallbacks(log)) == (1, [])
    assert f"pid {workers[2]}) died" in log
    wait_until(lambda: not any(map(is_running, probes)))


def test_a_small_dev_shm_does_not_matter_to_our_own_transport(start, isolated):
    job = start(*with_dev_shm(isolated), *lockstep_run(3, SAMPLE_WORKER))
    assert [(rank["sum"], rank["transport"]) for rank in job.ranks(3)] == [(6, "shm")] * 3
    assert job.end() == (0, "")


def test_mpi_is_steered_around_a_small_dev_shm(start, isolated):
    job = start(*with_dev_shm(isolated), *mpirun(3, SAMPLE_WORKER), "transport=mpi")
    assert [(rank["sum"], rank["transport"]) for rank in job.ranks(3)] == [(6, "mpi")] * 3
    status, log = job.end()
    assert status == 0
    assert "/dev/shm has 1 MiB free, and Open MPI needs up to 12.8 MiB" in log and says_how_to_enlarge_dev_shm(log), log


@needs_nccl
def test_a_bus_error_in_nccl_stays_in_the_probe(start, isolated):
    """The stand-in keeps its pipes in /dev/shm whatever its settings, and really overruns this one."""
    connection, log = connect(start, [*with_dev_shm(isolated, "256k"), *lockstep_run(4)])
    assert connection == ("staged shm", "")
    assert "Bus error" in fallbacks(log)[0]
    assert "/dev/shm has 256 KiB free, and NCCL needs up to 1 GiB" in fallbacks(log)[0] and says_how_to_enlarge_dev_shm(
        log
    ), log
