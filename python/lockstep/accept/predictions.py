"""Compares `lockstep predict` with the PyTorch reference models, given the same weights, on the CPU."""

import itertools
import json
import subprocess
from typing import Any

import torch
from torch import Tensor

from lockstep.accept.deepspeech2 import DeepSpeech2
from lockstep.accept.experiment import Context, Experiment
from lockstep.accept.files import read_safetensors, read_wav, write_png
from lockstep.accept.images import CLASSES, Classifier
from lockstep.accept.jobs import Run, program
from lockstep.accept.outcome import Outcome, require
from lockstep.accept.speech import LETTERS
from lockstep.accept.two_tower import TwoTower


def _trained(context: Context, name: str) -> tuple[Experiment, Run]:
    """Trains with Lockstep, and loads the resulting weights into the experiment's reference model."""
    experiment = context.experiment(name)
    run = experiment.train(context.machine.workers, startup_test=True)
    experiment.work.model.eval().load(read_safetensors(run.model))
    return experiment, run


def _answer(context: Context, run: Run, *arguments: object) -> Any:
    flags = ["--json", f"--device={context.machine.device}", f"--threads={context.machine.threads}"]
    done = subprocess.run([program("lockstep"), "predict", run.out, *flags, *map(str, arguments)], capture_output=True)
    require(
        done.returncode == 0, f"predict ended with status {done.returncode}: {done.stderr.decode(errors='replace')}"
    )
    return json.loads(done.stdout)


def _check_top(what: str, answer: Any, scores: Tensor) -> None:
    """In the synthetic data, a class's or an item's name is its row number."""
    expected = scores.softmax(0)
    found = torch.tensor([each["probability"] for each in answer["top"]])
    named = expected[[int(each["name"]) for each in answer["top"]]]
    for reference in (named, expected.topk(CLASSES).values):
        close = found.shape == reference.shape and torch.allclose(found, reference, rtol=1e-3)
        require(close, f"the likeliest {what} have {found.tolist()}, and under PyTorch {reference.tolist()}")


def _classes(context: Context) -> None:
    experiment, run = _trained(context, "cifar-cnn")
    assert isinstance(model := experiment.work.model, Classifier)
    pixels = experiment.work.samples[0][0]
    write_png(picture := experiment.folder / "picture.png", pixels)
    _check_top("classes", _answer(context, run, picture, f"--top={CLASSES}"), model.logits(pixels[None])[0])


def _items(context: Context) -> None:
    experiment, run = _trained(context, "two-tower")
    assert isinstance(model := experiment.work.model, TwoTower)
    history = [item for user, item, *_ in experiment.work.samples if user == 0]
    scores = model.scores(torch.tensor([0]), torch.tensor(history), torch.tensor([0]))[0]
    _check_top("items", _answer(context, run, 0, f"--top={CLASSES}", "--keep-seen"), scores)


def _transcript(context: Context) -> None:
    experiment, run = _trained(context, "deepspeech2")
    assert isinstance(model := experiment.work.model, DeepSpeech2)
    frames = experiment.work.samples[0][0]
    path = model.scores(frames[None], [len(frames)])[0][:, 0].argmax(1).tolist()
    expected = "".join(LETTERS[letter - 1] for letter, _ in itertools.groupby(path) if letter)
    require(expected != "", "PyTorch hears nothing in the clip, so the transcript cannot be checked")
    found = _answer(context, run, experiment.folder / "0.wav", "--beam=1")["text"]
    require(found == expected, f"the transcript is {found!r}, and under PyTorch {expected!r}")


def _sound(context: Context) -> None:
    """Griffin-Lim has no reference here, so this shows only that sound comes out."""
    experiment, run = _trained(context, "tacotron2")
    _answer(context, run, LETTERS, "--max-seconds=1", f"--output={experiment.folder / 'said.wav'}")
    require(bool(read_wav(experiment.folder / "said.wav").any()), "the speech is silent")


def predict(context: Context) -> Outcome:
    with torch.no_grad():
        for check in (_classes, _items, _transcript, _sound):
            check(context)
    return Outcome("classes, items and a transcript are PyTorch's; speech makes a sound")
