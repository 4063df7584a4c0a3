"""Faults drawn from a seed, at random points of the step. LOCKSTEP_TEST_FAULTS=200 makes it the long run."""

import collections
import os
import random
import signal
import subprocess
import sys
import time

import elastic
import jobs
import needs
import pytest
from comparison.cluster import Cluster
from processes import children_of, is_running

HOST_OF_SLOT = [1, 1, 2, 3]  # So that shared memory and TCP are both in play. The coordinator has host 0.
SETTINGS = dict(eval_every=9, check_replicas_every=5)


class Chaos:
    STATUSES = (-signal.SIGKILL, 75)

    def __init__(self, cluster, hosts, command):
        self.cluster, self.hosts, self.command = cluster, hosts, command
        self.random = random.Random(int(os.environ.get("LOCKSTEP_TEST_SEED", 1)))
        self.slots = [None] * len(HOST_OF_SLOT)

    def replace_dead_workers(self):
        for slot, process in enumerate(self.slots):
            if process is None or process.poll() is not None:
                assert process is None or process.returncode in self.STATUSES, self.cluster.log_of(process)
                self.slots[slot] = self.cluster.start_worker(self.command, HOST_OF_SLOT[slot], **elastic.PACED)

    def heal(self):
        before = self.cluster.latest()["step"]

        def is_whole():
            self.replace_dead_workers()
            now = self.cluster.latest()
            return now["step"] > before + 1 and now["workers"] == len(self.slots)

        self.cluster.wait_until(is_whole)

    def pause(self, most=0.03):
        time.sleep(self.random.uniform(0, most))

    def victim(self):
        """Rank 0 more often than its share, as it has the most to lose."""
        living = [process for process in self.slots if process.poll() is None]
        writer = self.cluster.writer()
        return writer if self.random.random() < 0.3 and writer in living else self.random.choice(living)

    def kill(self):
        victim = self.victim()
        victim.kill()
        victim.wait()

    def kill_while_regrouping(self):
        self.kill()
        self.pause()
        self.kill()

    def kill_while_one_joins(self):
        self.kill()
        self.cluster.wait_for_a_step_on(len(self.slots) - 1)
        groups = self.cluster.log_of(self.cluster.coordinator).count("joins as rank")
        self.replace_dead_workers()
        self.cluster.wait_until(lambda: self.cluster.log_of(self.cluster.coordinator).count("joins as rank") > groups)
        self.pause()
        self.kill()

    def freeze(self):
        victim = self.victim()
        victim.send_signal(signal.SIGSTOP)
        self.cluster.wait_for_a_step_on(len(self.slots) - 1)
        self.pause()
        victim.send_signal(signal.SIGCONT)

    def freeze_for_about_the_timeout(self):
        victim = self.random.choice([self.victim(), self.cluster.coordinator])
        victim.send_signal(signal.SIGSTOP)
        time.sleep(self.random.uniform(1.2, 2.4))
        victim.send_signal(signal.SIGCONT)

    def restart_coordinator(self, meanwhile=lambda: None):
        self.cluster.coordinator.kill()
        self.cluster.coordinator.wait()
        meanwhile()
        self.pause(0.2)
        self.cluster.start_coordinator()

    def kill_while_the_coordinator_is_away(self):
        self.restart_coordinator(self.kill)

    def restart_coordinator_while_regrouping(self):
        self.kill()
        self.pause(0.01)
        self.restart_coordinator()

    def partition(self):
        host = self.random.choice(HOST_OF_SLOT)
        self.hosts[host].configure("ip", "link set eth0 down")
        self.cluster.wait_for_a_step_on(len(self.slots) - HOST_OF_SLOT.count(host))
        self.pause(0.5)
        self.hosts[host].configure("ip", "link set eth0 up")

    FAULTS = (
        kill,
        kill_while_regrouping,
        kill_while_one_joins,
        freeze,
        freeze_for_about_the_timeout,
        restart_coordinator,
        kill_while_the_coordinator_is_away,
        restart_coordinator_while_regrouping,
        partition,
    )

    def run(self):
        """Returns all that the job has said."""
        count = int(os.environ.get("LOCKSTEP_TEST_FAULTS", len(self.FAULTS)))
        faults = []
        while len(faults) < count:
            faults += self.random.sample(self.FAULTS, len(self.FAULTS))
        self.cluster.start_coordinator()
        for fault in faults[:count]:
            self.heal()
            self.pause()
            fault(self)
        self.heal()
        elastic.stop(self.cluster)
        log = self.cluster.all_logs()
        tally = dict(collections.Counter(fault.__name__ for fault in faults[:count]))
        print(f"{self.cluster.latest()['step']} steps, {log.count('Going on after')} regroupings: {tally}")
        return log


class ChaosWithLoaders(Chaos):
    STATUSES = (*Chaos.STATUSES, 1)

    def loader_of(self, worker):
        """Returns its supervisor too."""
        (supervisor,) = children_of(worker.pid)
        (loader,) = filter(is_running, children_of(supervisor))
        return supervisor, loader

    def harm_loader(self, worker, number):
        warnings = self.cluster.log_of(worker).count("is replaced")
        os.kill(self.loader_of(worker)[1], number)
        self.cluster.wait_until(lambda: self.cluster.log_of(worker).count("is replaced") > warnings)

    def kill_loader(self):
        self.harm_loader(self.victim(), signal.SIGKILL)

    def freeze_loader(self):
        self.harm_loader(self.victim(), signal.SIGSTOP)

    def lose_supervisor_and_loader(self, number):
        worker = self.victim()
        supervisor, loader = self.loader_of(worker)
        os.kill(supervisor, number)
        os.kill(loader, signal.SIGKILL)
        self.cluster.wait_until(lambda: worker.poll() is not None)
        assert worker.returncode == 1
        assert "no loader process can be started" in self.cluster.log_of(worker)

    def kill_supervisor_and_loader(self):
        self.lose_supervisor_and_loader(signal.SIGKILL)

    def freeze_supervisor_and_kill_loader(self):
        self.lose_supervisor_and_loader(signal.SIGSTOP)

    FAULTS = (kill_loader, freeze_loader, kill_supervisor_and_loader, freeze_supervisor_and_kill_loader)
    if "LOCKSTEP_TEST_FAULTS" in os.environ:  # Each new Python takes seconds.
        FAULTS += Chaos.FAULTS


class ChaosWithShards(Chaos):
    """A fault may come before the last one's copies are restored, so the run may return to a checkpoint."""

    def heal(self):
        super().heal()
        self.cluster.wait_until(lambda: jobs.Run(self.cluster.out).checkpoints)

    def kill_while_saving(self):
        def folders():
            return set(self.cluster.out.glob("checkpoints/shards-*"))

        before = folders()
        self.cluster.wait_until(lambda: folders() - before)
        self.kill()

    def kill_while_restoring(self):
        self.kill()
        self.cluster.wait_for_a_step_on(len(self.slots) - 1)
        self.kill()

    FAULTS = (*Chaos.FAULTS, kill_while_saving, kill_while_restoring)


@pytest.fixture
def cluster_and_hosts(tmp_path):
    with (
        needs.hosts(max(HOST_OF_SLOT) + 1) as hosts,
        Cluster(jobs.BUILD, tmp_path, len(HOST_OF_SLOT), 1, hosts) as cluster,
    ):
        yield cluster, hosts


@pytest.mark.timing
def test_no_fault_changes_the_run(cluster_and_hosts):
    log = Chaos(*cluster_and_hosts, elastic.worker(timeout=2, checkpoint_every=7, **SETTINGS)).run()
    elastic.assert_undisturbed(cluster_and_hosts[0].out, log, **SETTINGS)


@pytest.mark.timing
def test_no_fault_changes_a_sharded_run(cluster_and_hosts):
    settings = SETTINGS | dict(model="shrunk", raw_ids=True, shard="all")
    log = ChaosWithShards(*cluster_and_hosts, elastic.worker(timeout=2, checkpoint_every=7, **settings)).run()
    print({words: log.count(words) for words in ("missed the end", "returns to its last checkpoint")})
    elastic.assert_undisturbed(cluster_and_hosts[0].out, log, may_fall_back=True, **settings)


@pytest.mark.timing
def test_no_fault_changes_a_scripts_run(cluster_and_hosts):
    settings = SETTINGS | dict(exact=True, batch=16, micro_batch=2, ema=0.9, clip_norm=1, device="cpu")
    script = [
        "env",
        f"PYTHONPATH={jobs.BUILD / 'python'}",
        sys.executable,
        jobs.ROOT / "tests/python/elastic_script.py",
    ]
    script += jobs.flags(settings)
    log = ChaosWithLoaders(*cluster_and_hosts, [*script, "--steps=1000000000", "--timeout=2", "--no-balance"]).run()
    assert log.count("Training Tagger") == 1, "the run fell back on a checkpoint"

    out = cluster_and_hosts[0].out
    runs = [jobs.Run(out), jobs.Run(out.with_name("calm"))]
    steps = runs[0].summary["steps"] + 1
    for run in runs:
        subprocess.run([*script, f"--steps={steps}", f"--out={run.out}"], check=True, capture_output=True)
    assert runs[0].hash == runs[1].hash
