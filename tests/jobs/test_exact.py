"""--exact and --micro-batch: the same run on any number of workers."""

import math
import re

import needs
import numpy as np
import pytest
from jobs import EVERYTHING, assert_close, fault, traced_samples, train


@pytest.fixture(params=["batch-norm and dropout", pytest.param("two-tower", marks=needs.zoo)])
def long_run(request, models):
    if request.param == "two-tower":
        return models["two-tower"] | dict(exact=True, steps=200, micro_batch=12, ema=0.9, clip_norm=0.1)
    return EVERYTHING | dict(exact=True, steps=200, batch=32, micro_batch=4)


@pytest.mark.parametrize("transport", ["shm", "tcp", "mpi"])
@pytest.mark.parametrize("workers", [2, 3, 8])
def test_one_hash_on_any_workers_and_transport(tmp_path, alone, long_run, workers, transport):
    run = train(tmp_path, workers, transport=transport, balance=True, **long_run)
    assert run.hash == alone(**long_run).hash
    assert run.losses == alone(**long_run).losses
    assert run.summary["eval"] == alone(**long_run).summary["eval"]
    assert all(rank["samples"] > 0 for rank in run.summary["ranks"])


def test_one_hash_after_stopping_on_four_and_resuming_on_three_then_one(tmp_path, alone, long_run):
    train(tmp_path, 4, status=75, stop_at=61, **long_run)
    train(tmp_path, 3, status=75, stop_at=135, **long_run)
    run = train(tmp_path, 1, **long_run)
    assert run.hash == alone(**long_run).hash
    assert [line["workers"] for line in run.steps] == [4] * 61 + [3] * 74 + [1] * 65
    for key in ("step", "lr", "loss", "eval"):
        assert [line.get(key) for line in run.lines] == [line.get(key) for line in alone(**long_run).lines]


@needs.zoo
def test_the_classifier_is_exact_too(tmp_path, alone, models):
    settings = models["cifar-cnn"] | dict(exact=True, steps=10)
    assert train(tmp_path, 3, **settings).hash == alone(**settings).hash


def test_exact_sums_are_the_float_sums_up_to_rounding_and_the_seed_matters(tmp_path, alone):
    settings = EVERYTHING | dict(steps=20, micro_batch=4, optimizer="sgd")
    exact = alone(exact=True, **settings)
    assert_close(train(tmp_path, 3, **settings).weights, exact.weights)
    assert alone(exact=True, seed=1, **settings).hash != exact.hash


def test_gradients_beyond_the_fixed_point_range_are_summed_rightly(tmp_path, alone):
    settings = dict(steps=10, micro_batch=4, target_scale=1e12, table_rows=50)
    run = train(tmp_path, 3, exact=True, **settings)
    assert run.summary["skipped_steps"] == 0
    assert run.hash == alone(exact=True, **settings).hash
    assert_close(run.weights, alone(**settings).weights)


def test_a_lone_last_sample_joins_the_batch_before(tmp_path, alone):
    settings = dict(exact=True, samples=33, batch=16, epochs=2, batch_norm=True)
    (trace := tmp_path / "trace").mkdir()
    run = train(tmp_path / "run", 4, env={"PROBE_TRACE": trace}, **settings)
    assert [line["samples"] for line in run.steps] == [16, 17, 16, 17]
    assert traced_samples(trace) == sorted(2 * list(range(33)))
    assert all(np.isfinite(values).all() for values in run.weights.values())
    assert run.weights["norm.num_batches_tracked"] == 4
    assert run.hash == alone(**settings).hash


def test_idle_workers_send_no_rows_and_are_mentioned(tmp_path, alone):
    settings = dict(
        exact=True, batch=64, micro_batch=32, samples=640, table_rows=10**4, id_range=10**4, table_width=256
    )
    settings |= dict(sparse_scheme="all-gather", transport="tcp")
    run = train(tmp_path, 4, **settings)
    assert run.hash == alone(**settings).hash
    assert run.log.count("leaves 2 of 4 workers idle. To use them all, raise --batch to 128") == 1
    ranks = run.summary["ranks"]
    assert [rank["samples"] for rank in ranks] == [320, 320, 0, 0]

    # With no lookups at all, a rank sends what it does for the dense layers and the start.
    without = train(tmp_path / "without", 4, **settings | dict(id_range=1)).summary["ranks"]
    more = [now["bytes_sent"] - then["bytes_sent"] for now, then in zip(ranks, without, strict=True)]
    assert min(more[:2]) > 10**6
    assert max(map(abs, more[2:])) < 10**4


def test_evaluation_counts_each_sample_once(tmp_path, alone):
    settings = dict(exact=True, steps=3, eval_samples=21)
    expected = alone(**settings).summary["eval"]
    assert (expected["samples"], expected["mean_index"]) == (21, 10)
    for workers in (2, 4):
        assert train(tmp_path / str(workers), workers, **settings).summary["eval"] == expected


def test_loss_and_gradient_are_weighted_by_the_global_count_of_tokens(tmp_path, alone):
    # One worker takes both samples in one pass, so its result owes nothing to the trainer's weighting.
    settings = dict(samples=2, batch=2, steps=5, uneven_tokens=True, optimizer="sgd")
    run = train(tmp_path / "float", 2, **settings)
    assert run.losses == pytest.approx(alone(**settings).losses, rel=1e-5)
    assert_close(run.weights, alone(**settings).weights)
    exact = settings | dict(exact=True, micro_batch=1)
    assert train(tmp_path / "exact", 2, **exact).hash == alone(**exact).hash


@pytest.mark.parametrize("workers", [2, 4])
def test_negatives_span_the_global_batch(tmp_path, alone, workers):
    settings = dict(model="matching", steps=10, batch=32, optimizer="sgd", lr=0.1, table_rows=50)
    run = train(tmp_path / "float", workers, **settings)
    assert run.losses[0] == pytest.approx(math.log(32), abs=0.3)
    assert_close(run.weights, alone(**settings).weights)
    assert run.weights["sharpness"] != 1
    exact = settings | dict(exact=True, batch_norm=True, dropout=0.1)
    assert train(tmp_path / "exact", workers, **exact).hash == alone(**exact).hash


def test_layers_without_a_gradient_are_left_alone(tmp_path, alone):
    settings = dict(exact=True, steps=12, rare_head=True, frozen=True, weight_decay=0.5, bucket_size=64)
    run = train(tmp_path, 3, **settings)
    assert run.hash == alone(**settings).hash
    assert run.log.count("no gradient has reached 'unused.weight', 'unused.bias' in 12 steps") == 1
    start = alone(**settings | dict(lr=0)).weights
    unchanged = {name for name, values in run.weights.items() if (values == start[name]).all()}
    assert unchanged == {"unused.weight", "unused.bias", "first.weight"}


def test_a_backward_inside_backward_loses_no_gradient(tmp_path, alone):
    settings = dict(exact=True, steps=5, nested_backward=True, bucket_size=64)
    run = train(tmp_path, 2, **settings)
    assert run.hash == alone(**settings).hash
    assert run.log.count("one backward inside another") == 1


@pytest.mark.parametrize("exact", [True, False])
def test_a_step_with_a_nan_is_skipped_and_its_sample_named(tmp_path, exact):
    run = train(tmp_path, 3, epochs=2, nan_sample=41, exact=exact, **EVERYTHING)
    assert run.summary["skipped_steps"] == run.losses.count(None) == 2
    assert len(re.findall(r"step \d+ is skipped: .* for sample 41 on rank \d\.", run.log)) == 2
    assert all(np.isfinite(values).all() for values in run.weights.values())
    assert math.isfinite(run.summary["eval"]["loss"])


def test_a_long_run_of_skipped_steps_is_an_error(tmp_path):
    run = train(tmp_path, 2, status=1, steps=100, nan_sample=100)
    assert "20 steps in a row were skipped" in run.log
    assert run.summary["steps"] == 20


def test_all_workers_stop_early_at_the_one_worker_step(tmp_path, alone):
    settings = dict(exact=True, steps=500, eval_every=3, eval_samples=36, misleading_eval=True, patience=2)
    run = train(tmp_path, 3, **settings)
    losses = [line["eval"]["loss"] for line in run.lines if "eval" in line]
    assert losses.index(min(losses)) == len(losses) - 3
    assert run.summary["steps"] == alone(**settings).summary["steps"] == 3 * len(losses) < 500
    assert run.hash == alone(**settings).hash


def test_a_replica_that_differs_is_named_with_its_tensor(tmp_path):
    run = train(tmp_path, 3, status=1, steps=20, check_replicas_every=5, env=fault("corrupt", rank=1, at=7))
    assert "after step 10, 'model/last.weight' on rank 1 differs from that on ranks 0, 2" in run.log


@pytest.mark.timing
def test_a_slow_worker_gets_less_and_the_result_stays(tmp_path, alone):
    settings = dict(exact=True, steps=30, batch=32, samples=320, micro_batch=2)
    run = train(tmp_path, 2, env=fault("slow", rank=1) | {"PROBE_DELAY": 10}, balance=True, **settings)
    assert run.log.count("Rank 1 works at") == 1
    fast, slow = (rank["samples"] for rank in run.summary["ranks"])
    assert fast > 1.5 * slow
    assert run.hash == alone(**settings).hash


@pytest.mark.timing
def test_a_worker_that_was_slow_for_a_while_gets_its_share_back(tmp_path, alone):
    settings = dict(exact=True, steps=70, batch=16, samples=320)
    run = train(tmp_path, 2, env=fault("slow-spell", rank=1, at=24) | {"PROBE_DELAY": 2}, balance=True, **settings)
    moved = int(re.search(r"Rank 1 works at .* from step (\d+)", run.log)[1])
    back = int(re.search(r"From step (\d+) the work is shared equally again", run.log)[1])
    assert moved < back <= moved + 50
    assert run.summary["ranks"][1]["samples"] >= 8 * (70 - back + moved - 1)
    assert run.hash == alone(**settings).hash
