"""Trains the workloads, with Lockstep and with PyTorch. Cases share a folder, so each run happens only once."""

import functools
import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

import torch

from lockstep.accept import images, jobs, plain, plan, users_models
from lockstep.accept.compare import FP32, Tolerance, compare
from lockstep.accept.deepspeech2 import deepspeech2
from lockstep.accept.files import write_safetensors
from lockstep.accept.jobs import Job, Run
from lockstep.accept.machine import Machine
from lockstep.accept.outcome import require
from lockstep.accept.plain import Training
from lockstep.accept.tacotron2 import tacotron2
from lockstep.accept.two_tower import two_tower
from lockstep.accept.workload import Scale, Workload

Recipe = Callable[[Path, Scale], Workload]

RECIPES: dict[str, Recipe] = {
    "cifar-cnn": images.cifar_cnn,
    "resnet18": functools.partial(images.resnet, 18),
    "resnet50": functools.partial(images.resnet, 50),
    "two-tower": two_tower,
    "deepspeech2": deepspeech2,
    "tacotron2": tacotron2,
    "fit-cnn": users_models.cnn,
    "fit-lstm": functools.partial(users_models.language_model, users_models.PackedLstm),
    "fit-transformer": functools.partial(users_models.language_model, users_models.Transformer),
    "fit-sparse": users_models.click_model,
}


class Context:
    def __init__(self, machine: Machine, full_size: bool, folder: Path) -> None:
        self.machine, self.folder = machine, folder
        self.scale = Scale(machine.workers, full_size)

    def experiment(self, name: str, recipe: Recipe | None = None) -> "Experiment":
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        torch.set_num_threads(1)  # Timed cases raise it. On a busy machine, more threads are far slower.
        torch.default_generator.manual_seed(0)
        return Experiment(self.machine, folder, (recipe or RECIPES[name])(folder, self.scale))


class Experiment:
    """A workload, and the folder that has its data and its runs."""

    def __init__(self, machine: Machine, folder: Path, work: Workload) -> None:
        self.machine, self.folder, self.work = machine, folder, work
        write_safetensors(folder / "start.safetensors", work.model.weights())

    def start(self, name: str, workers: int, **changes: object) -> Job:
        run = Run(self.folder / name)
        settings = self.work.settings() | self.machine.settings()
        settings |= {"init": self.folder / "start.safetensors", "out": run.out, "cache": self.folder / "cache"}
        # NCCL takes seconds to start, and the start-up test starts it twice. Cases that want it turn it on.
        settings |= {"seed": plan.SEED, "startup_test": False} | changes
        if self.work.built_in:
            return Job(self.machine, workers, jobs.worker(settings | {"eval_data": settings["data"]}), run)
        torch.save((self.work, settings), spec := self.folder / f"{name}.orders")
        return Job(self.machine, workers, jobs.script("fit", spec), run)

    def train(self, workers: int, **changes: object) -> Run:
        name = "run-" + hashlib.sha256(repr((workers, changes)).encode()).hexdigest()[:8]
        run, done = Run(self.folder / name), self.folder / f"{name}.whole"
        if not done.exists():
            shutil.rmtree(run.out, ignore_errors=True)
            self.start(name, workers, **changes).end()
            shutil.rmtree(run.out / "checkpoints", ignore_errors=True)  # They would add up to gigabytes.
            done.touch()
        device, busy = run.summary["device"], sum(rank["samples"] > 0 for rank in run.summary["ranks"])
        require((device, busy) == (self.machine.device, workers), f"it ran on {busy} of {workers} workers, on {device}")
        return run

    @functools.cached_property
    def pytorch(self) -> Training:
        """Use this only after the case's jobs, since it takes the first GPU, which may be in exclusive mode."""
        path = self.folder / "pytorch.pt"
        if not path.exists():
            device = torch.device("cuda:0" if self.machine.device == "cuda" else "cpu")
            torch.save(plain.train(self.work, device), f"{path}.part")
            Path(f"{path}.part").rename(path)
        training: Training = torch.load(path, weights_only=False)
        return training

    def error_of(self, training: Training, tolerance: Tolerance = FP32) -> float:
        return compare(self.work.model, training, self.pytorch, tolerance)
