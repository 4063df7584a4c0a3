"""Class folders: how soon training starts, and how fast pictures load beside torchvision's usual pipeline."""

import io
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from comparison.first_step import new_and_indexed
from comparison.lab import Lab, run_json
from comparison.results import Comparison, Figure

MANY = 50_000
CLASSES = 10
JOB_FILE = "examples/resnet18-small.toml"


def _write_classes(folder: Path, count: int, width: int, height: int) -> Path:
    """Copies of one JPEG, with about as many bytes to the pixel as a photograph."""
    noise = np.random.default_rng(0).integers(0, 256, (height // 6, width // 6, 3), dtype=np.uint8)
    jpeg = io.BytesIO()
    Image.fromarray(noise).resize((width, height)).save(jpeg, "JPEG", quality=80)
    for label in range(CLASSES):
        (folder / str(label)).mkdir(parents=True)
    for number in range(count):
        (folder / f"{number % CLASSES}/{number}.jpg").write_bytes(jpeg.getvalue())
    return folder


def start(runner: Lab) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        yield from new_and_indexed(runner, JOB_FILE, _write_classes(Path(folder), MANY, 32, 32), f"{MANY:,} JPEGs")


def _ours(runner: Lab, data: Path) -> dict[str, Figure]:
    command = [runner.program("load_pictures"), data, data.parent / "cache"]
    return {"ours": Figure.exactly(run_json([command], {"OMP_NUM_THREADS": "1"}), "ms")}


def _torchvision(data: Path) -> dict[str, Figure]:
    from torchvision import datasets, transforms

    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    pictures = datasets.ImageFolder(data, transforms.Compose(steps))
    start = time.monotonic()
    for index in range(len(pictures)):
        np.asarray(pictures[index][0])
    return {"theirs": Figure.exactly((time.monotonic() - start) * 1e3 / len(pictures), "ms")}


def load(runner: Lab) -> Iterator[Comparison]:
    for width, height, per_second in ((500, 375, 500), (4000, 3000, 10)):
        count = max(CLASSES, round(per_second * runner.seconds))
        with tempfile.TemporaryDirectory() as folder:
            data = _write_classes(Path(folder) / "data", count, width, height)
            figures = runner.in_turn(partial(_ours, runner, data), partial(_torchvision, data))
        yield Comparison(
            f"load a JPEG of {width} x {height}", figures["ours"], "torchvision, Pillow", figures["theirs"]
        )
