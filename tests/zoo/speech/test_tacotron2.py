"""Tacotron 2 at a tiny size, on a language in which each letter is a tone."""

import io
import json
import shutil
import subprocess
import wave

import numpy as np
import pytest
import released
from jobs import LOCKSTEP, TIMEOUT, WORKER, train
from matplotlib.image import imread
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

RATE = 8000
TONES = {"a": 400, "é": 900, "ж": 1700, "語": 2900}
TINY = dict(program=WORKER, model="tacotron2", encoder=16, encoder_layers=1, attention=8, location_filters=4)
TINY |= dict(location_kernel=5, prenet=16, decoder=32, postnet=8, postnet_layers=2, reduction=2, dropout=0.1)
TINY |= dict(sample_rate=RATE, mels=16, fft=256, hop=128, batch=12, lr=0.02, eval_share=0.1)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tones")
    (folder / "wavs").mkdir()
    generator = np.random.default_rng(1)
    rows = []
    for number in range(40):
        text = "".join(generator.choice(list(TONES), generator.integers(2, 6)))
        sound = np.concatenate([np.sin(2 * np.pi * TONES[letter] * np.arange(512) / RATE) for letter in text])
        with wave.open(str(folder / f"wavs/{number}.wav"), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes((8000 * sound + generator.normal(0, 100, sound.size)).astype("<i2").tobytes())
        rows.append(f"{number}|{text}|{text}\n")
    (folder / "metadata.csv").write_text("".join(rows), encoding="utf-8")
    return TINY | dict(data=folder, cache=tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def trained(settings, tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), steps=300, eval_every=150, **settings)


def test_exact_on_one_and_three_workers(tmp_path, settings):
    settings = settings | dict(exact=True, micro_batch=3, steps=5, eval_every=2)
    one = train(tmp_path / "one", 1, tensorboard=False, **settings)
    assert train(tmp_path / "three", 3, **settings).hash == one.hash


def test_it_learns_and_shows_pictures(trained):
    assert np.mean(trained.losses[-5:]) < trained.losses[0] / 2
    reader = EventAccumulator(str(trained.out / "tensorboard")).Reload()
    for tag in ("train/alignment", "train/spectrogram", "eval/alignment", "eval/spectrogram"):
        assert [picture.step for picture in reader.Images(tag)] == [150, 300]
    picture = reader.Images("eval/spectrogram")[-1]
    assert imread(io.BytesIO(picture.encoded_image_string)).shape == (2 * TINY["mels"], picture.width, 3)


def predict(run, *arguments):
    command = [LOCKSTEP, "predict", run, "--device=cpu", "--threads=1", "--json", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, cwd=run.parent)


def test_predict_speaks_from_the_folder_alone(trained, tmp_path):
    run = shutil.copytree(trained.out, tmp_path / "moved")
    done = predict(run, "Aжx語", "xyz")
    assert "left out: 'x'" in done.stderr
    assert "knows none of these letters" in done.stderr
    with wave.open(str(tmp_path / json.loads(done.stdout.splitlines()[0])["file"])) as file:
        assert file.getframerate() == RATE
        sound = np.frombuffer(file.readframes(file.getnframes()), "<i2")
    assert 1000 < sound.size < 4000, "the stop token ends it"
    loudest = np.abs(np.fft.rfft(sound[:400])).argmax() * RATE / 400
    assert loudest == pytest.approx(TONES["a"], abs=150)


@released.each_version_of("tacotron2-small.toml")
def test_the_example_trains_and_an_even_kernel_is_refused(tmp_path, settings, example):
    data = [f"--data={settings['data']}", f"--cache={settings['cache']}", f"--out={tmp_path}"]
    command = [WORKER, example, "--device=cpu", "--threads=1", "--steps=1", *data]
    refused = subprocess.run([*command, "--location-kernel=4"], capture_output=True, text=True, timeout=TIMEOUT)
    assert refused.returncode == 2
    assert "--location-kernel is 4. Give an odd number" in refused.stderr
    subprocess.run(command, check=True, timeout=TIMEOUT)
