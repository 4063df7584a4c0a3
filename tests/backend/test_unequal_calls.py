"""Ranks that make different calls must fail at once, with no wrong result, and with their calls side by side."""

import pytest
import torch.distributed as dist
from forked_ranks import run_ranks
from torch import ones
from torch.distributed import ReduceOp

pytestmark = pytest.mark.quick


def all_to_all_sending(count, group):
    """To rank 0, which expects 2 from each."""
    sent = [count] + [2] * (group.size() - 1)
    dist.all_to_all_single(ones(2 * group.size()), ones(sum(sent)), None, sent, group)


def gather(count, group):
    dist.gather(ones(count), [ones(2) for _ in range(group.size())] if group.rank() == 0 else None, 0, group)


def all_gather(count, group):
    dist.all_gather([ones(count) for _ in range(group.size())], ones(count), group)


# How they differ, the call of the last rank and that of the others, and the words for the last one's.
CASES = [
    ("size", lambda g: dist.all_reduce(ones(8), group=g), None, r"all_reduce \(SUM\) of 8 float32"),
    ("size", lambda g: dist.all_reduce(ones(0), group=g), None, "of 0 float32"),
    ("size", lambda g: dist.all_reduce(ones(1 << 20), group=g, async_op=True).wait(), None, "of 1048576 float32"),
    ("type", lambda g: dist.all_reduce(ones(4).bfloat16(), group=g), None, "of 4 bfloat16"),
    ("type", lambda g: dist.all_reduce(ones(4).int(), group=g), None, "of 4 int32"),
    ("kind", lambda g: dist.all_reduce(ones(4).to_sparse(), group=g), None, "sparse all_reduce"),
    ("kind", dist.barrier, None, "barrier"),
    (
        "kind",
        lambda g: dist.broadcast(ones(4), g.rank(), g),
        lambda g: all_gather(4, g),
        "broadcast of 4 float32, root",
    ),
    ("operation", lambda g: dist.all_reduce(ones(4), ReduceOp.AVG, g), None, "AVG"),
    (
        "operation",
        lambda g: dist.all_reduce(ones(4), ReduceOp.MIN, g),
        lambda g: dist.all_reduce(ones(4), ReduceOp.MAX, g),
        "MIN",
    ),
    ("root", lambda g: dist.broadcast(ones(4), g.rank(), g), lambda g: dist.broadcast(ones(4), 0, g), "root [1-9]"),
    ("root", lambda g: dist.reduce(ones(4), 0, group=g), lambda g: dist.reduce(ones(4), 1, group=g), "root 0"),
    ("size", lambda g: all_gather(3, g), lambda g: all_gather(4, g), "all_gather of 3 float32"),
    ("size: rank . sent 0 bytes where rank 0 expected 8", lambda g: gather(0, g), lambda g: gather(2, g), ""),
    ("size: rank . sent 12 bytes", lambda g: all_to_all_sending(3, g), lambda g: all_to_all_sending(2, g), ""),
]


def each_difference_is_named(rank, size):
    for how, odd, usual, words in CASES:
        group = dist.new_group()
        dist.barrier(group)
        call = odd if rank == size - 1 else usual or (lambda g: dist.all_reduce(ones(4), group=g))
        with pytest.raises(dist.DistBackendError, match=f"calls differ in {how}") as caught:
            call(group)
            # Only a rank that needs nothing from the odd one may get this far.
            assert not words or how == "root"
            dist.barrier(group)
        if words:
            caught.match(rf"\n  rank {size - 1}, call 2: .*{words}")
            caught.match(r"\n  ranks? 0.*, call [23]: ")
        with pytest.raises(dist.DistBackendError, match="calls differ"):
            dist.all_reduce(ones(1), group=group)
        dist.barrier()


@pytest.mark.parametrize(("size", "transport"), [(2, "auto"), (2, "tcp"), (3, "auto"), (5, "tcp")])
def test_each_difference_is_named(size, transport):
    run_ranks(size, each_difference_is_named, transport=transport)
