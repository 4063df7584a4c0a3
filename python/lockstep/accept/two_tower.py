"""`two-tower` in PyTorch, and ratings for it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from lockstep.accept.workload import Loss, ReferenceModel, Scale, Workload

Rating = tuple[int, int, float, list[int]]
"""A user, an item, its share of all ratings, and the user's other items."""

ROWS_OF_A_USER = 8


class TwoTower(ReferenceModel):
    def __init__(self, users: int, items: int, dim: int, mask_hits: bool) -> None:
        super().__init__()
        self.users, self.items = nn.Embedding(users, dim, sparse=True), nn.Embedding(items, dim, sparse=True)
        self.mask_hits = mask_hits
        for table in self.parameters():
            nn.init.normal_(table, std=dim**-0.25)

    def user_vectors(self, users: Tensor, histories: Tensor, starts: Tensor) -> Tensor:
        own: Tensor = self.users(users)
        return own + functional.embedding_bag(histories, self.items.weight, starts, sparse=True)

    def forward(self, users: Tensor, histories: Tensor, starts: Tensor, items: Tensor, shares: Tensor) -> Loss:
        scores = self.user_vectors(users, histories, starts) @ self.items(items).T - shares.log()
        if self.mask_hits:
            scores = scores.masked_fill((items[:, None] == items).fill_diagonal_(False), -torch.inf)
        targets = torch.arange(len(items), device=items.device)
        return functional.cross_entropy(scores, targets, reduction="sum"), len(items)

    def scores(self, *batch: Tensor) -> Tensor:
        """Scores every item."""
        return self.user_vectors(*batch[:3]) @ self.items.weight.T

    def evaluate(self, *batch: Tensor) -> Loss:
        return functional.cross_entropy(self.scores(*batch), batch[3], reduction="sum"), len(batch[3])


def ratings_of(rows: Sequence[Sequence[object]]) -> list[Rating]:
    """Numbers the users and items of the rows as `worker` does, in the order in which they first appear."""
    users: dict[object, int] = {}
    items: dict[object, int] = {}
    pairs = [(users.setdefault(user, len(users)), items.setdefault(item, len(items))) for user, item in rows]
    counts = Counter(item for _, item in pairs)
    chosen = defaultdict(list)
    for user, item in pairs:
        chosen[user].append(item)
    return [(user, item, counts[item] / len(pairs), [i for i in chosen[user] if i != item]) for user, item in pairs]


def collate(ratings: list[Rating]) -> list[Tensor]:
    users, items, shares, histories = zip(*ratings, strict=True)
    starts = [0, *accumulate(map(len, histories[:-1]))]
    return [torch.tensor(part) for part in (users, [i for past in histories for i in past], starts, items, shares)]


def two_tower(folder: Path, scale: Scale) -> Workload:
    batch, dim = scale.workers * scale.pick(512, 1024), scale.pick(32, 64)
    popular_first = (torch.rand(8 * batch) ** 2 * 4 * batch).long().tolist()
    ratings = ratings_of([(row // ROWS_OF_A_USER, item) for row, item in enumerate(popular_first)])
    (path := folder / "ratings.csv").write_text("user,item\n" + "".join(f"{u},{i}\n" for u, i, *_ in ratings))
    users, items = (len({rating[side] for rating in ratings}) for side in (0, 1))
    flags = {"model": "two-tower", "data": path, "dim": dim, "history": ROWS_OF_A_USER, "mask_hits": True}
    model = TwoTower(users, items, dim, mask_hits=True)
    return Workload(model, ratings, batch, lr=batch / 200, momentum=0, collate=collate, built_in=flags)
