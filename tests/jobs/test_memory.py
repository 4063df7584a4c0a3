"""Running out of memory costs passes, never the job or the batch."""

import re

import jobs
import needs
import pytest
from jobs import assert_close, fault, train

MIB = 1 << 20


def peak(run):
    return max(rank["peak_memory_bytes"] for rank in run.summary["ranks"])


@needs.zoo
@pytest.mark.parametrize("model", ["cifar-cnn", "two-tower"])
def test_a_batch_of_four_times_the_limit_trains_as_without_one(tmp_path, models, model):
    larger = dict(data=jobs.write_images(tmp_path / "images", 1024, side=16), batch=512, lr=0.02)
    settings = models[model] | (larger if model == "cifar-cnn" else dict(batch=1600, lr=3, dim=64, history=48))
    settings |= dict(steps=4, optimizer="sgd")
    free = train(tmp_path / "free", 2, **settings)
    limit = peak(free) // 4
    held = train(tmp_path / "held", 2, memory_limit=limit, **settings)
    assert peak(held) <= limit
    assert held.losses == pytest.approx(free.losses, rel=1e-5)
    assert held.summary["eval"] == pytest.approx(free.summary["eval"], rel=1e-3)
    assert held.log.count("ran out of memory") == 1


@pytest.mark.parametrize("where", ["forward_bytes", "backward_bytes"])
@pytest.mark.parametrize(("hide_costs", "short"), [(True, r"rank \d"), (False, "ranks 0-1")])
def test_one_long_sample_brings_smaller_passes(tmp_path, alone, where, hide_costs, short):
    # Where costs are known, the other rank takes most of the samples, and is short of memory too.
    settings = dict(samples=64, batch=32, epochs=2, long_sample=5, optimizer="sgd", table_rows=50, **{where: MIB})
    run = train(tmp_path, 2, memory_limit="20MiB", hide_costs=hide_costs, **settings)
    assert re.search(f"{short} ran out of memory", run.log)
    assert run.log.count("ran out of memory") == 1
    assert [line["samples"] for line in run.steps] == [32] * 4
    assert_close(run.weights, alone(**settings).weights)


def test_a_redo_leaves_no_trace_in_the_statistics(tmp_path, alone):
    settings = dict(samples=64, batch=16, batch_norm=True, dropout=0.2, backward_bytes=MIB)
    redone = train(tmp_path, memory_limit="6MiB", **settings)
    assert redone.hash == alone(micro_batch=4, **settings).hash


def test_a_real_allocation_failure_is_survived(tmp_path, alone):
    settings = dict(samples=64, batch=32, optimizer="sgd")
    run = train(tmp_path, 2, backward_bytes=256 * MIB, env=fault("address-space", rank=1), **settings)
    assert "rank 1 ran out of memory" in run.log or "ranks 0-1 ran out of memory" in run.log
    assert_close(run.weights, alone(**settings).weights)


def test_a_sample_that_cannot_fit_alone_is_named_and_skipped(tmp_path):
    settings = dict(samples=32, batch=8, long_sample=5, backward_bytes=MIB, memory_limit="6MiB")
    run = train(tmp_path / "auto", 2, **settings)
    assert run.log.count("sample 5 does not fit in the memory of rank 0") == 1
    assert run.summary["skipped_samples"] == 1
    assert sum(line["samples"] for line in run.steps) == 31

    exact = train(tmp_path / "exact", 2, status=2, exact=True, **settings)
    assert "sample 5 does not fit" in exact.log


def test_a_fixed_micro_batch_that_does_not_fit_names_one_that_does(tmp_path):
    settings = dict(batch=32, backward_bytes=MIB, memory_limit="6MiB")
    assert "--micro-batch 4 does." in train(tmp_path, 2, status=2, micro_batch=16, **settings).log
    assert train(tmp_path, 2, micro_batch=4, **settings).summary["status"] == "finished"


def test_sparse_rows_and_exact_scratch_are_counted(tmp_path):
    rows, width = 20_000, 64
    settings = dict(table_rows=rows, table_width=width, samples=256, batch=256, micro_batch=1, steps=2, optimizer="sgd")
    settings |= dict(ids=400)
    few, many = (peak(train(tmp_path / str(ids), id_range=ids, **settings)) for ids in (10, rows))
    exact = peak(train(tmp_path / "exact", id_range=rows, exact=True, **settings))
    table = rows * width * 4
    assert many - few > 0.9 * table
    assert exact - many > 1.9 * table  # Sums of twice the width, and their copy as floats.


def test_a_checkpoints_copy_is_counted_or_done_without(tmp_path):
    settings = dict(table_rows=100_000, table_width=16, steps=6, checkpoint_every=2)
    unsaved = peak(train(tmp_path / "unsaved", **settings | dict(checkpoint_every=0)))
    free = train(tmp_path / "free", **settings)
    assert peak(free) > 1.9 * unsaved
    held = train(tmp_path / "held", memory_limit=int(1.5 * unsaved), **settings)
    assert peak(held) < 1.1 * unsaved
    assert held.log.count("no room for a checkpoint's copy") == 1
    assert [path.read_bytes() for path in held.checkpoints] == [path.read_bytes() for path in free.checkpoints]


def test_a_step_waits_for_the_memory_of_a_checkpoints_copy(tmp_path):
    """The limit holds a step or the copy, but not both."""
    settings = dict(table_rows=20_000, table_width=64, ids=400, id_range=10, samples=512, batch=256, micro_batch=256)
    settings |= dict(steps=6)
    alone = train(tmp_path / "alone", **settings)
    limit = peak(alone) + (6 << 20)  # How many batches are loaded ahead varies. The copy takes 15 MB.
    held = train(tmp_path / "held", memory_limit=limit, checkpoint_every=1, **settings)
    assert "no room" not in held.log
    assert peak(held) <= limit and held.hash == alone.hash


def test_a_run_may_continue_with_a_smaller_micro_batch(tmp_path):
    train(tmp_path, status=75, stop_at=2, micro_batch=16)
    assert "Continuing after step 2" in train(tmp_path, micro_batch=4).log


def test_a_limit_that_nothing_fits_in_is_an_error(tmp_path):
    assert "too few others do" in train(tmp_path, 2, status=2, backward_bytes=8 * MIB, memory_limit="6MiB").log
    assert "Raise --memory-limit" in train(tmp_path, 2, status=2, table_rows=10**6, memory_limit="6MiB").log


def test_a_batch_wide_loss_replays_forward_when_its_graphs_do_not_fit(tmp_path, alone):
    settings = dict(model="matching", exact=True, steps=6, batch=32, micro_batch=4, batch_norm=True, dropout=0.2)
    run = train(tmp_path, 2, forward_bytes=MIB, memory_limit="6MiB", **settings)
    assert run.log.count("forward is now run again") == 1
    assert run.hash == alone(**settings).hash
