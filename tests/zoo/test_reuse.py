"""What a start does to a folder that is not empty, and takes from another run."""

import json
import shutil
import subprocess
import wave

import jobs
import numpy as np
import pytest
from jobs import Run, train
from PIL import Image
from safetensors import safe_open


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_a_copied_folders_job_file_continues_the_copy(tmp_path):
    first = train(tmp_path / "first", steps=4).out
    before, copy = contents(first), shutil.copytree(first, tmp_path / "copy")
    subprocess.run([jobs.PROBE, copy / "job.toml", "--steps=6"], check=True, capture_output=True, timeout=jobs.PATIENCE)
    assert (contents(first), len(Run(copy).steps)) == (before, 6)


@pytest.mark.parametrize("name", ["metrics.jsonl", "summary.json", "report.html", "assets.safetensors"])
def test_a_users_own_file_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    for _ in range(2):  # The first refusal must not make the folder ours.
        assert f"{name} that was not written by Lockstep" in train(tmp_path, status=2).log
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_forgotten_length_does_not_end_a_run(tmp_path):
    train(tmp_path, status=75, steps=100, stop_at=20)
    before = contents(tmp_path)
    assert "Give --steps 100 to continue it, or --steps 20 to finish" in train(tmp_path, status=2, epochs=1).log
    assert contents(tmp_path) == before
    assert "had --steps 100 and now has --steps 20" in train(tmp_path, steps=20).log


def test_a_trained_model_is_not_redone_from_its_best_checkpoint(tmp_path):
    settings = dict(steps=60, eval_every=5, eval_samples=36, misleading_eval=True)
    for path in train(tmp_path, **settings).checkpoints:
        path.unlink()
    before = contents(tmp_path)
    assert "only the earlier checkpoint" in train(tmp_path, status=2, **settings).log
    assert contents(tmp_path) == before


def test_a_run_that_was_killed_before_its_model_was_written_finishes(tmp_path):
    finished = train(tmp_path, steps=4)
    expected, model = finished.hash, tmp_path / "model.safetensors"
    assert finished.checkpoints[-1].stat().st_mtime_ns <= model.stat().st_mtime_ns
    model.unlink()
    assert train(tmp_path, steps=4).hash == expected


def test_init_on_a_used_folder_is_said_to_have_no_effect(tmp_path, alone):
    source = alone(steps=5).out / "model.safetensors"
    train(tmp_path, init=source, steps=2)
    assert "--init" not in train(tmp_path, init=source, steps=3).log
    assert "--init has no effect" in train(tmp_path, init="other.safetensors", steps=4).log
    assert f'init = "{source}"' in (tmp_path / "job.toml").read_text()


def test_the_job_file_of_an_exact_run_of_single_samples_is_valid(tmp_path):
    train(tmp_path, exact=True, batch=1, steps=2)
    assert "\nmicro-batch = 1\n" in (tmp_path / "job.toml").read_text()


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
