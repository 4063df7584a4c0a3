"""Jobs with --min-workers, whose real processes are killed, frozen, cut off and replaced."""

import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import elastic
import jobs
import numpy as np
import pytest
from comparison.cluster import Cluster
from elastic import JOB, PACED, assert_undisturbed, worker
from jobs import Run, fault, train


def start(cluster, size, **settings):
    cluster.start_coordinator()
    for _ in range(size):
        cluster.start_worker(worker(**settings), **PACED)
    cluster.wait_for_a_step_on(size)


def end_and_compare(cluster, **settings):
    elastic.stop(cluster)
    assert_undisturbed(cluster.out, cluster.all_logs(), **settings)


@pytest.mark.parametrize(
    ("name", "victim", "words", "settings"),
    [
        ("sigkill", 0, "died", {}),
        ("sigkill", 2, "died", dict(transport="tcp")),
        pytest.param("sigstop", 0, "has been silent", dict(timeout=2), marks=pytest.mark.timing),
        pytest.param("deadlock", 1, "is alive but behind", dict(timeout=5, stall_timeout=5), marks=pytest.mark.timing),
    ],
)
def test_the_rest_go_on_and_redo_one_step(tmp_path, alone, name, victim, words, settings):
    job = JOB | dict(steps=20, batch=12)
    env = fault(name, rank=victim, at=5)
    run = train(tmp_path, 3, env=env, min_workers=2, max_restarts=0, **job, **settings)
    assert len(re.findall(rf"rank {victim} \(.*\) {words}", run.log)) == 1, run.log
    assert [(line["step"], line["workers"]) for line in run.steps] == [(n, 3 if n < 5 else 2) for n in range(1, 21)]
    assert run.hash == alone(**job).hash


def test_without_exact_the_batch_is_cut_anew(tmp_path, alone):
    job = dict(steps=20, model="matching", table_rows=50, optimizer="sgd")
    run = train(tmp_path, 3, env=fault("sigkill", rank=1, at=5), min_workers=1, max_restarts=0, **job)
    assert run.summary["workers"] == 2
    jobs.assert_close(run.weights, alone(**job).weights)


def test_lockstep_run_restarts_a_bounded_number_of_times(tmp_path):
    out, log = tmp_path / "out", tmp_path / "log"
    command = jobs.command(out, 2, min_workers=1, max_restarts=2, steps=10**9, **JOB)
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, env=os.environ | PACED) as job:
        try:
            for kills in range(3):
                jobs.wait_until(lambda: log.read_text().count("with 2 workers") == kills and Run(out).has_begun)  # noqa: B023
                os.kill(int((out / ".lock").read_text().split()[1]), signal.SIGKILL)
                jobs.wait_until(lambda: log.read_text().count("with 1 worker") > kills)  # noqa: B023
            jobs.wait_until(lambda: "is not started again: --max-restarts is 2" in log.read_text())
        finally:
            job.terminate()
    assert job.returncode == 75
    assert_undisturbed(out, log.read_text())


@pytest.mark.timing
def test_a_frozen_writer_that_wakes_writes_nothing_and_joins_anew(tmp_path):
    with Cluster(jobs.BUILD, tmp_path, 3, 2) as cluster:
        start(cluster, 3, timeout=2, checkpoint_every=1)
        frozen = cluster.writer()
        frozen.send_signal(signal.SIGSTOP)
        cluster.wait_for_a_step_on(2)
        cluster.wait_for_a_step_on(2)
        frozen.send_signal(signal.SIGCONT)
        cluster.wait_for_a_step_on(3)
        assert "was left out, and will join again with the others' state" in cluster.log_of(frozen)
        assert cluster.writer() is not frozen
        end_and_compare(cluster)


@pytest.mark.timing
def test_a_worker_that_trains_alone_learns_on_waking_that_it_was_replaced(tmp_path):
    with Cluster(jobs.BUILD, tmp_path, 1, 1) as cluster:
        start(cluster, 1, timeout=2, checkpoint_every=1)
        frozen, spare = cluster.workers[0], cluster.start_worker(worker(timeout=2), **PACED)
        cluster.wait_until(
            lambda: "joins it at a step's edge" in cluster.log_of(spare) and Run(cluster.out).checkpoints
        )
        frozen.send_signal(signal.SIGSTOP)
        cluster.wait_until(lambda: "Continuing after step" in cluster.log_of(spare))
        frozen.send_signal(signal.SIGCONT)
        cluster.wait_until(lambda: "was left out" in cluster.log_of(frozen))
        assert cluster.writer() is spare


def test_a_restart_that_comes_too_late_does_not_spoil_the_status(tmp_path):
    run = train(tmp_path, 2, env=fault("sigkill", rank=1, at=3), min_workers=1, steps=5)
    assert "restart 1 of at most 3" in run.log
    assert run.summary["status"] == "finished"


def test_a_newcomer_that_differs_is_turned_away_and_the_job_never_notices(tmp_path):
    with Cluster(jobs.BUILD, tmp_path, 2, 1) as cluster:
        start(cluster, 2)
        for command, variables, words in [
            (worker(lr=0.5), {}, "differ in --lr: 0.5 here; 0.001 there"),
            (worker(), dict(PROBE_FAULT="other-data"), "differ in their training data"),
        ]:
            newcomer = cluster.start_worker(command, **variables)
            assert newcomer.wait(jobs.TIMEOUT) == 2
            assert words in cluster.log_of(newcomer)
        assert "Group 2" not in cluster.log_of(cluster.coordinator)
        end_and_compare(cluster)


def connections_to(address):
    established = rf":{int(address.rpartition(':')[2]):04X} 01 "
    return sum(len(re.findall(established, table.read_text())) for table in Path("/proc/net").glob("tcp*"))


@pytest.mark.timing
@pytest.mark.parametrize("min_workers", [0, 2])
def test_the_coordinator_is_restarted_without_stopping_training(tmp_path, min_workers):
    with Cluster(jobs.BUILD, tmp_path, 3, min_workers) as cluster:
        start(cluster, 3)
        cluster.coordinator.kill()
        cluster.coordinator.wait()
        for _ in range(10):
            cluster.wait_for_a_step_on(3)
        cluster.start_coordinator()
        cluster.wait_until(lambda: "is back" in cluster.log_of(cluster.writer()))
        assert "Going on" not in cluster.all_logs()
        cluster.wait_until(lambda: connections_to(cluster.address) >= 3)  # Only rank 0 says that it is back.
        cluster.wait_for_a_step_on(3)
        lost = cluster.writer()
        lost.kill()
        if min_workers:
            cluster.wait_for_a_step_on(2)
            elastic.stop(cluster)
        assert [process.wait(jobs.TIMEOUT) for process in cluster.workers if process is not lost] == [75, 75]
        assert "died" in cluster.log_of(cluster.coordinator)
        assert_undisturbed(cluster.out, cluster.all_logs())


@pytest.mark.timing
def test_after_a_loss_the_rest_wait_for_a_coordinator_that_has_long_been_away(tmp_path):
    with Cluster(jobs.BUILD, tmp_path, 2, 1) as cluster:
        start(cluster, 2, timeout=5)  # This must outlast the 2 s between a worker's attempts to reconnect.
        cluster.coordinator.kill()
        time.sleep(5.5)
        cluster.workers[0].kill()
        time.sleep(0.5)
        cluster.start_coordinator()
        cluster.wait_for_a_step_on(1)


def test_sigterm_takes_workers_out_until_too_few_would_be_left(tmp_path):
    with Cluster(jobs.BUILD, tmp_path, 4, 2) as cluster:
        start(cluster, 4, leave_on_sigterm=True, eval_every=3)
        for left in (3, 2):
            leaver = cluster.writer() if left == 3 else next(p for p in cluster.workers[::-1] if p.poll() is None)
            leaver.terminate()
            assert leaver.wait(jobs.TIMEOUT) == 75
            assert "The others go on" in cluster.log_of(leaver)
            cluster.wait_for_a_step_on(left)
        assert cluster.log_of(cluster.coordinator).count("left, as SIGTERM asked it to") == 2
        cluster.writer().terminate()
        assert {process.wait(jobs.TIMEOUT) for process in [*cluster.workers, cluster.coordinator]} == {75}
        assert Run(cluster.out).summary["reason"] == "a signal asked for it"
        assert_undisturbed(cluster.out, cluster.all_logs(), eval_every=3)


@pytest.mark.parametrize("why", ["the flag is off", "another signal", "no coordinator"])
def test_a_signal_that_cannot_take_one_worker_out_stops_all(tmp_path, why):
    with Cluster(jobs.BUILD, tmp_path, 2, 1) as cluster:
        start(cluster, 2, leave_on_sigterm=why != "the flag is off")
        if why == "no coordinator":
            cluster.coordinator.kill()
            cluster.wait_until(lambda: "is gone" in cluster.log_of(cluster.writer()))
        cluster.writer().send_signal(signal.SIGUSR1 if why == "another signal" else signal.SIGTERM)
        assert [process.wait(jobs.TIMEOUT) for process in cluster.workers] == [75, 75]
        assert Run(cluster.out).summary["reason"] == "a signal asked for it"


@pytest.mark.timing
def test_a_stuck_worker_that_no_launcher_would_kill_ends_itself(tmp_path):
    with Cluster(jobs.BUILD, tmp_path, 2, 1) as cluster:
        cluster.start_coordinator()
        cluster.start_worker(worker(stall_timeout=5), **PACED)
        cluster.wait_until(lambda: "1 of 2" in cluster.log_of(cluster.coordinator))  # Or the other might start alone.
        stuck = cluster.start_worker(worker(timeout=2, stall_timeout=5), PROBE_FAULT="deadlock", PROBE_AT="9")
        cluster.wait_for_a_step_on(1)
        assert stuck.wait(jobs.TIMEOUT) == 1
        assert "is stuck, and ends itself" in cluster.log_of(stuck)


def test_a_supervisor_can_have_a_loss_count_as_a_failure(tmp_path):
    with Cluster(jobs.BUILD, tmp_path, 2) as cluster:
        cluster.start_coordinator()
        lost, survivor = (cluster.start_worker(worker(), LOCKSTEP_FAIL_AFTER_LOSS="1", **PACED) for _ in range(2))
        cluster.wait_for_a_step_on(2)
        lost.kill()
        assert survivor.wait(jobs.TIMEOUT) == 1
        assert Run(cluster.out).summary["status"] == "stopped" and Run(cluster.out).checkpoints


def test_regrouping_leaves_no_descriptor_thread_or_shared_memory_behind(tmp_path):
    """LOCKSTEP_TEST_REGROUPINGS=100 makes it the long run."""
    regroupings = int(os.environ.get("LOCKSTEP_TEST_REGROUPINGS", 6))

    def resources(process):
        folder = Path(f"/proc/{process.pid}")
        threads = 0  # Ours bear the process's name. gRPC names its own, and keeps as many as the load calls for.
        for task in (folder / "task").iterdir():
            with contextlib.suppress(OSError):
                threads += (task / "comm").read_text() == (folder / "comm").read_text()
        return len(os.listdir(folder / "fd")), threads, (folder / "maps").read_text().count("memfd:lockstep")

    with Cluster(jobs.BUILD, tmp_path, 3, 2) as cluster:

        def join_and_die():
            joiner = cluster.start_worker(worker())
            cluster.wait_for_a_step_on(3)
            joiner.kill()
            for _ in range(3):  # A group starts some of its threads only in its first steps.
                cluster.wait_for_a_step_on(2)

        cluster.start_coordinator()
        lasting = [cluster.coordinator, *(cluster.start_worker(worker()) for _ in range(2))]
        join_and_die()
        before = np.array([resources(process) for process in lasting])
        for _ in range(regroupings // 2):
            join_and_die()
        # The descriptors and threads that write a file go away in time, whereas a leak stays.
        cluster.wait_until(lambda: ([resources(process) for process in lasting] <= before + (2, 2, 0)).all())
