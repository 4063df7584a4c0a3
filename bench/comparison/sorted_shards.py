"""Trains on Fashion-MNIST in 100 shards sorted by class: python sorted_shards.py FOLDER WINDOW SEED. It prints JSON.

A window of 0 shuffles all the samples instead.
"""

import json
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor, nn

import lockstep
from comparison.fashion import accuracy, fashion_mnist, loss


def from_record(record: dict[str, Any]) -> tuple[Tensor, int]:
    return record["picture"].view(1, 28, 28), record["label"]


if __name__ == "__main__":
    folder, window, seed = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    data: Any = fashion_mnist("train")
    if window:
        pictures, labels = data.tensors
        for number, rows in enumerate(labels.argsort(stable=True).chunk(100)):
            columns = {"picture": list(pictures[rows].flatten(1).numpy()), "label": labels[rows].numpy()}
            pq.write_table(pa.table(columns), folder / f"{number:03}.parquet")
        data = lockstep.Shards(folder / "*.parquet", from_record, index=folder / "index", cache=folder / "cache")
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    settings: dict[str, Any] = dict(epochs=3, seed=seed, shuffle_window=window, out=folder / "run", device="cpu")
    result = lockstep.fit(model, data, loss, eval_data=fashion_mnist("t10k"), metrics=accuracy, **settings)
    print(json.dumps(result.metrics))
