"""Whole runs on two workers, beside the same model written in PyTorch. A batch is the whole data set, so that the
order of samples does not matter."""

import csv

import jobs
import numpy as np
import pytest
import torch
from jobs import assert_close, train
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

from lockstep.accept.images import CifarCnn
from lockstep.accept.two_tower import TwoTower, collate, ratings_of

pytestmark = pytest.mark.quick

STEPS = 6
ROWS = 700  # Enough for each worker's scores to span a whole tile and a part of one.
PLAIN = dict(steps=STEPS, schedule="constant", warmup=0, eval_share=0, program=jobs.WORKER)


def arrays(state):
    return {name: tensor.detach().numpy() for name, tensor in state.items()}


def test_the_classifier_follows_pytorch_with_decay_clipping_and_averaging(tmp_path):
    folder = jobs.write_images(tmp_path / "images", train=30)
    pixels = torch.tensor(np.fromfile(folder / "train-images-idx3-ubyte", np.uint8, offset=16)).view(30, 1, 12, 12)
    labels = torch.tensor(np.fromfile(folder / "train-labels-idx1-ubyte", np.uint8, offset=8)).long()
    torch.manual_seed(0)
    model = CifarCnn(channels=1, side=12, classes=4)
    save_file(model.state_dict(), tmp_path / "start.safetensors")
    rule = dict(optimizer="sgd", lr=0.2, momentum=0.9, weight_decay=0.01, clip_norm=0.3, ema=0.3)
    run = train(
        tmp_path / "run", 2, data=folder, batch=30, flip=False, init=tmp_path / "start.safetensors", **rule, **PLAIN
    )

    groups = [{"params": [p], "weight_decay": 0.01 * (p.dim() > 1)} for p in model.parameters()]
    optimizer = torch.optim.SGD(groups, lr=0.2, momentum=0.9)
    average = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    losses, norms = [], []
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model.logits(pixels), labels)
        loss.backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.3))
        optimizer.step()
        losses.append(loss.item())
        for name, tensor in model.state_dict().items():
            average[name].lerp_(tensor, 1 - min(0.3, step / (step + 9)))

    assert max(norms) > 0.3
    assert run.losses == pytest.approx(losses, rel=1e-4)
    assert_close(run.weights, arrays(average))


def test_the_recommender_follows_pytorch_and_ranks_as_it_does(tmp_path):
    ratings = jobs.write_ratings(tmp_path / "ratings.csv", rows=ROWS, users=30)
    batch = collate(ratings_of(list(csv.reader(ratings.read_text().splitlines()))[1:]))
    users, _, _, items, _ = batch
    torch.manual_seed(0)
    model = TwoTower(len(users.unique()), len(items.unique()), dim=8, mask_hits=False)
    save_file(model.state_dict(), tmp_path / "start.safetensors")
    settings = dict(model="two-tower", data=ratings, eval_data=ratings, batch=ROWS, dim=8, history=ROWS, lr=0.1)
    run = train(tmp_path / "run", 2, init=tmp_path / "start.safetensors", **settings, **PLAIN)

    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = model(*batch)[0] / ROWS
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert run.losses == pytest.approx(losses, rel=1e-4)
    assert_close(run.weights, arrays(model.state_dict()), tolerance=1e-3)

    def recall(order, top):
        return (order[..., :top] == items[:, None]).any(1).double().mean().item()

    scores = model.scores(*batch)
    order = scores.argsort(descending=True)
    expected = {"samples": ROWS, "loss": functional.cross_entropy(scores, items).item()}
    expected |= {"recall@10": recall(order, 10), "recall@100": recall(order, 100)}
    expected["popularity_recall@100"] = recall(items.bincount().argsort(descending=True, stable=True), 100)
    assert run.summary["eval"] == pytest.approx(expected, abs=2.1e-3)
