"""Launchers that need no scheduler, across two machines."""

import json
import os
import shlex
import signal
import sys

import jobs
import needs
import pytest
from jobs import TIMEOUT
from machines import wait_until

pytestmark = needs.zoo

NAMES = ["node-a", "node-b"]


@pytest.fixture
def on(network):
    hosts = dict(zip(NAMES, network.hosts, strict=False))
    network.publish(hosts)
    return {name: network.prefix(host, name) for name, host in hosts.items()}


def assert_trained(processes, out, job, hosts):
    for process in processes:
        assert process.wait(TIMEOUT) == 0, process.output
    run = jobs.Run(out)
    assert (run.hash, [rank["host"] for rank in run.summary["ranks"]]) == (job.hash, hosts)
    return run


def test_mpirun_with_a_host_file(network, on, job, tmp_path):
    (tmp_path / "hostfile").write_text("node-a slots=2\nnode-b slots=2\n")
    # Stands in for ssh. It enters node-b by way of /proc, so node-a must go on seeing the test's processes.
    agent = tmp_path / "agent"
    agent.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(on["node-b"])} sh -c "$*"\n')
    agent.chmod(0o755)
    on_a = [word for word in on["node-a"] if word != "--unshare-pid"]
    mpirun = ["mpirun", "--allow-run-as-root", "--hostfile", tmp_path / "hostfile", "--bind-to", "none"]
    mpirun += ["--mca", "plm_rsh_agent", agent, "--leave-session-attached"]
    process = network.start("mpirun", [*on_a, *mpirun, jobs.WORKER, job.file, f"--out={tmp_path}/run"])
    assert assert_trained([process], tmp_path / "run", job, sorted(NAMES * 2)).summary["transport"] == "shm+tcp"


def test_torchrun_without_python(network, on, job, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=node-a", "--no-python"]
    worker = [jobs.WORKER, job.file, f"--out={tmp_path}/run"]
    agents = [
        network.start(name, [*on[name], *torchrun, f"--node-rank={NAMES.index(name)}", *worker]) for name in NAMES
    ]
    assert_trained(agents, tmp_path / "run", job, NAMES)


def test_torchrun_restarts_though_each_host_counts_restarts_its_own_way(network, on, job, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=3", "--no-python"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=node-a:29400"]
    worker = [jobs.WORKER, job.file, f"--out={tmp_path}/run", "--stall-timeout=60"]
    agents = [network.start(name, [*on[name], *torchrun, *worker]) for name in NAMES]
    jobs.Run(tmp_path / "run").wait_for_step(1)
    [held], [lost] = (agent.workers for agent in agents)
    os.kill(held, signal.SIGSTOP)  # Its agent sees no failure, and so counts no restart.
    os.kill(lost, signal.SIGKILL)
    wait_until(lambda: "closing signal" in agents[0].output, lambda: agents[0].output)
    os.kill(held, signal.SIGKILL)
    assert_trained(agents, tmp_path / "run", job, NAMES)


def test_tf_config_with_a_late_chief_and_a_stranger(network, on, job, tmp_path):
    def start(log, name, task, token="open-sesame"):
        config = {"cluster": {"chief": ["node-b:2222"], "worker": ["node-a:2222"]}, "task": {"type": task, "index": 0}}
        environment = os.environ | {"TF_CONFIG": json.dumps(config), "LOCKSTEP_TOKEN": token}
        return network.start(log, [*on[name], jobs.WORKER, job.file, f"--out={tmp_path}/run"], environment)

    stranger = start("stranger", "node-a", "worker", token="another job's")
    wait_until(lambda: "node-b:2222" in stranger.output, lambda: stranger.output)
    chief = start("chief", "node-b", "chief")
    assert stranger.wait(TIMEOUT) == 2
    assert "refused this worker's token" in stranger.output
    assert_trained([start("worker", "node-a", "worker"), chief], tmp_path / "run", job, NAMES[::-1])


@pytest.mark.parametrize("shared", [True, False])
def test_a_job_without_a_token_makes_one_where_its_hosts_share_the_folder(network, on, tmp_path, shared):
    def start(rank, out):
        variables = os.environ | dict(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="node-a", MASTER_PORT="29500")
        return network.start(NAMES[rank], [*on[NAMES[rank]], *jobs.command(tmp_path / out, steps=2)], variables)

    workers = [start(0, "run"), start(1, "run" if shared else "elsewhere")]
    assert [worker.wait(TIMEOUT) for worker in workers] == [0, 0], workers[0].output
    assert ("anyone on the network can read" in workers[0].output) == (not shared)
