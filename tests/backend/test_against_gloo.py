"""Each collective must give what Gloo gives. Values are small integers, so that no type rounds them."""

import gc
import itertools
import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from forked_ranks import run_ranks
from torch.distributed import ReduceOp

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int8, torch.uint8]
SHAPES = [(0, 3), (1, 1), (7, 5)]
LARGE = (1021, 301)  # More than any buffer of a transport holds.


class Side:
    """Makes the tensors of one back end. Gloo mishandles strided ones in places, so only ours gets those."""

    def __init__(self, group, dtype, strided):
        self.group, self.dtype, self.strided = group, dtype, strided
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.random = torch.Generator().manual_seed(self.rank)

    def new(self, rows, columns):
        values = torch.randint(0, 4, (rows, columns), generator=self.random).to(self.dtype)
        return torch.zeros(columns, 2 * rows, dtype=self.dtype).T[::2].copy_(values) if self.strided else values

    def for_each_rank(self, rows, columns):
        return [self.new(rows, columns) for _ in range(self.size)]


def all_reduce(side, shape, op):
    dist.all_reduce(tensor := side.new(*shape), op, side.group)
    return tensor


def reduce(side, shape, op):
    dist.reduce(tensor := side.new(*shape), side.size - 1, op, side.group)
    return tensor if side.rank == side.size - 1 else None


def reduce_scatter(side, shape, op):
    dist.reduce_scatter(output := side.new(*shape), side.for_each_rank(*shape), op, side.group)
    return output


def reduce_scatter_tensor(side, shape, op):
    dist.reduce_scatter_tensor(output := side.new(*shape), side.new(shape[0] * side.size, shape[1]), op, side.group)
    return output


def broadcast(side, shape):
    dist.broadcast(tensor := side.new(*shape), side.size - 1, side.group)
    return tensor


def all_gather(side, shape):
    dist.all_gather(outputs := side.for_each_rank(*shape), side.new(*shape), side.group)
    return outputs


def all_gather_into_tensor(side, shape):
    dist.all_gather_into_tensor(output := side.new(shape[0] * side.size, shape[1]), side.new(*shape), side.group)
    return output


def gather(side, shape):
    outputs = side.for_each_rank(*shape) if side.rank == 0 else None
    dist.gather(side.new(*shape), outputs, 0, side.group)
    return outputs


def scatter(side, shape):
    dist.scatter(output := side.new(*shape), side.for_each_rank(*shape) if side.rank == 0 else None, 0, side.group)
    return output


def all_to_all(side, shape):
    dist.all_to_all(outputs := side.for_each_rank(*shape), side.for_each_rank(*shape), side.group)
    return outputs


def all_to_all_single(side, shape):
    output, given = (side.new(shape[0] * side.size, shape[1]) for _ in range(2))
    dist.all_to_all_single(output, given, group=side.group)
    return output


def all_to_all_uneven(side, shape):
    sent = [shape[0] * ((2 * side.rank + peer) % 3) for peer in range(side.size)]
    received = [shape[0] * ((2 * peer + side.rank) % 3) for peer in range(side.size)]
    output = side.new(sum(received), shape[1])
    dist.all_to_all_single(output, side.new(sum(sent), shape[1]), received, sent, side.group)
    return output


def round_the_ring(side, shape):
    if side.size == 1:
        return None
    sent, received = side.new(*shape), side.new(*shape)
    after, before = (side.rank + 1) % side.size, (side.rank - 1) % side.size
    for work in [dist.isend(sent, after, side.group), dist.irecv(received, before, side.group)]:
        work.wait()
    return received


REDUCTIONS = [all_reduce, reduce, reduce_scatter, reduce_scatter_tensor]
MOVES = [broadcast, all_gather, all_gather_into_tensor, gather, scatter, round_the_ring]
MOVES += [all_to_all, all_to_all_single, all_to_all_uneven]


def dense_cases():
    yield from itertools.product(MOVES, [*FLOATS, *INTEGERS, torch.bool], SHAPES, [()])
    yield from itertools.product(REDUCTIONS, FLOATS + INTEGERS, SHAPES, [(ReduceOp.SUM,)])
    yield from itertools.product([all_reduce], [torch.complex64], SHAPES, [(ReduceOp.SUM,)])
    yield from itertools.product([all_gather], [torch.complex64], SHAPES, [()])
    others = [(ReduceOp.PRODUCT,), (ReduceOp.MIN,), (ReduceOp.MAX,)]
    yield from itertools.product(REDUCTIONS, FLOATS + INTEGERS, SHAPES[-1:], others)
    bitwise = [(ReduceOp.BAND,), (ReduceOp.BOR,), (ReduceOp.BXOR,)]
    yield from itertools.product(REDUCTIONS, INTEGERS, SHAPES[-1:], bitwise)
    yield from itertools.product([all_reduce], FLOATS[:2], SHAPES, [(ReduceOp.AVG,)])
    yield from itertools.product(MOVES, [torch.float32], [LARGE], [()])
    yield from itertools.product(REDUCTIONS, [torch.float32, torch.bfloat16], [LARGE], [(ReduceOp.SUM,)])


def compare_dense(rank, size):
    gloo = dist.new_group(backend="gloo")
    for call, dtype, shape, extra in dense_cases():
        expected = call(Side(gloo, dtype, strided=False), shape, *extra)
        for strided in (False, True):
            actual = call(Side(None, dtype, strided), shape, *extra)
            case = f"{call.__name__} {dtype} {shape} {extra} {strided=}"
            torch.testing.assert_close(actual, expected, rtol=0, atol=0, msg=case)


def compare_sparse(rank, size):
    gloo = dist.new_group(backend="gloo")
    random = torch.Generator().manual_seed(rank)
    # Tables that are mostly touched and hardly, rows that fill several pieces, and ids of more than 32 bits.
    layouts = [((100_000,), (5,)), ((100_000,), (1001,)), ((2**40,), (2,)), ((9,), (2, 3)), ((50,), ()), ((6, 7), (2,))]
    counts = [0, 40 * rank, 300]
    for dtype, (sparse, dense), count in itertools.product([*FLOATS, torch.int64], layouts, counts):
        indices = torch.stack([torch.randint(length, (count,), generator=random) for length in sparse])
        indices[:, ::3] %= 5  # Popular rows.
        values = torch.randint(-1, 2, (*dense, count), generator=random).to(dtype).movedim(-1, 0)
        ours = torch.sparse_coo_tensor(indices, values, sparse + dense, check_invariants=True)
        theirs = ours.to(torch.float32 if dtype.itemsize == 2 else dtype, copy=True)  # Gloo cannot sum those.
        dist.all_reduce(theirs, group=gloo)
        dist.all_reduce(ours)
        assert ours.is_coalesced()
        assert torch.equal(ours.indices(), theirs.coalesce().indices())
        torch.testing.assert_close(ours.values(), theirs.coalesce().values().to(dtype), rtol=0, atol=0)


class Recommender(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.items = torch.nn.EmbeddingBag(1000, 8, sparse=True)
        self.head = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16), torch.nn.Linear(16, 1))
        self.unused = torch.nn.Linear(1, 1)

    def forward(self, ids):
        return self.head(self.items(ids))


def compare_ddp(rank, size):
    def train(group):
        torch.manual_seed(rank)
        model = torch.nn.parallel.DistributedDataParallel(
            Recommender(), process_group=group, find_unused_parameters=True
        )
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(10):
            optimizer.zero_grad()
            model(torch.randint(1000, (32, 4))).sub(1).square().mean().backward()
            optimizer.step()
        return model

    ours = train(None)
    torch.testing.assert_close(ours.state_dict(), train(dist.new_group(backend="gloo")).state_dict())
    for parameter in ours.parameters():
        dist.broadcast(rank_zeros := parameter.detach().clone(), 0)
        assert torch.equal(parameter, rank_zeros)


def compare_ddp_in_our_memory(rank, size):
    def train(group):
        torch.manual_seed(rank)
        layers = torch.nn.Sequential(torch.nn.Linear(200, 200), torch.nn.Linear(200, 1))
        model = torch.nn.parallel.DistributedDataParallel(layers, process_group=group, gradient_as_bucket_view=True)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        with model.join():  # A rank that has ended brings zeros in memory of its own.
            for _ in range(3 + 2 * rank):
                optimizer.zero_grad()
                model(torch.randn(8, 200)).square().mean().backward()
                optimizer.step()
        return layers

    os.environ["DDP_DISABLE_COMM_MEM"] = "0"
    ours = train(None)
    torch.testing.assert_close(ours.state_dict(), train(dist.new_group(backend="gloo")).state_dict())
    gradient = ours[0].weight.grad
    maps = [line.split()[0].split("-") for line in Path("/proc/self/maps").read_text().splitlines() if "memfd:" in line]
    assert any(int(start, 16) <= gradient.data_ptr() < int(end, 16) for start, end in maps)
    before = gradient.clone()
    dist.destroy_process_group()
    gc.collect()
    assert gradient.equal(before)


def test_ddp_keeps_its_buckets_in_shared_memory_which_outlives_the_group():
    run_ranks(3, compare_ddp_in_our_memory)


@pytest.mark.parametrize(("size", "transport"), [(1, "auto"), (2, "tcp"), (3, "auto")])
def test_dense_collectives(size, transport):
    run_ranks(size, compare_dense, transport=transport)


@pytest.mark.parametrize(("size", "transport"), [(1, "auto"), (2, "auto"), (3, "tcp"), (4, "auto")])
def test_sparse_all_reduce(size, transport):
    run_ranks(size, compare_sparse, transport=transport)


@pytest.mark.parametrize("size", [2, 3])
def test_ddp_with_a_sparse_table_gets_gloos_weights(size):
    run_ranks(size, compare_ddp)
