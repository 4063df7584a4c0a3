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
    return hashlib.sha256(b"".join(each.numpy().tobytes() for each in model.state_dict().values())).hexdigest()
