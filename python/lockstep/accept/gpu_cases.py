"""Cases for faults that only a GPU can have."""

import json
import sys
from pathlib import Path

from lockstep.accept import gpu_scripts
from lockstep.accept.experiment import Context
from lockstep.accept.jobs import Job, Run
from lockstep.accept.outcome import Outcome, Skipped, require


def _start(context: Context, name: str, workers: int) -> Job:
    (folder := context.folder / name).mkdir(exist_ok=True)
    settings = json.dumps(context.machine.settings() | {"startup_test": False})
    command = [sys.executable, "-m", gpu_scripts.__name__, name, str(folder / "run"), settings]
    return Job(context.machine, workers, command, Run(folder / "run"))


def step_cost(context: Context) -> Outcome:
    if not context.machine.cards:
        raise Skipped("it needs a card")
    by_model = json.loads((_start(context, "step-cost", 1).end().out / "counts.json").read_text())
    details = []
    for name, counts in by_model.items():
        details.append(f"{name}: {counts['waits']:g}/{counts['launches']:g}/{counts['allocations']:g}")
        require(
            counts["updates"] == len(gpu_scripts.PROFILED), f"with {name}, the dense update is not one launch a step"
        )
        require(
            counts["waits"] <= (2 if name in ("a table", "flatten_parameters") else 1),
            f"with {name}, the host waits {counts['waits']:g} times a step",
        )
        require(counts["allocations"] == 0, f"with {name}, a steady step allocates")
    return Outcome(f"one launch updates all; waits/launches/allocations in a step are, with {'; '.join(details)}")


def packed_input(context: Context) -> Outcome:
    out = _start(context, "packed-input", context.machine.workers).end().out
    by_rank = [json.loads(Path(f"{out}.{rank}.json").read_text()) for rank in range(context.machine.workers)]
    for rank, found in enumerate(by_rank):
        require(found["error"] < 0.01, f"rank {rank}'s updates are off by {found['error']:.1%}")
        require(len(found["contexts"]) <= 1, f"rank {rank} has contexts on the cards {found['contexts']}")
    alone = "; each worker keeps to its own card" if len(context.machine.cards) > 1 else ""
    return Outcome(f"updates within {max(found['error'] for found in by_rank):.1e} of PyTorch's{alone}")


def bad_label(context: Context) -> Outcome:
    """On a GPU a bad label is a device assertion, which kills that worker. On a CPU it is an exception on all ranks."""
    job = _start(context, "bad-label", 2)
    require(job.process.wait() != 0, "the job ended well")
    words = f"sample {gpu_scripts.BAD_SAMPLE}" if context.machine.cards else "Target 100 is out of bounds"
    require(words in job.run.log.read_text(errors="replace"), f"no error says {words!r}")
    require((job.run.out / "checkpoints/step-00000001.safetensors").exists(), "the step before was not saved")
    return Outcome("the error is told, and the step before is saved")
