"""A DLRM-style click model on raw 64-bit ids. Its tables are split among the workers, and need no vocabulary.

lockstep run -n 2 examples/click_model.py
"""

import sys
from typing import Any

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import StackDataset, Subset

import lockstep

DIM = 16
Batch = dict[str, Tensor]


def made_up_clicks(count: int = 200_000) -> StackDataset[Any]:
    """Users click on ads of their own taste, which their last ads give away. The ids are hashes, as in a real log."""
    draw = torch.Generator().manual_seed(0)
    users, ads = (torch.rand(2, count, generator=draw) ** 3 * 20_000).long()
    history = (torch.rand(count, 8, generator=draw) ** 3 * 5_000).long() * 4 + users[:, None] % 4
    numbers = torch.randn(count, 4, generator=draw)
    odds = 3.0 * (users % 4 == ads % 4) + (ads % 3 - 1) + 0.5 * numbers[:, 0] - 2
    clicks = torch.bernoulli(odds.sigmoid(), generator=draw)
    user, ad, history = (ids * 0x2545F4914F6CDD1D for ids in (users, ads, history))
    columns: dict[str, Any] = dict(user=user, ad=ad, history=history, numbers=numbers, click=clicks)
    return StackDataset(**columns)


class ClickModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users = lockstep.Table(DIM, ids="user", optimizer="rowwise-adagrad", lr=0.05)
        self.ads = lockstep.Table(DIM, ids=["ad", "history"], optimizer="rowwise-adagrad", lr=0.05)
        self.bottom = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, DIM))
        self.top = nn.Sequential(nn.Linear(2 * DIM + 16, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, batch: Batch) -> Tensor:
        numbers, ad = self.bottom(batch["numbers"]), self.ads(batch["ad"])
        vectors = torch.stack([numbers, ad, self.users(batch["user"]), self.ads.bag(batch["history"])], 1)
        products = (vectors @ vectors.mT).flatten(1)
        logits: Tensor = self.top(torch.cat([numbers, ad, products], 1))
        return logits.squeeze(1)


def loss(model: ClickModel, batch: Batch) -> Tensor:
    return functional.binary_cross_entropy_with_logits(model(batch), batch["click"])


def metrics(model: ClickModel, batch: Batch) -> dict[str, lockstep.Gather]:
    return {"auc": lockstep.Gather(roc_auc_score, batch["click"], model(batch))}


if __name__ == "__main__":
    clicks, model = made_up_clicks(), ClickModel()
    train, held_out = Subset(clicks, range(180_000)), Subset(clicks, range(180_000, len(clicks)))
    result = lockstep.fit(
        model, train, loss, eval_data=held_out, metrics=metrics, watch="max:auc", batch=512, lr=0.003, argv=sys.argv[1:]
    )
    if result.rank == 0:
        print(f"AUC {result.metrics['auc']:.3f}; the first sample's logit is {model(clicks[:1]).item():.2f}")
