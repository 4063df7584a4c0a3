"""Workers with shards are lost, at chosen messages of a step and in the middle of saves."""

import os
import re
import signal

import elastic
import jobs
import pytest
from comparison.cluster import Cluster
from jobs import EVERYTHING, Run, fault, train
from safetensors import safe_open

SHARDED = dict(raw_ids=True, shard="all", check_replicas_every=2)
JOB = EVERYTHING | SHARDED | dict(model="shrunk", exact=True, steps=14, batch=18, micro_batch=6)
RESTORED = "every shard has its owners again"

# A rank of three, and its message from step 5's forward on: with the gradients, in the vote, with the weights, and
# around the callback. LOCKSTEP_TEST_FAULTS tries all.
KILLS = [(2, 8), (1, 12), (0, 13), (0, 14), (1, 15), (0, 19), (1, 17), (0, 21)]
if "LOCKSTEP_TEST_FAULTS" in os.environ:
    KILLS = [(rank, count) for rank in range(3) for count in range(1, 26)]


def kill_at(what, count, rank):
    return fault(f"kill-at-{what}", rank=rank, at=5) | {"PROBE_COUNT": count}


def test_a_kill_at_any_message_of_a_commit_costs_no_step(tmp_path, alone):
    logs = ""
    for rank, count in KILLS:
        env = kill_at("message", count, rank)
        run = train(tmp_path / f"{rank}-{count}", 3, env=env, transport="tcp", min_workers=2, max_restarts=0, **JOB)
        assert run.log.count("Training shrunk") == 1, run.log
        assert (run.hash, run.losses) == (alone(**JOB).hash, alone(**JOB).losses), run.log
        logs += run.log
    assert "missed the end of step 5, and makes it now" in logs


def test_survivors_that_cannot_talk_save_the_last_finished_step(tmp_path, alone):
    open_steps = 0
    for rank, count in KILLS:
        out = tmp_path / f"{rank}-{count}"
        run = train(out, 3, status=75, env=kill_at("message", count, rank), transport="tcp", **JOB)
        (saved,) = re.findall(r"Saved step (\d+)\.", run.log)
        assert int(saved) == len(run.steps) >= 4, run.log
        with safe_open(run.checkpoints[-1], "numpy") as file:
            open_steps += "open_step" in file.metadata()
        run = train(out, 2, **JOB | dict(shard="none" if count % 2 else "all"))
        assert f"Continuing after step {saved}." in run.log
        assert (run.hash, run.losses) == (alone(**JOB).hash, alone(**JOB).losses)
    assert open_steps > 0


@pytest.mark.timing
@pytest.mark.parametrize("victim", [0, 2])
def test_under_mpirun_a_kill_loses_no_finished_step(tmp_path, alone, victim):
    env = fault("sigkill", rank=victim, at=5) | {"OMPI_MCA_odls_base_sigkill_timeout": 3}
    train(tmp_path, 3, status=137, env=env, mpirun=True, **JOB)
    run = train(tmp_path, 2, **JOB)
    assert "Continuing after step 4." in run.log
    assert run.hash == alone(**JOB).hash


@pytest.mark.parametrize(("count", "victim"), [(3, 1), (9, 0), (24, 0)])
def test_a_kill_in_the_middle_of_a_save_costs_no_step(tmp_path, alone, count, victim):
    env = kill_at("sync", count, victim)
    run = train(tmp_path, 3, env=env, checkpoint_every=6, min_workers=2, max_restarts=0, **JOB)
    assert "Going on after step 6 with 2 workers" in run.log
    assert run.hash == alone(**JOB).hash


def test_losing_every_owner_returns_to_the_checkpoint(tmp_path, alone):
    job = JOB | dict(copies=1, checkpoint_every=3)
    run = train(tmp_path, 3, env=fault("sigkill", rank=1, at=5), min_workers=2, max_restarts=0, **job)
    assert "so the run returns to its last checkpoint" in run.log
    assert "Continuing after step 3." in run.log
    assert (run.hash, run.losses) == (alone(**JOB).hash, alone(**JOB).losses)


def test_a_step_that_lacks_a_shard_is_not_saved(tmp_path, alone):
    job = JOB | dict(copies=1, checkpoint_every=3)
    run = train(tmp_path, 3, status=75, env=fault("sigkill", rank=1, at=5), **job)
    assert "step 4 cannot be saved, as some of its shards are lost" in run.log
    run = train(tmp_path, 3, **job)
    assert "Continuing after step 3." in run.log
    assert run.hash == alone(**JOB).hash


def test_restored_copies_let_every_first_worker_be_lost_in_turn(tmp_path):
    with Cluster(jobs.BUILD, tmp_path, 3, 2) as cluster:
        cluster.start_coordinator()
        first = [cluster.start_worker(elastic.worker(**SHARDED), **elastic.PACED) for _ in range(3)]
        cluster.wait_for_a_step_on(3)
        for turn, victim in enumerate(first):
            victim.kill()
            cluster.wait_until(lambda: cluster.all_logs().count(RESTORED) == 2 * turn + 1)  # noqa: B023
            cluster.start_worker(elastic.worker(**SHARDED), **elastic.PACED)
            cluster.wait_until(lambda: cluster.all_logs().count(RESTORED) == 2 * turn + 2)  # noqa: B023
        elastic.stop(cluster)
        assert sorted(rank["held"]["shards"] for rank in Run(cluster.out).summary["ranks"]) == [20, 22, 22]
        elastic.assert_undisturbed(cluster.out, cluster.all_logs(), **SHARDED)


def test_a_worker_that_is_asked_to_leave_hands_on_its_only_copies(tmp_path):
    with Cluster(jobs.BUILD, tmp_path, 3, 2) as cluster:
        cluster.start_coordinator()
        for _ in range(3):
            leaver = cluster.start_worker(elastic.worker(copies=1, leave_on_sigterm=True, **SHARDED), **elastic.PACED)
        cluster.wait_for_a_step_on(3)
        leaver.send_signal(signal.SIGTERM)
        assert leaver.wait(jobs.TIMEOUT) == 75
        cluster.wait_for_a_step_on(2)
        elastic.stop(cluster)
        elastic.assert_undisturbed(cluster.out, cluster.all_logs(), **SHARDED)
