"""Large tensors reach the step in shared memory, which is used again only once nothing holds them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import default_collate

import lockstep

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("in_scratch_folder")]


class Wide:
    def __len__(self):
        return 400

    def __getitem__(self, index):
        mixed = torch.full((9000,), index, dtype=torch.float64 if index % 2 else torch.int32)
        return {"index": index, "tensor": torch.full((9000,), index), "array": np.full(9000, index), "mixed": mixed}


def growing(samples):
    batch = default_collate(samples)
    return batch | {"tensor": batch["tensor"].repeat(1, 1 + samples[0]["index"] // 40)}


def is_shared(tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(each, 16) for each in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < end:
            return "memfd:lockstep" in line


@pytest.mark.parametrize("collate", [default_collate, growing])
@pytest.mark.parametrize("keeps", [False, True])
def test_a_batch_stays_as_it_came_for_as_long_as_it_is_held(collate, keeps):
    kept, shared, addresses = [], [], set()

    def check(batch):
        assert batch["mixed"].dtype == torch.float64
        for key in ("tensor", "array", "mixed"):
            assert (batch[key] == batch["index"][:, None]).all()

    def loss(model, batch):
        check(batch)
        kept.extend([batch] * keeps)
        shared.append(is_shared(batch["tensor"]))
        addresses.add(batch["array"].data_ptr())
        return model(batch["index"].float()[:, None]).mean()

    lockstep.fit(nn.Linear(1, 1), Wide(), loss, collate=collate, batch=4, shuffle=False, loader_threads=1)
    for batch in kept:
        check(batch)
    assert shared[0]
    assert all(shared) != keeps
    assert (len(addresses) < 40) != keeps
