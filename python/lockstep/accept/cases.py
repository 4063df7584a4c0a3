"""The cases. Each returns its `Outcome` if all is right, and else raises `Wrong` or `Skipped`."""

import dataclasses
import hashlib
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import torch

from lockstep.accept import backend, gpu_cases, images, jobs
from lockstep.accept.compare import FP32, Tolerance
from lockstep.accept.experiment import RECIPES, Context, Experiment
from lockstep.accept.files import read_safetensors
from lockstep.accept.jobs import STOPPED, Job, Run
from lockstep.accept.outcome import Outcome, Skipped, Wrong, require
from lockstep.accept.plain import Training
from lockstep.accept.predictions import predict
from lockstep.accept.workload import Scale, Workload

ONE_OF_EACH_KIND = ("cifar-cnn", "resnet18", "two-tower")


def _within(error: float) -> str:
    return f"updates within {error:.1e} of PyTorch's"


def _compare_with_pytorch(experiment: Experiment, train: Callable[[int], Training]) -> Outcome:
    """The PyTorch loop has all the workers' cores, but only one GPU. So on GPUs, a single worker is timed."""
    machine, batch = experiment.machine, experiment.work.batch
    torch.set_num_threads(machine.pytorch_threads)
    trainings = [train(workers) for workers in ([machine.workers, 1] if machine.cards else [machine.workers])]
    detail = _within(max(map(experiment.error_of, trainings)))
    if machine.cards:
        detail += f"; {trainings[0].samples_per_second(batch):,.0f} samples/s on {machine.workers} workers"
    ours, theirs = (each.samples_per_second(batch) for each in (trainings[-1], experiment.pytorch))
    return Outcome(detail, "right", ours, theirs)


def model(name: str, context: Context) -> Outcome:
    experiment = context.experiment(name)
    return _compare_with_pytorch(experiment, lambda workers: experiment.train(workers, startup_test=True).training())


def ddp(context: Context) -> Outcome:
    if context.machine.nccl_refusal:
        raise Skipped("on cards the back end needs NCCL, which will not put two ranks on this one")
    experiment = context.experiment("fit-sparse")

    def train(workers: int) -> Training:
        torch.save((experiment.work, context.machine.settings()), spec := experiment.folder / f"ddp-on-{workers}")
        Job(context.machine, workers, jobs.script("ddp", spec), Run(spec)).end()
        first: Training = torch.load(f"{spec}.0", weights_only=False)
        for rank in range(1, workers):
            _require_same(first.weights, torch.load(f"{spec}.{rank}", weights_only=False).weights, f"on rank {rank}")
        return first

    return _compare_with_pytorch(experiment, train)


def _require_same(one: Mapping[str, torch.Tensor], other: Mapping[str, torch.Tensor], where: str) -> None:
    for name in sorted(one.keys() | other.keys()):
        require(name in one and name in other and torch.equal(one[name], other[name]), f"{name} differs {where}")


def _worst_error(runs: Sequence[tuple[Experiment, Run]], tolerance: Tolerance) -> float:
    errors = []
    for experiment, run in runs:
        try:
            errors.append(experiment.error_of(run.training(), tolerance))
        except Wrong as error:
            raise Wrong(f"{experiment.folder.name}: {error}") from None
    return max(errors)


def _exactly(experiment: Experiment) -> dict[str, object]:
    return {"exact": True, "micro_batch": experiment.work.batch // experiment.machine.workers}


def _hash(run: Run) -> str:
    return hashlib.sha256(run.model.read_bytes()).hexdigest()


def exact(context: Context) -> Outcome:
    runs = []
    for experiment in map(context.experiment, ONE_OF_EACH_KIND):
        one, two = (experiment.train(workers, **_exactly(experiment)) for workers in (1, 2))
        require(_hash(one) == _hash(two), f"{experiment.folder.name} has one SHA-256 on 1 worker and another on 2")
        runs.append((experiment, two))
    return Outcome(f"one SHA-256 on 1 and 2 workers; {_within(_worst_error(runs, FP32))}")


def resume(context: Context) -> Outcome:
    experiment = context.experiment("resnet18")
    stop = experiment.work.steps // 2 - 1  # Within an epoch.
    experiment.start("resumed", 2, stop_at=stop, **_exactly(experiment)).end(STOPPED)
    run = experiment.start("resumed", 1, **_exactly(experiment)).end()
    workers = [step["workers"] for step in run.steps]
    require(workers == [2] * stop + [1] * (experiment.work.steps - stop), f"its steps ran on {workers} workers")
    require(_hash(run) == _hash(experiment.train(2, **_exactly(experiment))), "the SHA-256 is not an unbroken run's")
    return Outcome(f"stopped on 2 workers at step {stop} and resumed on 1, with an unbroken run's SHA-256")


def shards(context: Context) -> Outcome:
    """With one copy, rows and weights must travel. The resume reads two workers' shards into one's, with two copies."""
    runs = []
    for experiment in map(context.experiment, ("two-tower", "resnet18")):
        sharded = _exactly(experiment) | {"shard": "all"}
        experiment.start("sharded", 2, stop_at=experiment.work.steps - 1, copies=1, **sharded).end(STOPPED)
        run = experiment.start("sharded", 1, **sharded).end()
        require(all(rank["held"]["bytes"] > 0 for rank in run.summary["ranks"]), "a worker held no shard")
        whole = experiment.train(2, **_exactly(experiment))
        require(_hash(run) == _hash(whole), f"{experiment.folder.name} has another SHA-256 when it is sharded")
        runs.append((experiment, run))
    return Outcome(f"an unsharded run's SHA-256, across a resume; {_within(_worst_error(runs, FP32))}")


def out_of_memory(context: Context) -> Outcome:
    each = 2048 if context.machine.cards else 320  # CUDA's libraries need hundreds of megabytes of their own.
    limit = each * 64 * 32 * 32 * 4  # What the first convolution's output takes alone, so that one pass cannot fit.

    def large_batch(folder: Path, scale: Scale) -> Workload:
        return dataclasses.replace(images.cifar_cnn(folder, scale, 2 * each), steps=2)

    experiment = context.experiment("large-batch", large_batch)
    run = experiment.train(2, memory_limit=limit)
    require("ran out of memory" in run.log.read_text(), "no step was redone, though one pass cannot fit the limit")
    peak = max(rank["peak_memory_bytes"] for rank in run.summary["ranks"])
    require(peak <= limit, f"a worker took {peak:,} bytes, with a limit of {limit:,}")
    return Outcome(f"redone in {limit >> 20} MiB; {_within(experiment.error_of(run.training()))}")


def killed_worker(context: Context) -> Outcome:
    """The job is endless, so that the kill cannot come too late. It is stopped once the survivor has made steps."""
    experiment = context.experiment("resnet18")
    endless = _exactly(experiment) | {"steps": 10**9, "eval_every": 10**9}
    job = experiment.start("bereft", 2, min_workers=1, **endless)
    job.wait_until(lambda: len(job.run.steps) >= 3)
    os.kill(job.pid(rank=1), signal.SIGKILL)
    job.wait_until(lambda: sum(step["workers"] == 1 for step in job.run.steps) >= 3)
    job.process.send_signal(signal.SIGUSR1)
    steps = job.end(STOPPED).summary["steps"]
    undisturbed = experiment.start("undisturbed", 1, stop_at=steps, **endless).end(STOPPED)
    saved = (read_safetensors(run.out / f"checkpoints/step-{steps:08}.safetensors") for run in (job.run, undisturbed))
    _require_same(next(saved), next(saved), f"at step {steps} from that of a run that lost no worker")
    return Outcome(f"the other went on alone, and at step {steps} had an undisturbed run's bits")


def faster(names: Sequence[str], tolerance: Tolerance, flags: Mapping[str, object], context: Context) -> Outcome:
    """A setting that trades digits for speed, compared with PyTorch in full precision."""
    if not context.machine.cards and "wire" not in flags:
        raise Skipped("it needs a card")
    runs = [(experiment, experiment.train(2, **flags)) for experiment in map(context.experiment, names)]
    for _, run in runs:
        log = run.log.read_text()
        if "has no instructions for" in log:
            raise Skipped("the card has no instructions for it")
        require("has no effect" not in log, "the worker says that the setting has no effect")
    return Outcome(_within(_worst_error(runs, tolerance)))


# These are loose, but a tensor that is never updated has twice this error.
TEN_BITS = Tolerance(tensor=0.5, model=0.1, loss=0.02)
SEVEN_BITS = Tolerance(tensor=0.5, model=0.3, loss=0.05)

# The timed cases come first, since later ones reuse their PyTorch trainings.
CASES: dict[str, Callable[[Context], Outcome]] = {name: partial(model, name) for name in RECIPES} | {
    "ddp": ddp,
    "backend": backend.collectives,
    "backend-failures": backend.failures,
    "exact": exact,
    "resume": resume,
    "shards": shards,
    "out-of-memory": out_of_memory,
    "killed-worker": killed_worker,
    "predict": predict,
    "step-cost": gpu_cases.step_cost,
    "packed-input": gpu_cases.packed_input,
    "bad-label": gpu_cases.bad_label,
    "wire-bf16": partial(faster, ("cifar-cnn", "resnet18"), TEN_BITS, {"wire": "bf16"}),
    "wire-int16": partial(faster, ("cifar-cnn", "resnet18"), TEN_BITS, {"wire": "int16"}),
    "cuda-graphs": partial(faster, ("cifar-cnn", "resnet18"), FP32, {"cuda_graphs": True}),
    "tf32": partial(faster, ONE_OF_EACH_KIND, TEN_BITS, {"tf32": True, "cudnn_autotune": True}),
    "default-tf32": partial(faster, ("cifar-cnn", "resnet18"), TEN_BITS, {"tf32": "auto"}),
    "bf16": partial(faster, (*ONE_OF_EACH_KIND, "fit-lstm"), SEVEN_BITS, {"precision": "bf16"}),
    "fp16": partial(faster, ONE_OF_EACH_KIND, TEN_BITS, {"precision": "fp16"}),
}
