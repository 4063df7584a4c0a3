"""Runs Lockstep and its peers in turn, checks their results, and compares their times."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from comparison import (
    backend,
    clips,
    dense,
    fine_tuning,
    fit_input,
    fit_step,
    pictures,
    ratings,
    shards,
    sparse,
    status,
    step,
    survival,
)
from comparison.hosts import HostsUnavailable
from comparison.lab import ROOT, Lab, RunFailed, Unavailable, describe_machine
from comparison.results import HEADING, Comparison

GROUPS: dict[str, Callable[[Lab], Iterable[Comparison]]] = {
    "backend-sparse": backend.sparse_all_reduce,
    "backend-buckets": backend.buckets,
    "backend-fsdp": backend.fsdp,
    "backend-ddp": backend.dense_ddp,
    "dense-host": dense.one_host,
    "dense-tcp": dense.over_tcp,
    "dense-network": dense.across_hosts,
    "dense-growth": dense.growth,
    "evaluation-ratings": ratings.evaluation,
    "fine-tuning": fine_tuning.lora,
    "fit-tar": fit_input.from_tar,
    "fit-parquet": fit_input.from_parquet,
    "fit-memory": fit_input.from_memory,
    "fit-step": fit_step.overhead,
    "fit-wire": fit_step.integer_wires,
    "fit-sorted": fit_input.sorted_shards,
    "fit-resume": fit_input.resume,
    "input-ratings": ratings.load,
    "start-clips": clips.start,
    "start-pictures": pictures.start,
    "input-pictures": pictures.load,
    "shards-torchrec": shards.beside_torchrec,
    "shards-large": shards.large_table,
    "shards-optimizer": shards.optimizer,
    "shards-network": shards.across_hosts,
    "shards-recovery": shards.recovery,
    "sparse-host": sparse.one_host,
    "sparse-network": sparse.across_hosts,
    "sparse-levels": sparse.two_levels,
    "sparse-growth": sparse.growth,
    "step-cnn": step.cnn,
    "step-two-tower": step.two_tower,
    "step-overlap": step.overlap,
    "step-balance": step.balance,
    "step-saving": step.saving,
    "step-status": status.overhead,
    "step-gpu": step.on_gpus,
    "survival-recovery": survival.recovery,
    "survival-memory": survival.memory,
    "survival-crowd": survival.crowd,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"a prefix of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--rounds", type=int, default=3, help="how often each contender takes its turn (default: 3)")
    parser.add_argument("--seconds", type=float, default=1.0, help="about how long a turn measures (default: 1)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the ratios, as .svg or .png")
    arguments = parser.parse_args()
    for prefix in arguments.groups:
        if not any(name.startswith(prefix) for name in GROUPS):
            parser.error(f"no group starts with {prefix!r}; there are {', '.join(GROUPS)}")
    if arguments.rounds < 1 or not arguments.seconds > 0:
        parser.error("--rounds and --seconds must be positive")
    if arguments.plot and arguments.plot.suffix not in (".svg", ".png"):
        parser.error("--plot takes a name that ends in .svg or .png")
    for output in (arguments.json, arguments.plot):
        if output and not output.parent.is_dir():
            parser.error(f"there is no folder {output.parent}")
    if not (arguments.build / "bin/lockstep").exists():
        parser.error(f"{arguments.build} holds no build; run scripts/build, or name one with --build")
    return arguments


def main() -> int:
    """Returns 1 only if a run fails or gives a wrong answer, however slow it is."""
    arguments = parse_arguments()
    runner = Lab(arguments.build.resolve(), arguments.rounds, arguments.seconds)
    machine = describe_machine()
    print(machine, HEADING, sep="\n\n")
    results: list[Comparison] = []
    failed = False
    for name, group in GROUPS.items():
        if not name.startswith(tuple(arguments.groups or [""])):
            continue
        try:
            for comparison in group(runner):
                print(comparison.line(), flush=True)
                results.append(comparison)
        except (HostsUnavailable, Unavailable) as error:
            print(f"{name} skipped: {error}", flush=True)
        except RunFailed as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            failed = True

    if arguments.json:
        rows = [dataclasses.asdict(one) | {"ratio": one.ratio, "met": one.met} for one in results]
        arguments.json.write_text(json.dumps({"machine": machine, "results": rows}, indent=2) + "\n")
    if arguments.plot and (with_peers := [one for one in results if one.has_peer]):
        from comparison.plot import draw  # Only a plot needs matplotlib.

        draw(with_peers, machine, arguments.plot)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
