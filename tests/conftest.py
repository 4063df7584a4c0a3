"""The environment of every test, the order of the files, and the fixtures that several folders use."""

import os
import re
import subprocess
import tempfile

import pytest

pytest.register_assert_rewrite("doctor", "elastic", "jobs", "processes")

import jobs  # noqa: E402
import needs  # noqa: E402
from processes import Process, read_line, with_dev_shm  # noqa: E402

# The suite may itself run in a scheduler's job or a pod, whose variables would make our workers its ranks.
OF_A_JOB = ("SLURM_", "PMI_", "PMIX_", "NCCL_", "TORCHELASTIC_", "MASTER_", "TF_CONFIG", "JOB_COMPLETION_INDEX")
OF_A_JOB += ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "LOCKSTEP_TOKEN", "PET_")
for name in [name for name in os.environ if name.startswith(OF_A_JOB)]:
    del os.environ[name]

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # These tests expect the CPU, and more workers than a host has cards.
# With cores to spare, pinned workers would warn of it.
os.environ.update(OMPI_MCA_hwloc_base_binding_policy="none", PRTE_MCA_hwloc_default_binding_policy="none")
os.environ["OMP_WAIT_POLICY"] = "passive"  # A spinning thread takes the core from the tests beside it.
os.environ["PATH"] += ":/usr/sbin:/sbin"
os.umask(0o022)  # Pods read the tests' files as another user.

collect_ignore = [] if needs.HAS_ZOO else ["zoo"]

# Side by side, each file goes whole to one process. These take longest, so they start first.
LONGEST_FILES = [
    "data_jobs",
    "accept",
    "exact",
    "checkpoints",
    "fit_jobs",
    "kubernetes",
    "training",
    "slurm",
    "survival",
]


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(LONGEST_FILES)}
    if "PYTEST_XDIST_WORKER" in os.environ:
        items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(scope="session", autouse=True)
def own_temporary_folder():
    """Each mpirun makes and removes a folder of one fixed name in $TMPDIR, so two that share it can fail to start."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["TMPDIR"] = folder
        yield


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The settings of two built-in models over small data."""
    folder = tmp_path_factory.mktemp("data")
    images, ratings = jobs.write_images(folder / "images"), jobs.write_ratings(folder / "ratings.csv")
    return {
        "cifar-cnn": dict(program=jobs.WORKER, model="cifar-cnn", data=images, batch=25, shift=1),
        "two-tower": dict(program=jobs.WORKER, model="two-tower", data=ratings, batch=100, dim=16, history=4),
    }


@pytest.fixture(scope="session")
def alone(tmp_path_factory):
    """The one-worker run of some settings, made once however many tests compare themselves with it."""
    made = {}

    def run(**settings):
        key = str(sorted(settings.items()))
        if key not in made:
            made[key] = jobs.train(tmp_path_factory.mktemp("alone"), **settings)
        return made[key]

    return run


@pytest.fixture
def start():
    """Starts a command with the keywords added to its environment, and kills it when the test ends."""
    started = []

    def start_process(*command, **variables):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(Process([str(word) for word in command], env=os.environ | variables, bufsize=0, **pipes))
        return started[-1]

    yield start_process
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def coordinator(start):
    """Starts a standalone coordinator, and returns its process and its address."""

    def start_coordinator(workers, *flags, **variables):
        process = start(jobs.COORDINATOR, "--listen", "127.0.0.1:0", "--workers", workers, *flags, **variables)
        return process, re.search(r"127\.0\.0\.1:\d+", read_line(process.stderr))[0]

    return start_coordinator


@pytest.fixture
def isolated(tmp_path):
    """A prefix that gives a command its own network, host name, process ids, /dev/shm and temporary folder."""
    needs.programs("mount")
    namespaces = needs.own_network("--uts", "--pid", "--kill-child", "--mount-proc")
    # MPI names its files after the user, the host and a process id, which are the same in each such namespace.
    return [*with_dev_shm(namespaces, "50%"), "env", f"TMPDIR={tmp_path}"]


@pytest.fixture
def two_hosts(isolated):
    """A prefix that runs a command as three ranks on two hosts."""
    needs.programs("nsenter", "hostname")
    needs.success_of("virtual links", *isolated, "sh", "-c", "ip link add type veth && ip link add type bridge")
    return [*isolated, jobs.ROOT / "tests/support/two_hosts.sh"]
