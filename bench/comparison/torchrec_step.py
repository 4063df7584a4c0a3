"""One rank of TorchRec on the work of ddp_step.py's two-tower, with Adagrad fused into backward.

On CPUs TorchRec shards by whole tables. Its batches are made before the clock starts.
"""

import json
import sys

import torch
import torch.distributed as dist
import torchrec
from torch import Tensor, nn
from torch.distributed.optim.apply_optimizer_in_backward import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel

from comparison import workloads
from comparison.ddp_step import in_batch_loss, interaction_batches, time_steps
from comparison.torch_peer import join

FEATURES = {"user_table": ["user"], "item_table": ["history", "item"]}


class TwoTower(nn.Module):
    def __init__(self, rows: int) -> None:
        super().__init__()
        alike = {"embedding_dim": workloads.DIM, "num_embeddings": rows, "pooling": torchrec.PoolingType.MEAN}
        alike |= {"weight_init_min": -0.05, "weight_init_max": 0.05}
        tables = [torchrec.EmbeddingBagConfig(name=name, feature_names=of, **alike) for name, of in FEATURES.items()]
        self.bags = torchrec.EmbeddingBagCollection(device=torch.device("meta"), tables=tables)

    def forward(self, features: object, log_shares: Tensor) -> Tensor:
        pooled = self.bags(features)
        return in_batch_loss(pooled["user"] + pooled["history"], pooled["item"], log_shares)


def as_features(users: Tensor, bags: Tensor, starts: Tensor, log_shares: Tensor) -> tuple[object, Tensor]:
    lengths = torch.cat([torch.ones_like(users), starts.diff(append=torch.tensor([len(bags)]))])
    keys = [feature for features in FEATURES.values() for feature in features]
    return torchrec.KeyedJaggedTensor(keys=keys, values=torch.cat([users, bags]), lengths=lengths), log_shares


def measure(batch: int, steps: int, rows: int) -> dict[str, object]:
    torch.manual_seed(0)
    towers, device = TwoTower(rows), torch.device("cpu")
    _apply_optimizer_in_backward(
        torch.optim.Adagrad, towers.parameters(), {"lr": workloads.TWO_TOWER_RATE, "eps": 1e-10}
    )
    model = DistributedModelParallel(towers, device=device)

    def step(*inputs: object) -> Tensor:
        loss: Tensor = model(*inputs)
        loss.backward()  # type: ignore[no-untyped-call]
        return loss

    batches = interaction_batches(batch // dist.get_world_size(), rows)
    return time_steps(step, [as_features(*next(batches)) for _ in range(steps)], device)


if __name__ == "__main__":
    with join():
        report = measure(*map(int, sys.argv[1:]))
        if dist.get_rank() == 0:
            print(json.dumps(report))
