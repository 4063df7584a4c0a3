"""The shipped batch scripts, under the real Slurm of slurm_cluster.py."""

import os
import signal
from pathlib import Path

import jobs
import needs
import pytest
from machines import wait_until
from slurm_cluster import NODES, two_node_slurm

pytestmark = needs.zoo

SCRIPTS = jobs.ROOT / "deploy/slurm"


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with two_node_slurm(tmp_path_factory.mktemp("slurm")) as made:
        yield made


class Batch:
    def __init__(self, slurm, folder, script, *arguments, **variables):
        self.slurm, self.log, self.run = slurm, folder / "slurm.out", jobs.Run(folder / "run")
        size = ["--ntasks-per-node=2"] if script == "many-nodes" else []
        command = ["sbatch", "--parsable", f"--output={self.log}", *size, SCRIPTS / f"{script}.sbatch", *arguments]
        variables = {"LOCKSTEP_HOME": str(jobs.ROOT)} | variables
        self.id = slurm.run(*command, f"--out={self.run.out}", **variables).strip()

    def reaches(self, *states):
        def described():
            facts = self.slurm.describe(self.id)
            return facts["JobState"] in states and facts

        return wait_until(described, self.log.read_text)

    def end(self):
        facts = self.reaches("COMPLETED", "FAILED", "CANCELLED")
        return facts["ExitCode"], int(facts["Restarts"])

    def freeze_a_worker(self):
        """Holds the run in its early steps, however fast the machine."""
        self.run.wait_for_step(1)
        worker = [pid for node in NODES for pid in self.slurm.daemons[node].workers][-1]
        os.kill(worker, signal.SIGSTOP)
        return worker

    def scancel(self, *flags, expected):
        worker = self.freeze_a_worker()
        self.slurm.run("scancel", *flags, self.id)
        if expected == signal.SIGUSR1:  # Slurm itself wakes the processes of a job that it ends.
            wait_until(lambda: is_pending(worker, expected), self.log.read_text)
            os.kill(worker, signal.SIGCONT)


def is_pending(pid, number):
    mask = Path(f"/proc/{pid}/status").read_text().split("ShdPnd:")[1].split()[0]
    return int(mask, 16) >> (number - 1) & 1


@pytest.fixture
def submit(slurm, tmp_path):
    yield lambda *arguments, **variables: Batch(slurm, tmp_path, *arguments, **variables)
    slurm.run("scancel", "--partition=all")


@pytest.mark.parametrize(
    ("script", "launcher", "flags", "transport"),
    [
        ("many-nodes", "srun", [], "shm+tcp"),
        ("many-nodes", "pmix", ["--transport=mpi"], "mpi"),
        ("many-nodes", "mpirun", [], "shm+tcp"),
        ("one-node", "", ["-n", 2], "shm"),
    ],
)
def test_a_warned_job_is_requeued_and_ends_as_an_unbroken_one(slurm, submit, job, script, launcher, flags, transport):
    batch = submit(script, *flags, job.file, LOCKSTEP_LAUNCHER=launcher)
    batch.scancel("--batch", "--signal=USR1", expected=signal.SIGUSR1)  # What --signal=B:USR1@180 sends.
    assert batch.reaches("PENDING", "COMPLETED", "FAILED")["JobState"] == "PENDING", batch.log.read_text()
    assert batch.run.summary["status"] == "stopped"
    assert batch.run.checkpoints
    slurm.run("scontrol", "update", f"JobId={batch.id}", "StartTime=now+1")

    assert batch.end() == ("0:0", 1), batch.log.read_text()
    assert batch.run.hash == job.hash
    assert batch.run.summary["transport"] == transport
    hosts = [rank["host"] for rank in batch.run.summary["ranks"]]
    assert hosts == (sorted(NODES * 2) if script == "many-nodes" else hosts[:1] * 2)


@pytest.mark.parametrize(("script", "flags"), [("many-nodes", []), ("one-node", ["-n", 2])])
def test_a_killed_worker_costs_a_retry(submit, job, script, flags):
    batch = submit(script, *flags, job.file)
    os.kill(batch.freeze_a_worker(), signal.SIGKILL)
    assert batch.end() == ("0:0", 0), batch.log.read_text()
    assert batch.log.read_text().count("Starting it again") == 1
    assert batch.run.hash == job.hash


def test_a_cancelled_job_saves_and_stays_cancelled(submit, job):
    batch = submit("many-nodes", job.file)
    batch.scancel(expected=signal.SIGTERM)
    assert batch.end()[1] == 0
    assert batch.run.summary["status"] == "stopped", batch.log.read_text()


def test_a_job_that_is_preempted_with_a_grace_time_is_requeued(slurm, submit, job):
    batch = submit("many-nodes", job.file)
    batch.freeze_a_worker()  # Slurm wakes it.
    slurm.run("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
    assert batch.reaches("PENDING", "COMPLETED", "FAILED")["JobState"] == "PENDING", batch.log.read_text()
    assert batch.run.summary["status"] == "stopped"
    slurm.run("scontrol", "update", f"JobId={batch.id}", "StartTime=now+1")
    assert (batch.end(), batch.run.hash) == (("0:0", 1), job.hash), batch.log.read_text()


@pytest.mark.parametrize(("others", "ending"), [(0, "0:0"), (75, "137:0")])
def test_only_a_bad_end_of_the_others_cuts_rank_zero_short(submit, tmp_path, others, ending):
    stand_in = tmp_path / "build/bin/worker"
    stand_in.parent.mkdir(parents=True)
    stand_in.write_text(f'#!/bin/sh\n[ "$SLURM_PROCID" = 0 ] || exit {others}\nsleep {60 if others else 3}\n')
    stand_in.chmod(0o755)
    (tmp_path / "deploy").symlink_to(SCRIPTS.parent)
    batch = submit("many-nodes", LOCKSTEP_HOME=str(tmp_path), LOCKSTEP_STRAGGLER_SECONDS="1", LOCKSTEP_RETRIES="0")
    assert batch.end() == (ending, 0), batch.log.read_text()


def test_bare_srun_needs_neither_script_nor_token(slurm, job, tmp_path):
    slurm.run("srun", "--nodes=2", jobs.WORKER, job.file, f"--out={tmp_path}")
    run = jobs.Run(tmp_path)
    assert (run.hash, [rank["host"] for rank in run.summary["ranks"]]) == (job.hash, NODES)
