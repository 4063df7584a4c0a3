"""Tunes a sentence encoder to find a Python function's description from its name, with in-batch negatives.

Start it with: lockstep run -n 2 examples/sentence_encoder.py
It needs: pip install transformers
"""

import importlib
import inspect
import sys
from typing import Any

import torch
from torch import nn
from transformers import AutoModel, AutoTokenizer

import lockstep

BASE = "sentence-transformers/all-MiniLM-L6-v2"
MODULES = "ast asyncio codecs decimal inspect locale logging math operator os shutil socket statistics time"
Rows = tuple[torch.Tensor, ...]


def collate(pairs: list[tuple[str, str]]) -> list[Any]:
    sides = zip(*pairs, strict=True)
    return [dict(tokenizer(side, padding=True, truncation=True, max_length=48, return_tensors="pt")) for side in sides]


def embed(model: nn.Module, batch: list[Any]) -> Rows:
    sums = ((model(**side).last_hidden_state * side["attention_mask"][..., None]).sum(1) for side in batch)
    return tuple(nn.functional.normalize(each) for each in sums)


def score(model: nn.Module, mine: Rows, everyone: Rows, first: int) -> dict[str, torch.Tensor]:
    scores = 20 * mine[0] @ everyone[1].T
    targets = first + torch.arange(len(scores), device=scores.device)
    return {
        "loss": nn.functional.cross_entropy(scores, targets),
        "accuracy": (scores.argmax(1) == targets).float().mean(),
    }


names = {
    doc: f"{module} {name}".replace("_", " ")
    for module in MODULES.split()
    for name, member in inspect.getmembers(importlib.import_module(module), callable)
    if not name.startswith("_") and (doc := inspect.getdoc(member))
}
tokenizer = AutoTokenizer.from_pretrained(BASE)
model = AutoModel.from_pretrained(BASE, add_pooling_layer=False).train()

settings = lockstep.Settings(epochs=2, batch=64, lr=5e-5, eval_share=0.15, watch="max:accuracy", out="runs/encoder")
data, loss = [(name, doc) for doc, name in names.items()], lockstep.BatchLoss(embed, score)
result = lockstep.fit(model, data, loss, collate=collate, argv=sys.argv[1:], **settings)
if result.rank == 0:
    print(f"accuracy {result.metrics['accuracy']:.3f}; AutoModel.from_pretrained loads {result.pretrained}")
