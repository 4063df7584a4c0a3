"""Reads the command line, and gives each case its share of the time."""

import argparse
import importlib
import os
import shutil
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from lockstep.accept import jobs
from lockstep.accept.cases import CASES
from lockstep.accept.experiment import Context
from lockstep.accept.isolation import TimedOut, isolated
from lockstep.accept.machine import Machine, visible_cards
from lockstep.accept.outcome import Outcome, Skipped, Wrong
from lockstep.accept.report import Report

LOG_TAIL = 4000


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "lockstep accept",
        description="Tries Lockstep on this machine's cards, or else its CPUs, beside plain PyTorch.",
        epilog=f"The cases are: {', '.join(CASES)}.",
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="the cases to run (default: all)")
    add("--json", type=Path, default="accept.json", metavar="FILE", help="where the table goes (default: %(default)s)")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="auto takes every visible card, if any")
    add("--size", choices=("small", "full"), help="of the models (default: full on cards, small on CPUs)")
    # The default keeps the whole command, with importing torch and cleaning up, within 8 minutes.
    add("--time-limit", type=float, default=450, metavar="SECONDS", help="for all cases (default: %(default)s)")
    add("--case-limit", type=float, default=120, metavar="SECONDS", help="for each case (default: %(default)s)")
    add("--keep", type=Path, metavar="FOLDER", help="work in a new folder in this one, and leave the runs there")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}. {parser.epilog}")
    return options


def survey(device: str, seconds: float, folder: Path) -> Machine:
    cards = () if device == "cpu" else isolated(visible_cards, seconds / 2, folder / "cards.log")
    if device == "cuda" and not cards:
        raise Wrong("torch sees no card. Check nvidia-smi and CUDA_VISIBLE_DEVICES")
    machine = Machine(cards)
    if len(cards) == 1:
        trial = jobs.Run(folder / "nccl")
        try:
            start = partial(jobs.Job, machine, 2, jobs.script("nccl", trial.out), trial)
            isolated(lambda: start().end(), seconds / 2, folder / "nccl-trial.log")
        except Wrong as refusal:
            return Machine(cards, str(refusal))
    return machine


def log_of_case(log: Path, since: float) -> str:
    """The tail of the case's own log, and of the log of the last job that it started."""
    logs = [path for path in log.parent.glob("*/*.log") if path.stat().st_mtime_ns >= since]
    last = sorted(logs, key=lambda path: path.stat().st_mtime_ns)[-1:]
    return "".join(path.read_text(errors="replace")[-LOG_TAIL:] for path in [log, *last])


def accept(options: argparse.Namespace, folder: Path) -> int:
    began = time.monotonic()
    machine = survey(options.device, min(options.case_limit, options.time_limit), folder)
    if not machine.cards:  # The import may initialise CUDA, which would not survive a fork.
        importlib.import_module("torch._dynamo")  # Otherwise torch.optim spends seconds on it in each case.
    size = options.size or ("full" if machine.cards else "small")
    context, report = Context(machine, size == "full", folder), Report(options.json, machine, size)
    out_of_time = Outcome("the time ran out; name this case, or raise --time-limit", "skipped")
    complete = True
    for name in [name for name in CASES if name in (options.cases or CASES)]:
        start, log = time.monotonic(), folder / f"{name}.log"
        log.touch()
        since = log.stat().st_mtime_ns
        left = began + options.time_limit - start
        seconds = min(left, options.case_limit)
        try:
            outcome = isolated(partial(CASES[name], context), seconds, log) if left > 0 else out_of_time
        except Skipped as reason:
            outcome = Outcome(str(reason), "skipped")
        except Wrong as fault:
            cut_short = isinstance(fault, TimedOut) and left < options.case_limit
            outcome = out_of_time if cut_short else Outcome(str(fault), "wrong")
        complete &= outcome is not out_of_time
        seconds = time.monotonic() - start
        report.add(name, outcome, seconds, log_of_case(log, since) if outcome.result == "wrong" else "")
    report.conclude(time.monotonic() - began)
    return 0 if complete and not report.counts()["wrong"] else 1


def main() -> int:
    options = parse()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda number, _: sys.exit(128 + number))  # Unwinding ends the case's processes.
    os.environ.pop("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", None)  # NVIDIA's images set it, and it overrides --no-tf32.
    try:
        if options.keep:
            options.keep.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="lockstep-accept-", dir=options.keep)).resolve()
        try:
            return accept(options, folder)
        finally:
            if not options.keep:
                shutil.rmtree(folder, ignore_errors=True)
    except (OSError, Wrong) as error:
        print(f"error: accept cannot run: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
