"""A real Slurm on this machine: a controller and two nodes, each a machine of machines.py.

As root, `PYTHONPATH=bench:tests/support python tests/deploy/slurm_cluster.py [COMMAND...]` runs a command or a shell
beside the controller. The cluster ends with it, and touches no Slurm that the machine may have. Its GPUs are names.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jobs
import machines
import needs

NODES = ["node08", "node09"]

# Nobody else can reach this network, so there is no munge.
SETTINGS = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
StateSaveLocation={folder}/head
SlurmctldPidFile={folder}/head/pid
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n/pid
TmpFS={folder}/%n
NodeName=node[08-09] CPUs=32 Gres=gpu:4
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=all Nodes=ALL Default=YES GraceTime=600
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


class Slurm:
    def __init__(self, network):
        folder = network.folder
        self.head = network.hosts[0]
        names = dict(zip(["head", *NODES], network.hosts, strict=True))
        network.publish(names)
        (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")
        for number in range(4):
            (folder / f"gpu{number}").symlink_to("/dev/null")
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("SLURM", "SBATCH", "SRUN"))}
        self.environment = inherited | {"SLURM_CONF": str(folder / "slurm.conf")}
        self.environment |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        self.environment.pop("LOCKSTEP_TOKEN", None)
        self.prefix = network.prefix(self.head, "head")
        self.daemons = {}
        for name, host in names.items():
            (folder / name).mkdir()
            daemon = shutil.which("slurmctld" if name == "head" else "slurmd")
            self.daemons[name] = network.start(name, [*network.prefix(host, name), daemon, "-D"], self.environment)
            if name == "head":
                self.wait_until(lambda: "Running as primary" in self.daemons["head"].output)
        self.wait_until(
            lambda: self.run("sinfo", "--partition=all", "--noheader", "--format=%D %t").split() == ["2", "idle"]
        )

    def wait_until(self, condition):
        return machines.wait_until(condition, lambda: "\n".join(each.output for each in self.daemons.values()))

    def run(self, *command, **variables):
        words = [*self.prefix, *map(str, command)]
        done = subprocess.run(
            words,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=jobs.TIMEOUT,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def describe(self, job):
        return dict(word.partition("=")[::2] for word in self.run("scontrol", "show", "job", job).split())


@contextlib.contextmanager
def two_node_slurm(folder):
    needs.programs("slurmctld", "slurmd", "sbatch")
    with machines.network(folder, 3) as network:
        yield Slurm(network)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, two_node_slurm(Path(scratch)) as slurm:
        sys.exit(subprocess.call([*slurm.prefix, *(sys.argv[1:] or ["bash"])], env=slurm.environment))
