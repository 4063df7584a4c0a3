"""What the back end does besides giving the right values: order, futures, sub-groups, refusals and failures."""

import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from forked_ranks import run_ranks
from torch.distributed import ReduceOp

pytestmark = pytest.mark.quick


def asynchronous_work(rank, size):
    tensors = [torch.full((50_000,), float(rank + index)) for index in range(20)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors[:-1]]
    dist.all_reduce(tensors[-1])
    for index, work in reversed(list(enumerate(works))):
        assert work.get_future().wait()[0].eq(3 + 3 * index).all()
        assert work.wait() and work.is_completed()
    assert tensors[-1].eq(3 + 3 * 19).all()


def a_callback_may_wait_for_a_collective(rank, size):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    if rank == 1:
        dist.recv(torch.empty(1), 0)  # So that rank 0's callback is in place before its future completes.
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again)
    if rank == 0:
        dist.send(torch.ones(1), 1)
    assert future.wait().item() == 9


def transfers_leave_other_ranks_and_collectives_alone(rank, size):
    late = torch.zeros(1)
    pending = dist.irecv(late, 1, tag=5) if rank == 2 else None
    dist.barrier()
    if rank == 1:
        dist.send(torch.tensor([7.0]), 2, tag=5)
    if rank == 2:
        pending.wait()
        assert late.item() == 7
    else:
        peer = 1 - rank
        sent, received = torch.full((3_000_000,), float(rank)), torch.empty(3_000_000)
        for work in dist.batch_isend_irecv(
            [dist.P2POp(dist.irecv, received, peer), dist.P2POp(dist.isend, sent, peer)]
        ):
            work.wait()
        assert received.eq(peer).all()


def tags_are_matched(rank, size):
    if rank == 0:
        for tag, value in [(1, 10), (1, 11), (2, 20)]:
            dist.send(torch.tensor(value), 1, tag=tag)
    if rank == 1:
        for tag, value in [(2, 20), (1, 10), (1, 11)]:
            dist.recv(received := torch.tensor(0), 0, tag=tag)
            assert received.item() == value


def a_receive_from_any_rank(rank, size):
    if rank == 0:
        received = torch.zeros(2)
        early = dist.irecv(received, tag=1)  # Before any sender has connected.
        dist.barrier()
        early.wait()
        assert (early._source_rank(), received.tolist()) == (2, [2, 1])
        assert (dist.recv(received, tag=7), received.tolist()) == (2, [2, 7])  # It came first, and was put by.
        senders = [(dist.recv(received), received[0].item()) for _ in range(4)]
        assert sorted(senders) == [(1, 1), (1, 1), (2, 2), (2, 2)]
    else:
        dist.barrier()
        for tag in [7, 1, 0, 0] if rank == 2 else [0, 0]:
            dist.send(torch.tensor([rank, tag], dtype=torch.float), 0, tag=tag)


def coalesced_calls(rank, size):
    inputs = [torch.full((2, 2), rank), torch.empty(0), torch.tensor(rank + 0.5)]
    outputs = [[torch.empty_like(tensor) for tensor in inputs] for _ in range(size)]
    dist.group.WORLD.allgather_coalesced(outputs, inputs).wait()
    assert [(first.sum().item(), last.item()) for first, _, last in outputs] == [(0, 0.5), (4, 1.5), (8, 2.5)]
    with dist._coalescing_manager():
        for tensor in (sums := [torch.full((length,), float(rank)) for length in (1, 3)]):
            dist.all_reduce(tensor)
    assert torch.cat(sums).tolist() == [3] * 4


def the_profiler_sees_shapes(rank, size):
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(2, 5))
        dist.all_gather_into_tensor(torch.ones(12), torch.ones(4), async_op=True).wait()
    shapes = {event.name: event.input_shapes for event in profile.events() if event.name.startswith("lockstep:")}
    assert shapes == {"lockstep:all_reduce": [[2, 5]], "lockstep:all_gather_into_tensor": [[4]]}


def a_monitored_barrier_names_those_who_stay_away(rank, size):
    group = dist.new_group()
    group.monitored_barrier(timedelta(seconds=60))
    if rank == 1:
        with pytest.raises(dist.DistBackendError, match="monitored_barrier on rank 1 of 3: Ranks 0, 2 failed to pass"):
            group.monitored_barrier(timedelta(seconds=0.1))
    dist.barrier()


def sub_groups(rank, size):
    for members in ([0, 2], [1], [1, 2]):
        group = dist.new_group(members)
        if rank in members:
            dist.all_reduce(total := torch.tensor(10**rank), group=group)
            assert total.item() == sum(10**member for member in members)
            dist.broadcast(last := torch.tensor(rank), members[-1], group)
            assert last.item() == members[-1]
            dist.destroy_process_group(group)


def objects_and_special_tensors(rank, size):
    dist.all_gather_object(names := [None] * size, "x" * rank)
    assert names == ["", "x", "xx"]
    dist.all_gather(uneven := [torch.empty(length) for length in range(size)], torch.full((rank,), float(rank)))
    assert torch.cat(uneven).tolist() == [1, 2, 2]
    with torch.inference_mode():
        dist.all_reduce(metric := torch.tensor(rank, dtype=torch.half), ReduceOp.AVG, async_op=True).wait()
    assert metric.item() == 1
    dist.all_reduce(parameter := torch.nn.Parameter(torch.full((2,), float(rank))), ReduceOp.MAX)
    assert parameter.tolist() == [2, 2]
    dist.all_reduce(flags := torch.tensor([rank == 1, False]))
    assert flags.tolist() == [True, False]
    dist.all_reduce(rows := torch.eye(3)[rank].mul(3).to_sparse(), ReduceOp.AVG)
    assert rows.to_dense().tolist() == [1, 1, 1]


def refusals_leave_the_group_usable(rank, size):
    one = torch.ones(1)
    for message, call in {
        "BAND does not take tensors of Float": lambda: dist.all_reduce(one, ReduceOp.BAND),
        "AVG does not take tensors of Long": lambda: dist.all_reduce(one.long(), ReduceOp.AVG),
        "SUM or AVG only": lambda: dist.all_reduce(one.to_sparse(), ReduceOp.MAX),
        "Multiply, then use SUM": lambda: dist.all_reduce(one, dist._make_nccl_premul_sum(2.0)),
        "2 elements where 3 are needed": lambda: dist.all_gather_into_tensor(torch.ones(2), one),
        "2 tensors for 3 ranks": lambda: dist.reduce_scatter(one, [one, one]),
        "cannot be cut evenly": lambda: dist.all_to_all_single(torch.ones(4), torch.ones(4)),
        "has no rank 5": lambda: dist.broadcast(one, 5),
    }.items():
        with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
            call()
    dist.all_reduce(one)
    assert one.item() == 3


def a_group_can_be_made_again_over_one_store(rank, size):
    store = dist.PrefixStore("again", dist.distributed_c10d._get_default_store())
    for _ in range(3):
        dist.destroy_process_group()
        dist.init_process_group("lockstep", store=store, rank=rank, world_size=size)
        dist.all_reduce(total := torch.tensor(rank))
        assert total.item() == 3


def an_open_receive_does_not_hold_up_the_end(rank, size):
    works = [dist.irecv(torch.ones(1), sender) for sender in ((rank + 1) % size, None)]
    dist.barrier()
    dist.all_reduce(last := torch.ones(1 << 22), async_op=True)
    dist.destroy_process_group()
    assert last.eq(3).all()
    for work in works:
        with pytest.raises(dist.DistBackendError, match="destroyed"):
            work.wait()


@pytest.mark.parametrize(
    "case",
    [
        asynchronous_work,
        a_callback_may_wait_for_a_collective,
        transfers_leave_other_ranks_and_collectives_alone,
        tags_are_matched,
        a_receive_from_any_rank,
        coalesced_calls,
        the_profiler_sees_shapes,
        a_monitored_barrier_names_those_who_stay_away,
        sub_groups,
        objects_and_special_tensors,
        refusals_leave_the_group_usable,
        a_group_can_be_made_again_over_one_store,
        an_open_receive_does_not_hold_up_the_end,
    ],
)
def test_three_ranks(case):
    run_ranks(3, case)


def test_a_receive_from_any_rank_over_tcp():
    run_ranks(3, a_receive_from_any_rank, transport="tcp")


def a_silent_rank_is_named(rank, size):
    for_collective, for_receive = (dist.new_group(timeout=timedelta(seconds=2)) for _ in range(2))
    if rank == 0:
        receiving = dist.irecv(torch.ones(1), 1, for_receive)
        for _ in range(2):
            with pytest.raises(
                dist.DistBackendError, match="all_reduce on rank 0 of 2.*2 s for rank 1.*group's timeout"
            ):
                dist.all_reduce(torch.ones(1), group=for_collective)
        with pytest.raises(dist.DistBackendError, match="2 s for rank 1 to connect"):
            receiving.wait()
    dist.barrier()


def a_dead_rank_is_named(rank, size):
    dist.barrier()
    if rank == 1:
        os._exit(0)
    with pytest.raises(RuntimeError, match="lost rank 1"):
        dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()


def unequal_tensors_fail_on_both_ranks(rank, size):
    with pytest.raises(dist.DistBackendError, match="differ in shape"):
        dist.all_reduce(torch.ones(2 + rank, 2).to_sparse(1), group=dist.new_group())
    outside = torch.sparse_coo_tensor([[2 * rank]], [1.0], (2,), check_invariants=False)
    with pytest.raises(dist.DistBackendError, match=["lost rank 1", "index outside"][rank]):
        dist.all_reduce(outside, group=dist.new_group())
    if rank == 0:
        dist.send(torch.ones(0), 1)
    else:
        with pytest.raises(dist.DistBackendError, match="0 bytes were sent with tag 0 for a tensor of 4"):
            dist.recv(torch.ones(1), 0)


@pytest.mark.timing
def test_a_silent_rank_is_named():
    run_ranks(2, a_silent_rank_is_named)


@pytest.mark.parametrize("case", [a_dead_rank_is_named, unequal_tensors_fail_on_both_ranks])
def test_failures(case):
    run_ranks(2, case)
