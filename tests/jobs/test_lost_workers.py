"""A worker is lost from a job that has no --min-workers: the rest name it, save the last step, and exit with 75."""

import os
import re
import signal
import subprocess
from pathlib import Path

import jobs
import pytest
from jobs import EVERYTHING, Run, fault, train
from processes import children_of

JOB = EVERYTHING | dict(exact=True, steps=12, batch=18, micro_batch=6)


def assert_continues_from(step, out, alone):
    assert Run(out).summary.items() >= dict(status="stopped", steps=step).items()
    run = train(out, 2, **JOB)
    assert f"Continuing after step {step}." in run.log
    assert run.hash == alone(**JOB).hash
    assert [line["step"] for line in run.steps] == list(range(1, JOB["steps"] + 1))


@pytest.mark.parametrize(
    ("name", "victim", "words", "settings"),
    [
        ("sigkill", 1, "died", dict(transport="shm")),
        ("sigkill", 0, "died", dict(transport="tcp")),
        pytest.param("sigstop", 0, "has been silent", dict(timeout=2), marks=pytest.mark.timing),
        pytest.param(
            "deadlock", 2, r"is alive but behind, in step 5", dict(stall_timeout=5, timeout=5), marks=pytest.mark.timing
        ),
    ],
)
def test_the_rest_name_the_lost_worker_and_save(tmp_path, alone, name, victim, words, settings):
    run = train(tmp_path, 3, status=75, env=fault(name, rank=victim, at=5), **JOB, **settings)
    for survivor in {0, 1, 2} - {victim}:
        assert re.search(rf"rank {survivor} of 3: rank {victim} \(.*\) {words}", run.log), run.log
    assert run.log.count("Saved step 4.") == 1
    assert_continues_from(4, tmp_path, alone)


@pytest.mark.timing
@pytest.mark.parametrize(("victim", "transport"), [(0, "auto"), (2, "mpi")])
def test_under_mpirun_the_step_is_saved_even_if_the_coordinators_host_dies(tmp_path, alone, victim, transport):
    env = fault("sigkill", rank=victim, at=5) | {"OMPI_MCA_odls_base_sigkill_timeout": 3}
    run = train(tmp_path, 3, status=137, env=env, mpirun=True, transport=transport, **JOB)
    assert re.search(rf"rank 1 of 3: rank {victim} \(.*died", run.log), run.log
    assert_continues_from(4, tmp_path, alone)


@pytest.mark.parametrize(
    ("lock", "saved"), [("", True), ("pid 7 on node-a\n5 2\n", False)], ids=["unreadable", "foreign"]
)
def test_the_save_is_never_skipped_in_silence(tmp_path, start, lock, saved):
    job = start(*jobs.command(tmp_path, 2, steps=10**9))
    Run(tmp_path).wait_for_step(2)
    (tmp_path / ".lock").write_text(lock)
    os.kill(children_of(job.pid)[0], signal.SIGKILL)
    status, log = job.end()
    assert (status, bool(Run(tmp_path).checkpoints), "does not save step" in log) == (75, saved, not saved), log


@pytest.mark.timing
def test_ranks_that_are_all_stuck_alike_say_so_and_end(tmp_path):
    run = train(tmp_path, 2, status=1, env=fault("deadlock", at=3), timeout=2, stall_timeout=2, startup_test=False)
    assert re.search(r"has made no progress for 4 s, in step 3 \(forward\), and ends itself", run.log), run.log


def test_the_rest_save_and_stop_when_fewer_than_min_workers_are_left(tmp_path, alone):
    run = train(tmp_path, 3, status=75, env=fault("sigkill", rank=0, at=5), min_workers=3, **JOB)
    assert "That leaves 2 workers, and --min-workers is 3." in run.log
    assert_continues_from(4, tmp_path, alone)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (dict(mpirun=True, min_workers=1), "cannot work under mpirun, which ends all ranks when one dies"),
        (dict(transport="mpi", min_workers=1), "MPI cannot replace a rank"),
        (dict(min_workers=3), "--min-workers is 3, but the job has only 2 workers"),
    ],
)
def test_min_workers_is_refused_where_it_cannot_work(tmp_path, settings, words):
    assert train(tmp_path, 2, status=2, **settings).log.count(words) == 1


def test_ctrl_c_saves_and_leaves_nothing_behind(tmp_path):
    def shared_memory_of(pids):
        maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in pids)
        return set(re.findall(r"/dev/shm/\S+", maps))

    command = jobs.command(tmp_path, 2, steps=10**9, min_workers=1)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as job:
        Run(tmp_path).wait_for_step(3)
        workers = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        files = shared_memory_of(workers)
        os.killpg(job.pid, signal.SIGINT)
        log = job.communicate(timeout=jobs.TIMEOUT)[1]
    assert (job.returncode, len(workers)) == (75, 2), log
    assert Run(tmp_path).checkpoints
    assert not [path for path in [*files, *(f"/proc/{pid}" for pid in workers)] if Path(path).exists()]
