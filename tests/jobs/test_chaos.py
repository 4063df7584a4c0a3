"""Faults drawn from a seed, at random points of the step. LOCKSTEP_TEST_FAULTS=200 makes it the long run."""

import collections
import os
import random
import signal
import time

import elastic
import jobs
import needs
import pytest
from comparison.cluster import Cluster

HOST_OF_SLOT = [1, 1, 2, 3]  # So that shared memory and TCP are both in play. The coordinator has host 0.
SETTINGS = dict(eval_every=9, check_replicas_every=5)


class Chaos:
    def __init__(self, cluster, hosts, seed):
        self.cluster, self.hosts, self.random = cluster, hosts, random.Random(seed)
        self.command = elastic.worker(timeout=2, checkpoint_every=7, **SETTINGS)
        self.slots = [None] * len(HOST_OF_SLOT)

    def replace_dead_workers(self):
        for slot, process in enumerate(self.slots):
            if process is None or process.poll() is not None:
                assert process is None or process.returncode in (-signal.SIGKILL, 75), self.cluster.log_of(process)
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

    def run(self, count):
        faults = []
        while len(faults) < count:
            faults += self.random.sample(self.FAULTS, len(self.FAULTS))
        self.cluster.start_coordinator()
        for fault in faults[:count]:
            self.heal()
            self.pause()
            fault(self)
        self.heal()
        return collections.Counter(fault.__name__ for fault in faults[:count])


@pytest.mark.timing
def test_no_fault_changes_the_run(tmp_path):
    count = int(os.environ.get("LOCKSTEP_TEST_FAULTS", len(Chaos.FAULTS)))
    with (
        needs.hosts(max(HOST_OF_SLOT) + 1) as hosts,
        Cluster(jobs.BUILD, tmp_path, len(HOST_OF_SLOT), 1, hosts) as cluster,
    ):
        faults = Chaos(cluster, hosts, int(os.environ.get("LOCKSTEP_TEST_SEED", 1))).run(count)
        elastic.stop(cluster)
        log = cluster.all_logs()
        print(f"{cluster.latest()['step']} steps, {log.count('Going on after')} regroupings: {dict(faults)}")
    elastic.assert_undisturbed(cluster.out, log, **SETTINGS)
