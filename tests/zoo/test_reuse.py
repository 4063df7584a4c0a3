"""What each built-in model takes from another run, and how it describes its data to later ones."""

import json
import wave

import jobs
import numpy as np
import pytest
from jobs import train
from PIL import Image
from safetensors import safe_open


def write_ratings(folder, names):
    (folder / "ratings.csv").write_text(
        "user,item\n" + "".join(f"u{n % 3},{name}\n" for n, name in enumerate(names * 4))
    )
    return dict(model="two-tower", data=folder / "ratings.csv", dim=4)


def write_pictures(folder, names):
    for shade, name in enumerate(names):
        (folder / name).mkdir()
        for number in range(4):  # Stored, so that their sizes do not depend on zlib's version.
            Image.new("RGB", (8, 8), (shade, number, 9)).save(folder / name / f"{number}.png", compress_level=0)
    return dict(model="cifar-cnn", data=folder)


def write_clips(folder, names):
    for name in names:
        with wave.open(str(folder / f"{name}.wav"), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(bytes(range(256)) * 16)
    (folder / "train.csv").write_text("path,transcript\n" + "".join(f"{name}.wav,{name}\n" for name in names))
    return dict(data=folder, sample_rate=8000, mels=16)


def write_idx(folder, _):
    (folder / "train-images-idx3-ubyte").write_bytes(bytes([0, 0, 8, 3, *[0, 0, 0, 4], *[0, 0, 0, 8] * 2, *range(256)]))
    (folder / "train-labels-idx1-ubyte").write_bytes(bytes([0, 0, 8, 1, *[0, 0, 0, 4], 0, 1, 1, 0]))
    return dict(model="cifar-cnn", data=folder)


RESNET = dict(model="resnet18", width=2)
LISTENER = dict(model="deepspeech2", conv_channels=2, rnn_layers=1, hidden=4)
SPEAKER = dict(model="tacotron2", encoder=4, attention=4, prenet=4, decoder=4, postnet=4)


def one_still_step(folder, write, names, **settings):
    (folder / "data").mkdir(parents=True)
    fixed = dict(program=jobs.WORKER, steps=1, batch=4, lr=0, eval_share=0, cache=folder / "cache")
    return train(folder / "run", **fixed | write(folder / "data", list(names)) | settings)


@pytest.mark.parametrize(
    ("write", "settings", "tensor", "rows"),
    [
        (write_ratings, {}, "items.weight", "items"),
        (write_pictures, {}, "fc3.weight", "classes"),
        (write_pictures, RESNET, "fc.weight", "classes"),
        (write_clips, LISTENER, "output.weight", "alphabet"),
        (write_clips, SPEAKER, "embedding.weight", "alphabet"),
    ],
)
def test_init_takes_rows_by_their_names(tmp_path, write, settings, tensor, rows):
    def by_name(run):
        names = json.loads((run.out / "assets.json").read_text())["texts"][rows]
        return dict(zip(names, run.weights[tensor][-len(names) :], strict=True))

    old = one_still_step(tmp_path / "old", write, "bcde", **settings)
    new = one_still_step(tmp_path / "new", write, "dacb", init=old.out / "model.safetensors", seed=7, **settings)
    assert f"'{tensor}': 3 of 4 rows were found by name" in new.log
    before, after = by_name(old), by_name(new)
    assert all(np.array_equal(before[name], after[name]) for name in "bcd")
    assert not any(np.array_equal(after["a"], row) for row in before.values())


@pytest.mark.parametrize(
    ("write", "settings", "stored"),
    [
        (write_ratings, {}, "16 samples (fingerprint ea8d353c882ceabb)"),
        (write_pictures, {}, "16 samples (fingerprint b43816593f91154f)"),
        (write_idx, {}, "4 samples (fingerprint 9fef023d9d3a415c)"),
        (write_clips, LISTENER, "4 samples (fingerprint dd77fbddcf4d91b0)"),
        (write_clips, SPEAKER, "4 samples (fingerprint dd77fbddcf4d91b0)"),
    ],
)
def test_data_is_described_as_stored_runs_have_it(tmp_path, write, settings, stored):
    """A run is continued only on data of the same description, so these must never change."""
    with safe_open(one_still_step(tmp_path, write, "bcde", **settings).checkpoints[-1], "numpy") as file:
        assert file.metadata()["data"] == stored
