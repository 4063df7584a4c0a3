"""Transcribed clips: how soon training starts."""

import io
import tempfile
import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from comparison.first_step import new_and_indexed
from comparison.lab import Lab
from comparison.results import Comparison

MANY = 40_000
RATE = 8000
JOB_FILE = "examples/deepspeech2-small.toml"


def _write_clips(folder: Path) -> Path:
    """Copies of half a second of noise, and their manifest."""
    clip = io.BytesIO()
    with wave.open(clip, "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(np.random.default_rng(0).integers(-9000, 9000, RATE // 2, dtype="<i2").tobytes())
    (folder / "clips").mkdir()
    for number in range(MANY):
        (folder / f"clips/{number}.wav").write_bytes(clip.getvalue())
    rows = "".join(f"clips/{number}.wav,Take {number}.\n" for number in range(MANY))
    (folder / "train.csv").write_text("path,transcript\n" + rows)
    return folder


def start(runner: Lab) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        yield from new_and_indexed(runner, JOB_FILE, _write_clips(Path(folder)), f"{MANY:,} WAVs")
