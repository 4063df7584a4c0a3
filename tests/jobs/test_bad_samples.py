"""Samples that prove bad only as they are loaded. With `bad_every=N`, every Nth of the probe's two sets is."""

import math

import pytest
from jobs import traced_samples, train

pytestmark = pytest.mark.quick

SOME_BAD = dict(exact=True, samples=100, eval_samples=45, bad_every=21, batch=16, micro_batch=4, epochs=3)
SOME_BAD |= dict(batch_norm=True, dropout=0.2)


@pytest.mark.parametrize("model", ["regression", "matching"])
def test_they_are_named_skipped_and_counted_once_on_any_workers(tmp_path, alone, model):
    (trace := tmp_path / "trace").mkdir()
    one = alone(model=model, **SOME_BAD)
    three = train(tmp_path / "run", 3, env={"PROBE_TRACE": trace}, model=model, **SOME_BAD)
    assert three.hash == one.hash
    assert three.summary["eval"] == one.summary["eval"]
    assert set(traced_samples(trace)) == set(range(100)) - {20, 41, 62, 83}
    for run in (one, three):
        assert run.summary["skipped_samples"] == 4 + 2
        assert run.log.count("it is skipped") == 4 + 2
        assert 'sample 83: it is "torn"; it is skipped' in run.log
        assert sum(step["samples"] for step in run.steps) == 3 * 96
        assert run.summary["eval"]["samples"] == 43
        assert run.summary["eval"]["mean_index"] == pytest.approx((sum(range(45)) - 20 - 41) / 43)


def test_a_resumed_run_matches_and_does_not_count_them_again(tmp_path, alone):
    train(tmp_path, 2, status=75, stop_at=3, **SOME_BAD)
    train(tmp_path, 1, status=75, stop_at=9, **SOME_BAD)
    run = train(tmp_path, 3, **SOME_BAD)
    assert run.hash == alone(model="regression", **SOME_BAD).hash
    assert run.summary["skipped_samples"] == 6


def test_past_the_share_the_run_ends_and_a_larger_share_lets_it_go_on(tmp_path):
    settings = dict(samples=100, bad_every=10)
    refused = train(tmp_path, 2, status=2, **settings)
    assert refused.log.count("of 100 samples cannot be used, which is over the limit of 5%") == 1
    assert "--max-bad-share" in refused.log
    assert train(tmp_path, 2, max_bad_share=0.1, **settings).summary["skipped_samples"] == 10


def test_a_share_of_zero_allows_none(tmp_path):
    assert "sample 99" in train(tmp_path, status=2, samples=100, bad_every=100, max_bad_share=0).log


@pytest.mark.parametrize("model", ["regression", "matching"])
def test_a_step_with_too_few_good_samples_is_skipped(tmp_path, model):
    settings = dict(model=model, samples=16, batch=2, bad_every=2, batch_norm=True, table_rows=50, max_bad_share=1)
    run = train(tmp_path, 2, **settings)
    assert "too few of its samples can be loaded" in run.log
    assert {step["samples"] for step in run.steps} == {0, 2}
    assert run.summary["skipped_samples"] == 8
    assert all(math.isfinite(tensor.sum()) for tensor in run.weights.values())
