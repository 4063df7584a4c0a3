"""The input of `fit`: shards beside WebDataset and Hugging Face's streams, and memory beside a DataLoader."""

import io
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from comparison.dense import MIB
from comparison.lab import Lab
from comparison.results import Comparison, Figure
from comparison.step import scratch

LOADERS = 2
SHARD_SAMPLES = 4096
BATCH = 256


def _feed(runner: Lab, name: str, who: str, kind: str, folder: Path, steps: int) -> dict[str, Figure]:
    report = runner.script("input_loop.py", who, kind, folder, steps, LOADERS)
    return {name: Figure.exactly(report["ms"], "ms"), f"{name} memory": Figure.exactly(report["bytes"] / MIB, "MiB")}


def _write_shards(folder: Path, kind: str, count: int) -> None:
    """A sample is a label, with a raw picture of 32 x 32 in tar, and 128 token ids in Parquet."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    (folder / kind).mkdir(parents=True)
    random = np.random.default_rng(0)
    for shard in range(count):
        path, labels = folder / kind / f"{shard:04}.{kind}", random.integers(10, size=SHARD_SAMPLES)
        if kind == "parquet":
            ids = list(random.integers(50_000, size=(SHARD_SAMPLES, 128), dtype=np.int32))
            pq.write_table(pa.table({"values": ids, "label": labels}), path, row_group_size=1024)
            continue
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
            for sample, label in enumerate(labels):
                for extension, contents in (("rgb", random.bytes(3072)), ("cls", b"%d" % label)):
                    member = tarfile.TarInfo(f"{shard}-{sample}.{extension}")
                    member.size = len(contents)
                    archive.addfile(member, io.BytesIO(contents))


def _shards(kind: str, peer: str, aim: float, runner: Lab) -> Iterator[Comparison]:
    count = 40
    steps = count * SHARD_SAMPLES // BATCH - LOADERS
    with scratch() as folder:
        _write_shards(folder / "all", kind, count)
        _write_shards(folder / "tenth", kind, count // 10)
        figures = runner.in_turn(
            partial(_feed, runner, "ours", "ours", kind, folder / "all", steps),
            partial(_feed, runner, peer, "theirs", kind, folder / "all", steps),
            partial(_feed, runner, "tenth", "ours", kind, folder / "tenth", steps // 10),
        )
    yield Comparison(f"a batch of {BATCH} from {kind}", figures["ours"], peer, figures[peer], times_better=aim)
    yield Comparison("its memory", figures["ours memory"], "a tenth of the data", figures["tenth memory"], within=1.2)


from_tar = partial(_shards, "tar", "WebDataset", 1.2)
from_parquet = partial(_shards, "parquet", "Hugging Face", 2)


def from_memory(runner: Lab) -> Iterator[Comparison]:
    for kind, case, steps in (("pictures", "64 pictures of 3 x 224 x 224", 100), ("tokens", "256 dicts of ids", 500)):
        with scratch() as folder:
            figures = runner.in_turn(
                *(partial(_feed, runner, who, who, kind, folder, steps) for who in ("ours", "theirs"))
            )
        yield Comparison(f"a batch of {case}", figures["ours"], "DataLoader", figures["theirs"], times_better=1.3)


def sorted_shards(runner: Lab) -> Iterator[Comparison]:
    """Each round has a seed of its own."""

    def error(window: int, seed: int) -> float:
        with scratch() as folder:
            return 100 * (1 - float(runner.script("sorted_shards.py", folder, window, seed)["accuracy"]))

    windowed, shuffled = (
        Figure.of_samples([error(each, seed) for seed in range(runner.rounds)], "%") for each in (6000, 0)
    )
    yield Comparison("Fashion-MNIST's error, sorted shards", windowed, "fully shuffled", shuffled)


def resume(runner: Lab) -> Iterator[Comparison]:
    def measure() -> dict[str, Figure]:
        with scratch() as folder:
            starts = {name: runner.script("late_resume.py", folder, name) for name in ("small", "fresh", "late")}
        return {name: Figure.exactly(each["ms"], "ms") for name, each in starts.items()} | {
            f"{name} memory": Figure.exactly(each["bytes"] / MIB, "MiB") for name, each in starts.items()
        }

    figures = runner.in_turn(measure)
    yield Comparison("first step near the end of 10^9", figures["late"], "a fresh start", figures["fresh"])
    yield Comparison("its peak memory", figures["late memory"], "10^5 samples", figures["small memory"])
