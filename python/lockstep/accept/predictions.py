"""Holds `lockstep predict` to what the PyTorch twins make of the same weights, on the CPU."""

import itertools
import json
import subprocess
from typing import Any

import torch
from torch import Tensor

from lockstep.accept.deepspeech2 import DeepSpeech2
from lockstep.accept.files import read_safetensors, read_wav, write_png
from lockstep.accept.images import CLASSES, Classifier
from lockstep.accept.jobs import Run, program
from lockstep.accept.lab import Lab, Subject
from lockstep.accept.outcome import Outcome, require
from lockstep.accept.speech import LETTERS
from lockstep.accept.two_tower import TwoTower


def _trained(lab: Lab, name: str) -> tuple[Subject, Run]:
    """The subject's model gets the run's weights."""
    subject = lab.subject(name)
    run = subject.train(lab.machine.workers, startup_test=True)
    subject.work.model.eval().load(read_safetensors(run.model))
    return subject, run


def _answer(lab: Lab, run: Run, *arguments: object) -> Any:
    flags = ["--json", f"--device={lab.machine.device}", f"--threads={lab.machine.threads}"]
    done = subprocess.run([program("lockstep"), "predict", run.out, *flags, *map(str, arguments)], capture_output=True)
    require(
        done.returncode == 0, f"predict ended with status {done.returncode}: {done.stderr.decode(errors='replace')}"
    )
    return json.loads(done.stdout)


def _check_top(what: str, answer: Any, scores: Tensor) -> None:
    """Names here are row numbers."""
    expected = scores.softmax(0)
    found = torch.tensor([each["probability"] for each in answer["top"]])
    named = expected[[int(each["name"]) for each in answer["top"]]]
    for reference in (named, expected.topk(CLASSES).values):
        close = found.shape == reference.shape and torch.allclose(found, reference, rtol=1e-3)
        require(close, f"the likeliest {what} have {found.tolist()}, and under PyTorch {reference.tolist()}")


def _classes(lab: Lab) -> None:
    subject, run = _trained(lab, "cifar-cnn")
    assert isinstance(model := subject.work.model, Classifier)
    pixels = subject.work.samples[0][0]
    write_png(picture := subject.folder / "picture.png", pixels)
    _check_top("classes", _answer(lab, run, picture, f"--top={CLASSES}"), model.logits(pixels[None])[0])


def _items(lab: Lab) -> None:
    subject, run = _trained(lab, "two-tower")
    assert isinstance(model := subject.work.model, TwoTower)
    history = [item for user, item, *_ in subject.work.samples if user == 0]
    scores = model.scores(torch.tensor([0]), torch.tensor(history), torch.tensor([0]))[0]
    _check_top("items", _answer(lab, run, 0, f"--top={CLASSES}", "--keep-seen"), scores)


def _transcript(lab: Lab) -> None:
    subject, run = _trained(lab, "deepspeech2")
    assert isinstance(model := subject.work.model, DeepSpeech2)
    frames = subject.work.samples[0][0]
    path = model.scores(frames[None], [len(frames)])[0][:, 0].argmax(1).tolist()
    expected = "".join(LETTERS[letter - 1] for letter, _ in itertools.groupby(path) if letter)
    require(expected != "", "PyTorch hears nothing in the clip, so the transcript cannot be checked")
    found = _answer(lab, run, subject.folder / "0.wav", "--beam=1")["text"]
    require(found == expected, f"the transcript is {found!r}, and under PyTorch {expected!r}")


def _sound(lab: Lab) -> None:
    """Griffin-Lim has no twin, so this shows only that sound comes out."""
    subject, run = _trained(lab, "tacotron2")
    _answer(lab, run, LETTERS, "--max-seconds=1", f"--output={subject.folder / 'said.wav'}")
    require(bool(read_wav(subject.folder / "said.wav").any()), "the speech is silent")


def predict(lab: Lab) -> Outcome:
    with torch.no_grad():
        for check in (_classes, _items, _transcript, _sound):
            check(lab)
    return Outcome("classes, items and a transcript are PyTorch's; speech makes a sound")
