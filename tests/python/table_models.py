"""A model with lockstep.Table, and its twin with nn.Embedding. As a script, it trains the first."""

import sys

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import StackDataset

import lockstep

IDS = 40
SPREAD = 0x2545F4914F6CDD1D  # Takes the ids all over the 64 bits, of either sign.


def clicks(count=48):
    draw = torch.Generator().manual_seed(1)
    ids = torch.randint(IDS, (count, 6), generator=draw)
    return StackDataset(user=ids[:, 0], seen=ids[:, 1:], shares=torch.rand(count, 5, generator=draw), y=ids[:, 0] % 2.0)


class Clicks(nn.Module):
    def __init__(self, **own):
        super().__init__()
        torch.manual_seed(0)
        self.users = lockstep.Table(4, ids=lambda batch: batch["user"] * SPREAD, bound=0.5, **own)
        self.items = lockstep.Table(6, ids=["seen", "user"], bound=0.5, **own)
        self.head = nn.Sequential(nn.Linear(22, 8), nn.Tanh(), nn.Linear(8, 1))

    def look_up(self, batch):
        seen = batch["seen"]
        offsets = torch.arange(len(seen)) * 5
        weighted = self.items.bag(seen.flatten(), offsets, "sum", batch["shares"].flatten())
        return [self.users(batch["user"] * SPREAD), self.items(batch["user"]), self.items.bag(seen), weighted]

    def forward(self, batch):
        return self.head(torch.cat(self.look_up(batch), 1)).squeeze(1)

    def rows(self):
        return self.users(torch.arange(IDS) * SPREAD), self.items(torch.arange(IDS))


class PlainClicks(Clicks):
    def __init__(self, rows):
        super().__init__()
        self.users, self.items = (nn.Embedding.from_pretrained(each, freeze=False) for each in rows)

    def look_up(self, batch):
        seen, weight = batch["seen"], self.items.weight
        weighted = functional.embedding_bag(seen, weight, mode="sum", per_sample_weights=batch["shares"])
        return [self.users(batch["user"]), self.items(batch["user"]), functional.embedding_bag(seen, weight), weighted]

    def rows(self):
        return self.users.weight, self.items.weight


def click_loss(model, batch):
    return functional.binary_cross_entropy_with_logits(model(batch).float(), batch["y"])


class Thaws(lockstep.Callback):
    """Thaws a layer, and writes weights whose masters may be on other workers."""

    def __init__(self, model):
        self.head = model.head
        self.head[0].requires_grad_(False)

    def on_step(self, step):
        if step.step == 3:
            self.head[0].requires_grad_(True)
        if step.step % 4 == 0:
            with torch.no_grad():
                self.head[2].weight[0, :3] *= 0.5


if __name__ == "__main__":
    model = Clicks().bfloat16()
    model.head[0].weight.data = model.head[0].weight.data.T.contiguous().T  # Its memory is not in row-major order.
    settings = dict(exact=True, batch=12, micro_batch=2, steps=10, lr=0.05, ema=0.9, clip_norm=0.1, weight_decay=0.1)
    lockstep.fit(model, clicks(), click_loss, callbacks=Thaws(model), eval_share=0.25, argv=sys.argv[1:], **settings)
    print("rows", sum(each.double().sum().item() for each in model.rows()))
