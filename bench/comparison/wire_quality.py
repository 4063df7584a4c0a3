"""Trains with a given wire: python wire_quality.py cnn|transformer, then the worker's flags. Rank 0 prints JSON."""

import json
import sys
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor, nn

import lockstep
from comparison.fashion import accuracy, fashion_mnist, loss

LENGTH, WIDTH = 64, 64


class ByteModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(256, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, dropout=0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))

    def forward(self, text: Tensor) -> Tensor:
        hidden = self.tokens(text[:, :-1]) + self.places.weight
        for layer in self.layers:
            hidden = layer(hidden, nn.Transformer.generate_square_subsequent_mask(LENGTH), is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), text[:, 1:].flatten())


if __name__ == "__main__":
    kind, *flags = sys.argv[1:]
    torch.manual_seed(0)
    settings: dict[str, Any] = dict(argv=flags, device="cpu", threads=1, balance=False, lr=3e-3, eval_every=10**6)
    if kind == "cnn":
        blocks = [nn.Conv2d(1, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten()]
        model = nn.Sequential(*blocks, nn.Linear(32 * 36, 128), nn.ReLU(), nn.Linear(128, 10))
        held_out = fashion_mnist("t10k")
        result = lockstep.fit(
            model, fashion_mnist("train"), loss, eval_data=held_out, metrics=accuracy, epochs=2, **settings
        )
    else:
        text = torch.tensor(list("".join(topics.values()).encode())).unfold(0, LENGTH + 1, LENGTH)  # Python's own help.
        result = lockstep.fit(ByteModel(), text, nn.Module.__call__, eval_share=0.05, batch=32, steps=600, **settings)
    if result.rank == 0:
        sent = json.loads((result.out / "summary.json").read_text())["ranks"][1]["bytes_sent"]
        print(json.dumps({**result.metrics, "bytes": sent / result.steps}))
