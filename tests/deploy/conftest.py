from dataclasses import dataclass
from pathlib import Path

import jobs
import machines
import pytest

JOB = """
model = "two-tower"
data = "ratings.csv"
device = "cpu"
exact = true
batch = 64
micro-batch = 16
threads = 1
dim = 8
history = 2
steps = 200
eval-every = 200
timeout = 150
"""


@dataclass
class Job:
    file: Path
    hash: str  # Of its unbroken run on one worker.


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """The one job file that every launcher is given."""
    folder = tmp_path_factory.mktemp("job")
    jobs.write_ratings(folder / "ratings.csv")
    (folder / "job.toml").write_text(JOB)
    alone = machines.Process([jobs.WORKER, folder / "job.toml", f"--out={folder}/alone"], folder / "alone.log")
    assert alone.wait(jobs.TIMEOUT) == 0, alone.output
    return Job(folder / "job.toml", jobs.Run(folder / "alone").hash)


@pytest.fixture
def network(tmp_path):
    with machines.network(tmp_path, 8) as made:
        yield made
