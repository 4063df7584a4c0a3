"""Small models and data sets for the tests of lockstep.fit."""

import hashlib
import random

import numpy
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import TensorDataset

import lockstep

WORDS = 50


class Sentences:
    """Ragged, and augmented from all three generators if `noisy`."""

    def __init__(self, size=45, noisy=False):
        self.size, self.noisy = size, noisy

    def __len__(self):
        return self.size

    def length(self, index):
        return 2 + index % 5

    def __getitem__(self, index):
        words = (torch.arange(self.length(index)) * 3 + index) % (WORDS - 5)
        if self.noisy:
            words[0] = (random.randrange(9) + numpy.random.randint(9) + int(torch.randint(9, ()))) % WORDS
        return words


def pad(sentences):
    words = nn.utils.rnn.pad_sequence(sentences, batch_first=True, padding_value=-1)
    return {"words": words.clamp(min=0), "real": words >= 0, "note": "not a tensor"}


class Tagger(nn.Module):
    """A sparse table, a frozen layer, a tied weight, a mask and a cache. `rough` adds BatchNorm and dropout."""

    def __init__(self, rough=False, reentrant=None):
        super().__init__()
        torch.manual_seed(1)
        self.table = nn.Embedding(WORDS, 8, sparse=True)
        self.frozen = nn.Linear(8, 8).requires_grad_(False)
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.rough = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.2)) if rough else nn.Identity()
        self.head = nn.Linear(8, 4)
        self.register_buffer("mask", torch.tensor([0, 0, 0, -torch.inf]))
        self.register_buffer("cache", torch.ones(8), persistent=False)
        self.reentrant = reentrant

    def forward(self, words):
        hidden = self.frozen(self.table(words)) * self.cache
        for layer in (self.first, self.second):
            plain = self.reentrant is None or not self.training
            hidden = (layer(hidden) if plain else checkpoint(layer, hidden, use_reentrant=self.reentrant)).tanh()
        return self.head(self.rough(hidden)) + self.mask


def tagging_loss(model, batch):
    words = batch["words"][batch["real"]]
    return lockstep.Sum(nn.functional.cross_entropy(model(words), words % 3, reduction="sum"), len(words))


def dense_parameters(model):
    return [each for name, each in model.named_parameters() if each.requires_grad and "table" not in name]


def two_optimizers(model):
    first, *rest = dense_parameters(model)
    dense = torch.optim.AdamW([{"params": [first], "weight_decay": 0.1}, {"params": rest, "lr": 0.02}], lr=0.01)
    return {
        "optimizer": [dense, torch.optim.SparseAdam([model.table.weight], lr=0.05)],
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(dense, [2, 5], gamma=0.5),
    }


def fit_tagger(model, data=None, loss=tagging_loss, **keywords):
    return lockstep.fit(model, data or Sentences(), loss, **{"collate": pad, "batch": 12, "steps": 7, **keywords})


def numbers(size=16):
    return TensorDataset(torch.linspace(-1, 1, size * 2).view(size, 2))


def squares(model, batch):
    return model(batch[0]).square().mean()


def digest(model):
    return hashlib.sha256(
        b"".join(each.reshape(-1).view(torch.uint8).numpy().tobytes() for each in model.state_dict().values())
    ).hexdigest()


class Taught(nn.Module):
    """A large frozen base, a student, and a teacher that a callback moves."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(2)
        self.base = nn.Linear(2, 20_000).requires_grad_(False)
        self.student = nn.Linear(4, 4)
        self.teacher = nn.Linear(4, 4).requires_grad_(False)


def fit_taught(model, after_step=lambda step: None, **keywords):
    class Follow(lockstep.Callback):
        def on_step(self, step):
            for slow, fast in zip(model.teacher.parameters(), model.student.parameters(), strict=True):
                slow.lerp_(fast.detach(), 0.3)
            after_step(step)

    def loss(model, batch):
        features = model.base(batch[0])[:, :4]
        return (model.student(features) - model.teacher(features) - 1).square().mean()

    settings = dict(batch=8, micro_batch=2, steps=8, lr=0.1, exact=True, checkpoint_every=2, callbacks=Follow())
    lockstep.fit(model, numbers(), loss, **settings | keywords)
    return model


class Matcher(nn.Module):
    """Two encoders and a learned temperature, as CLIP has."""

    def __init__(self, dropout=0.0, width=16):
        super().__init__()
        torch.manual_seed(3)
        self.left = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, 6))
        self.right = nn.Linear(4, 6)
        self.sharpness = nn.Parameter(torch.tensor(2.0))


def pairs(size=24):
    """Samples of one group are no negatives for each other. The groups' ids are too large for a float."""
    left, right = torch.randn(2, size, 4, generator=torch.Generator().manual_seed(4))
    return TensorDataset(left, right, -(2**60) + torch.arange(size) // 2)


def embed_pairs(model, batch):
    return model.left(batch[0]), model.right(batch[1]).view(-1, 2, 3), batch[2]


def score_pairs(model, mine, everyone, first):
    targets = first + torch.arange(len(mine[0]))
    same = (mine[2][:, None] == everyone[2]) & (targets[:, None] != torch.arange(len(everyone[2])))
    sides = {"left": mine[0] @ everyone[1].flatten(1).T, "right": mine[1].flatten(1) @ everyone[0].T}
    parts = {
        name: nn.functional.cross_entropy((scores * model.sharpness).masked_fill(same, -torch.inf), targets)
        for name, scores in sides.items()
    }
    return {**parts, "loss": sum(parts.values())}


MATCHING = lockstep.BatchLoss(embed_pairs, score_pairs)


def matched_in_a_plain_loop(model, steps, loss=MATCHING):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(model, pairs().tensors)["loss"].backward()
        optimizer.step()
    return model


def fit_matcher(model, loss=MATCHING, **keywords):
    settings = dict(batch=24, steps=3, optimizer="sgd", lr=0.1, momentum=0, schedule="constant")
    lockstep.fit(model, pairs(), loss, **settings | keywords)
    return model
