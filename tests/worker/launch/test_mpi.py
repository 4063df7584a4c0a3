"""One build under each MPI that scripts/setup provides, and under none."""

import ctypes.util
import os
import signal
import sys
import time

import jobs
import pytest
from doctor import about, examine
from jobs import BUILD, LOCKSTEP, TIMEOUT, wait_until
from processes import FOREVER, SAMPLE_WORKER, children_of, free_ports, is_running

VERSIONS = {"openmpi4": "Open MPI v4.", "openmpi5": "Open MPI v5.", "mpich": "MPICH Version: "}
EXACT = dict(exact=True, steps=10, batch=32, micro_batch=4, table_rows=50)
UNDER_HYDRA = dict(PMI_RANK="1", PMI_SIZE="2", MPI_LOCALRANKID="1")

each_mpi = pytest.mark.parametrize("mpi", VERSIONS)


def prefix(mpi):
    folder = jobs.ROOT / ".tools" / mpi
    if not (folder / "bin/mpirun").exists():
        pytest.skip(f"{folder} is missing; scripts/setup --tests makes it")
    return folder.resolve()


def mpirun(mpi, size, *command):
    flags = [] if mpi == "mpich" else ["--allow-run-as-root", "--oversubscribe"]
    return [prefix(mpi) / "bin/mpirun", *flags, "-np", size, *command]


@each_mpi
def test_the_collectives_are_right(start, mpi):
    job = start(*mpirun(mpi, 3, BUILD / "tests/bin/collectives_mpi_test"))
    assert job.wait(TIMEOUT) == 0, job.communicate()


@each_mpi
def test_the_benchmark_runs_mpi_allreduce_beside_ours(start, mpi):
    job = start(*mpirun(mpi, 2, LOCKSTEP, "bench", "dense", "--bytes=4KiB", "--device=cpu", "--calls=3"))
    output, errors = job.communicate(timeout=TIMEOUT)
    assert job.returncode == 0 and b"MPI_Allreduce" in output, errors


@each_mpi
def test_the_launchers_own_library_is_loaded_and_sigusr1_stops_the_job(start, mpi):
    job = start(*mpirun(mpi, 2, SAMPLE_WORKER, "transport=mpi", FOREVER))
    for rank in job.ranks(2):
        assert (rank["sum"], rank["transport"]) == (3, "mpi")
        with open(f"/proc/{rank['pid']}/maps") as maps:
            assert {os.path.dirname(line.split(maxsplit=5)[5]) for line in maps if "/libmpi.so" in line} == {
                str(prefix(mpi) / "lib")
            }
    job.send_signal(signal.SIGUSR1)
    assert job.end()[0] == 75


@each_mpi
def test_bad_input_is_printed_once(start, mpi):
    status, errors = start(*mpirun(mpi, 3, SAMPLE_WORKER, "problem=no such flag")).end()
    assert (status, errors.count("no such flag")) == (2, 1), errors


@each_mpi
def test_a_killed_rank_ends_the_job(start, mpi):
    job = start(*mpirun(mpi, 2, SAMPLE_WORKER, FOREVER))
    pids = [rank["pid"] for rank in job.ranks(2)]
    os.kill(pids[1], signal.SIGKILL)
    assert job.end()[0] not in (0, 75)
    wait_until(lambda: not any(map(is_running, pids)))


def test_open_mpi_5_lets_a_slow_save_end_if_the_job_is_recoverable(start, tmp_path):
    command = jobs.command(tmp_path, steps=10**9)
    job = start(*mpirun("openmpi5", 2, "--runtime-options", "recoverable", *command))
    jobs.Run(tmp_path).wait_for_step(2)
    lost, survivor = children_of(job.pid)
    os.kill(survivor, signal.SIGSTOP)
    os.kill(lost, signal.SIGKILL)
    time.sleep(1.5)  # Stands for a save that takes longer than mpirun would otherwise wait.
    os.kill(survivor, signal.SIGCONT)
    status, errors = job.end()
    assert status == 75 and jobs.Run(tmp_path).checkpoints, errors


@pytest.fixture(scope="module")
def hash_alone(tmp_path_factory):
    return jobs.train(tmp_path_factory.mktemp("alone"), **EXACT).hash


@each_mpi
@pytest.mark.parametrize("transport", ["auto", "mpi"])
def test_training_has_one_hash(start, tmp_path, hash_alone, mpi, transport):
    job = start(*mpirun(mpi, 2, *jobs.command(tmp_path, **EXACT), f"--transport={transport}"))
    status, errors = job.end()
    assert status == 0, errors
    assert (jobs.Run(tmp_path).hash, len(jobs.Run(tmp_path).summary["ranks"])) == (hash_alone, 2)


@each_mpi
def test_the_doctor_names_the_mpi_of_the_mpirun_on_the_path(start, mpi):
    found = about(examine(start, LOCKSTEP, PATH=f"{prefix(mpi)}/bin:{os.environ['PATH']}"), "MPI")
    assert found.startswith(VERSIONS[mpi]) and f"{prefix(mpi)}/lib/libmpi.so" in found


def test_the_doctor_finds_no_problem_in_a_missing_mpi(start):
    assert about(examine(start, LOCKSTEP, LOCKSTEP_LIBMPI="none"), "MPI").startswith("None")


def test_lockstep_libmpi_chooses_the_library(start):
    library = prefix("mpich") / "lib/libmpi.so.12"
    assert str(library) in about(examine(start, LOCKSTEP, LOCKSTEP_LIBMPI=str(library)), "MPI")


@pytest.mark.parametrize(
    ("library", "words"), [("/absent/libmpi.so", "does not load"), ("libm.so.6", "neither Open MPI's ABI nor MPICH's")]
)
def test_a_named_library_that_is_of_no_use_is_an_error(start, library, words):
    status, errors = start(SAMPLE_WORKER, LOCKSTEP_LIBMPI=library, **UNDER_HYDRA).end()
    assert status == 2 and f"LOCKSTEP_LIBMPI names '{library}'" in errors and words in errors, errors


def test_a_rank_without_mpi_says_what_it_looked_for(start):
    if ctypes.util.find_library("mpich") or ctypes.util.find_library("mpi") == "libmpi.so.12":
        pytest.skip("this host has MPICH on the loader's path")
    status, errors = start(SAMPLE_WORKER, LD_LIBRARY_PATH="", **UNDER_HYDRA).end()
    assert status == 2 and "has no libmpi.so.12 or libmpich.so.12" in errors and "--coordinator" in errors, errors


def test_ranks_that_cannot_reach_hydra_meet_without_mpi(start, coordinator):
    closes_descriptors = [sys.executable, "-c", "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"]
    job = start(*mpirun("mpich", 2, *closes_descriptors, SAMPLE_WORKER, f"coordinator={coordinator(2)[1]}"))
    assert [rank["sum"] for rank in job.ranks(2)] == [3, 3]
    assert job.end()[0] == 0


@pytest.mark.parametrize("mpi", ["openmpi5", "mpich"])
def test_without_mpi_ranks_meet_at_a_coordinator(start, coordinator, mpi):
    _, address = coordinator(2)
    job = start(*mpirun(mpi, 2, SAMPLE_WORKER, f"coordinator={address}"), LOCKSTEP_LIBMPI="none")
    assert [rank["sum"] for rank in job.ranks(2)] == [3, 3]
    assert job.end()[0] == 0


def test_without_mpi_its_transport_is_refused(start, coordinator):
    _, address = coordinator(2)
    job = start(*mpirun("mpich", 2, SAMPLE_WORKER, f"coordinator={address}", "transport=mpi"), LOCKSTEP_LIBMPI="none")
    status, errors = job.end()
    assert (status, errors.count("--transport mpi cannot work")) == (2, 1), errors


def test_without_mpi_ranks_meet_at_master_addr(start, tmp_path, hash_alone):
    address = dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_ports(1)[0]))
    status, errors = start(
        *mpirun("mpich", 2, *jobs.command(tmp_path, **EXACT)), LOCKSTEP_LIBMPI="none", **address
    ).end()
    assert status == 0, errors
    assert (jobs.Run(tmp_path).hash, len(jobs.Run(tmp_path).summary["ranks"])) == (hash_alone, 2)
