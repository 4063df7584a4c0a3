"""deepspeech2, on clips in which each letter is a tone."""

import json
import math
import subprocess
import wave

import numpy as np
import pytest
import released
import torch
from jobs import LOCKSTEP, TIMEOUT, WORKER, train

from lockstep.accept.deepspeech2 import DeepSpeech2, features
from lockstep.accept.files import read_safetensors, read_wav
from lockstep.accept.speech import collate

RATE = 8000
TONES = {"а": 400, "β": 900, "c": 1700, "語": 2900, " ": 0}
TINY = dict(program=WORKER, model="deepspeech2", sample_rate=RATE, mels=16, conv_channels=2, rnn_layers=2, hidden=24)


def write_clip(path, transcript, generator, rate=RATE):
    pieces = []
    for letter in transcript:
        times = np.arange(int(rate * generator.uniform(0.05, 0.08))) / rate
        pieces += [0.5 * np.sin(2 * np.pi * TONES[letter] * times), np.zeros(rate // 40)]
    sound = np.concatenate(pieces)
    sound += generator.normal(0, 0.01, len(sound))
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((sound * 32767).astype("<i2").tobytes())


def write_set(folder, counts):
    generator = np.random.default_rng(1)
    for name, count in counts.items():
        rows = ["path,transcript"]
        for number in range(count):
            words = ["".join(generator.choice(list("аβc語"), generator.integers(1, 4))) for _ in range(1 + number % 2)]
            write_clip(folder / f"{name}{number}.wav", " ".join(words), generator)
            rows.append(f"{name}{number}.wav,{' '.join(words).upper()}.")
        (folder / f"{name}.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")
    return dict(TINY, data=folder, cache=folder / ".cache", batch=16)


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("tones"), {"train": 256, "test": 12})


def test_it_learns_and_its_run_alone_transcribes(tmp_path, tones):
    unmasked = dict(frequency_masks=0, time_masks=0)  # A mask would hide a whole letter.
    sizes = dict(conv_layers=1, conv_channels=4, rnn_layers=1, hidden=32)
    run = train(tmp_path / "run", 2, exact=True, steps=160, eval_every=160, lr=0.02, **tones | unmasked | sizes)
    assert run.summary["eval"]["wer"] <= 0.2
    assert run.summary["eval"]["cer"] <= 0.1

    clip = tmp_path / "new.wav"
    write_clip(clip, "語аа cβ", np.random.default_rng(2), rate=22050)
    (tmp_path / "empty.wav").touch()
    for beam in (1, 8):
        command = [LOCKSTEP, "predict", run.out, tmp_path / "empty.wav", clip, "--json", f"--beam={beam}"]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=TIMEOUT)
        assert json.loads(done.stdout.splitlines()[-1])["text"] == "語аа cβ"
        assert done.returncode != 0
        assert "the file is empty" in done.stdout + done.stderr


@released.each_version_of("deepspeech2-small.toml")
def test_the_example_trains(tmp_path, example):
    data = write_set(tmp_path, {"train": 4, "test": 2})
    run = train(tmp_path / "run", program=WORKER, job_file=example, data=data["data"], cache=data["cache"], steps=1)
    assert run.summary["status"] == "finished"
    assert 'model = "deepspeech2"' in (run.out / "job.toml").read_text()


def test_one_hash_on_one_and_three_workers(tmp_path, alone, tones):
    settings = dict(tones, exact=True, steps=8, micro_batch=3)
    run = train(tmp_path, 3, **settings)
    assert run.hash == alone(**settings).hash
    assert run.summary["eval"] == alone(**settings).summary["eval"]
    assert all(rank["samples"] > 0 for rank in run.summary["ranks"])


def test_a_padded_evaluation_gives_pytorchs_loss_of_each_clip_alone(tmp_path, tones):
    run = train(tmp_path, steps=12, lr=0.01, **tones)
    rows = [line.split(",") for line in (tones["data"] / "test.csv").read_text("utf-8").splitlines()[1:]]
    targets = [[sorted(TONES).index(letter) + 1 for letter in said.lower().rstrip(".")] for _, said in rows]
    model = DeepSpeech2(TINY["mels"], TINY["conv_channels"], TINY["rnn_layers"], TINY["hidden"], len(TONES)).eval()
    model.load(read_safetensors(run.out / "model.safetensors"))
    clips = [features(read_wav(tones["data"] / path), RATE, TINY["mels"]) for path, _ in rows]
    losses = [model(*collate([clip]))[0].item() for clip in zip(clips, map(torch.tensor, targets), strict=True)]
    assert run.summary["eval"]["loss"] == pytest.approx(sum(losses) / sum(map(len, targets)), rel=1e-5)


def test_bad_clips_are_named_and_left_out_alike_on_any_workers(tmp_path):
    settings = write_set(tmp_path, {"train": 20}) | dict(exact=True, epochs=2, micro_batch=4, eval_share=0)
    (tmp_path / "train0.wav").unlink()
    (tmp_path / "train1.wav").write_bytes(b"")
    (tmp_path / "train2.wav").write_bytes((tmp_path / "train2.wav").read_bytes()[:300])
    # Its header is whole, so this one shows only when it is loaded: 32-bit floats that are not numbers.
    header = (tmp_path / "train3.wav").read_bytes()[:44]
    floats = header[:20] + b"\3\0" + header[22:32] + b"\4\0\x20\0data" + (16000).to_bytes(4, "little")
    (tmp_path / "train3.wav").write_bytes(floats + b"\xff" * 16000)
    with (tmp_path / "train.csv").open("a") as manifest:
        manifest.write(f"train4.wav,{'c' * 40}\n")

    refused = train(tmp_path / "refused", 2, status=2, **settings)
    assert "4 of 21 clips cannot be used" in refused.log
    one, three = (train(tmp_path / f"on {workers}", workers, max_bad_share=0.3, **settings) for workers in (1, 3))
    assert one.hash == three.hash
    for run in (one, three):
        assert all(math.isfinite(loss) for loss in run.losses)
        assert run.summary["skipped_samples"] == 5
        for fault in (
            "line 2): the file is missing",
            "line 3): the file is empty",
            "line 4): the file is cut short",
            "line 5): the file holds samples that are infinite",
            "line 22): its transcript needs 79 frames",
        ):
            assert run.log.count(f"train.csv', {fault}") == 1
