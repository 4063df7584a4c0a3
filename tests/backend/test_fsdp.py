"""FSDP2, DTensor and distributed checkpoints, which lean on other collectives than DDP does."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from forked_ranks import run_ranks
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard


def network(seed, sharded):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(7, 11), torch.nn.Tanh(), torch.nn.Linear(11, 5))
    if sharded:
        mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
        for module in (model[0], model):
            fully_shard(module, mesh=mesh)
    return model, torch.optim.Adam(model.parameters(), 0.01)


def train(model, optimizer, steps, rows):
    for step in steps:
        batch = torch.randn(12, 7, generator=torch.Generator().manual_seed(step))
        optimizer.zero_grad()
        model(batch[rows]).square().mean().backward()
        optimizer.step()


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def train_and_save(rank, size, folder):
    model, optimizer = network(0, sharded=True)
    train(model, optimizer, range(3), slice(rank, None, size))
    dcp.save(state_of(model, optimizer), checkpoint_id=folder)


def resume_and_compare(rank, size, folder):
    model, optimizer = network(1, sharded=True)
    dcp.load(state := state_of(model, optimizer), checkpoint_id=folder)
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    train(model, optimizer, range(3, 6), slice(rank, None, size))
    plain, its_optimizer = network(0, sharded=False)
    train(plain, its_optimizer, range(6), slice(None))
    torch.testing.assert_close([shard.full_tensor() for shard in model.parameters()], list(plain.parameters()))


def test_a_sharded_run_resumes_on_other_ranks_and_equals_a_plain_one(tmp_path):
    run_ranks(3, train_and_save, tmp_path)
    run_ranks(2, resume_and_compare, tmp_path, transport="tcp")
