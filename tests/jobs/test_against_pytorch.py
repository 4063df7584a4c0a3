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

STEPS = 6
ROWS = 700  # Enough for each worker's scores to span a whole tile and a part of one.
PLAIN = dict(steps=STEPS, schedule="constant", warmup=0, eval_share=0, program=jobs.WORKER)


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([90.0]))
        self.register_buffer("std", torch.tensor([60.0]))
        self.conv1, self.conv2 = nn.Conv2d(1, 64, 5, padding=2), nn.Conv2d(64, 64, 5, padding=2)
        self.fc1, self.fc2, self.fc3 = nn.Linear(64 * 3 * 3, 384), nn.Linear(384, 192), nn.Linear(192, 4)

    def forward(self, pixels):
        x = (pixels - self.mean) / self.std
        for conv in (self.conv1, self.conv2):
            x = functional.max_pool2d(conv(x).relu(), 3, 2, 1)
        return self.fc3(self.fc2(self.fc1(x.flatten(1)).relu()).relu())


def arrays(state):
    return {name: tensor.detach().numpy() for name, tensor in state.items()}


def test_the_classifier_follows_pytorch_with_decay_clipping_and_averaging(tmp_path):
    folder = jobs.write_images(tmp_path / "images", train=30)
    pixels = torch.tensor(np.fromfile(folder / "train-images-idx3-ubyte", np.uint8, offset=16)).view(30, 1, 12, 12)
    labels = torch.tensor(np.fromfile(folder / "train-labels-idx1-ubyte", np.uint8, offset=8)).long()
    torch.manual_seed(0)
    model = Cnn()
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
        loss = functional.cross_entropy(model(pixels), labels)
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
    numbers = [{}, {}]
    rows = list(csv.reader(ratings.read_text().splitlines()))[1:]
    users, items = torch.tensor(
        [[ids.setdefault(id, len(ids)) for id, ids in zip(row, numbers, strict=True)] for row in rows]
    ).T
    torch.manual_seed(0)
    model = nn.Module()
    model.users, model.items = (nn.Embedding(len(ids), 8) for ids in numbers)
    save_file(model.state_dict(), tmp_path / "start.safetensors")
    settings = dict(model="two-tower", data=ratings, eval_data=ratings, batch=ROWS, dim=8, history=ROWS, lr=0.1)
    run = train(tmp_path / "run", 2, init=tmp_path / "start.safetensors", **settings, **PLAIN)

    def user_vectors(in_history):
        return model.users(users) + functional.normalize(in_history.float(), p=1) @ model.items(items)

    other_items_of_user = (users[:, None] == users) & (items[:, None] != items)
    counts = torch.bincount(items)
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        scores = user_vectors(other_items_of_user) @ model.items(items).T
        loss = functional.cross_entropy(scores - (counts[items] / ROWS).log(), torch.arange(ROWS))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert run.losses == pytest.approx(losses, rel=1e-4)
    assert_close(run.weights, arrays(model.state_dict()), tolerance=1e-3)

    def recall(order, top):
        return (order[..., :top] == items[:, None]).any(1).double().mean().item()

    scores = user_vectors(other_items_of_user) @ model.items.weight.T
    order = scores.argsort(descending=True)
    expected = {"samples": ROWS, "loss": functional.cross_entropy(scores, items).item()}
    expected |= {"recall@10": recall(order, 10), "recall@100": recall(order, 100)}
    expected["popularity_recall@100"] = recall(counts.argsort(descending=True, stable=True), 100)
    assert run.summary["eval"] == pytest.approx(expected, abs=2.1e-3)
