"""Starts whole jobs, and reads what they leave."""

import hashlib
import json
import os
import random
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LOCKSTEP_BUILD", ROOT / "build"))
LOCKSTEP = BUILD / "bin/lockstep"
COORDINATOR = BUILD / "bin/coordinator"
WORKER = BUILD / "bin/worker"  # It has the built-in models, so a test that runs it is marked needs.zoo.
PROBE = BUILD / "tests/bin/probe_worker"
TIMEOUT = 300  # Only a hang takes this many seconds, even when other tests share the cores.

# Every option of the probe's model whose result could depend on the number of workers.
EVERYTHING = dict(batch_norm=True, dropout=0.2, table_rows=50, rare_head=True, uneven_tokens=True, ema=0.9, clip_norm=1)
EVERYTHING |= dict(weight_decay=0.01, eval_samples=21)


def flags(settings):
    for key, value in settings.items():
        name = key.replace("_", "-")
        yield {True: f"--{name}", False: f"--no-{name}"}[value] if isinstance(value, bool) else f"--{name}={value}"


def command(out, workers=1, *, program=PROBE, job_file=None, mpirun=False, **settings):
    # With --balance, each worker's share of the batch, and so the rounding, would depend on the host's load.
    arguments = [f"--out={out}", *flags({"device": "cpu", "threads": 1, "balance": False} | settings)]
    if job_file:
        arguments.insert(0, job_file)
    if mpirun or settings.get("transport") == "mpi":
        return ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", str(workers), program, *arguments]
    if workers == 1:
        return [program, *arguments]
    return [LOCKSTEP, "run", "-n", str(workers), "--program", program, *arguments]


@dataclass
class Run:
    out: Path
    log: str = ""

    @property
    def summary(self):
        return json.loads((self.out / "summary.json").read_text())

    @property
    def lines(self):
        return [json.loads(line) for line in (self.out / "metrics.jsonl").read_text().splitlines()]

    @property
    def steps(self):
        return [line for line in self.lines if "eval" not in line]

    @property
    def losses(self):
        return [line["loss"] for line in self.steps]

    @property
    def weights(self):
        return load_file(self.out / "model.safetensors")

    @property
    def hash(self):
        return hashlib.sha256((self.out / "model.safetensors").read_bytes()).hexdigest()

    @property
    def checkpoints(self):
        return sorted((self.out / "checkpoints").glob("step-*.safetensors"))

    @property
    def has_begun(self):
        metrics = self.out / "metrics.jsonl"
        return metrics.exists() and metrics.stat().st_size > 0

    def wait_for_step(self, step):
        metrics = self.out / "metrics.jsonl"
        wait_until(lambda: metrics.exists() and metrics.read_text().count("\n") >= step)


def train(out, workers=1, *, status=0, env=None, **settings):
    """A keyword is a flag of the worker. Fails unless the job ends with `status`."""
    environment = os.environ | {key: str(value) for key, value in (env or {}).items()}
    done = subprocess.run(
        command(out, workers, **settings), env=environment, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert done.returncode == status, done.stderr
    return Run(Path(out), done.stderr)


def fault(name, rank=None, at=1):
    """The environment that makes the probe inject a fault. See tests/jobs/faults.h."""
    return {"PROBE_FAULT": name, "PROBE_AT": at} | ({} if rank is None else {"PROBE_RANK": rank})


def traced_samples(folder):
    return sorted(int(line) for trace in folder.iterdir() for line in trace.read_text().split())


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return result


def assert_close(weights, expected, tolerance=1e-4):
    """Each tensor's error is measured against that tensor's size."""
    assert weights.keys() == expected.keys()
    for name, values in expected.items():
        assert np.linalg.norm(weights[name] - values) <= tolerance * np.linalg.norm(values), name


def write_images(folder, train=240, test=40, side=12):
    """IDX files in which an image's class is the place of its bright stripe."""
    generator = np.random.default_rng(1)
    folder.mkdir(parents=True)
    for name, count in (("train", train), ("t10k", test)):
        labels = generator.integers(0, 4, count, dtype=np.uint8)
        images = generator.integers(0, 160, (count, side, side), dtype=np.uint8)
        images[np.arange(count), labels * (side // 4)] = 255
        for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (folder / f"{name}-{kind}-ubyte").write_bytes(header + array.tobytes())
    return folder


def write_ratings(path, rows=4000, users=60, items=400):
    """Each user keeps to the items of one of four tastes."""
    draw = random.Random(1).random  # The one method whose sequence Python promises to keep.
    lines = ["user,item"]
    for _ in range(rows):
        user = int(draw() * users)
        lines.append(f"{user},{user % 4 + 4 * int(draw() * draw() * (items // 4))}")
    path.write_text("\n".join(lines) + "\n")
    return path
