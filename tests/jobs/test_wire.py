"""Gradients that travel as integers, and rows that travel as bfloat16."""

import pytest
from jobs import EVERYTHING, assert_close, train

EXACT = EVERYTHING | dict(exact=True, steps=60, batch=32, micro_batch=4, eval_every=1000, optimizer="sgd")


@pytest.mark.parametrize("wire", ["int16", "int8"])
def test_one_hash_on_any_workers_and_across_a_resume(tmp_path, alone, wire):
    expected = alone(wire=wire, **EXACT)
    assert train(tmp_path / "two", 2, wire=wire, bucket_size=64, transport="tcp", **EXACT).hash == expected.hash
    train(tmp_path / "three", 3, status=75, stop_at=25, wire=wire, **EXACT)
    assert "wire was" in train(tmp_path / "three", 1, status=2, wire="fp32", **EXACT).log
    assert train(tmp_path / "three", 3, wire=wire, shard="optimizer", **EXACT).hash == expected.hash
    assert expected.hash != alone(**EXACT).hash
    # BatchNorm over four samples magnifies any difference, so only the first steps compare.
    assert expected.losses[:6] == pytest.approx(alone(**EXACT).losses[:6], rel=1e-3 if wire == "int16" else 0.05)


@pytest.mark.parametrize(
    "hard",
    [dict(nested_backward=True), dict(model="matching", table_rows=50), dict(target_scale=1e12), dict(nan_sample=41)],
)
def test_second_gradients_and_wild_ones_keep_the_hash(tmp_path, alone, hard):
    settings = dict(exact=True, epochs=2, batch=32, micro_batch=8, wire="int8") | hard
    run = train(tmp_path, 3, **settings)
    assert run.hash == alone(**settings).hash
    assert run.summary["skipped_steps"] == 2 * ("nan_sample" in hard)


def test_without_exact_the_wire_may_change_at_a_resume(tmp_path, alone):
    settings = dict(steps=40, optimizer="sgd", micro_batch=4)
    train(tmp_path, 2, status=75, stop_at=10, **settings)
    train(tmp_path, 3, status=75, stop_at=30, wire="int16", **settings)
    assert_close(train(tmp_path, 2, **settings).weights, alone(**settings).weights, tolerance=1e-3)


def test_too_many_contributions_travel_whole_with_a_warning(alone):
    settings = dict(exact=True, steps=5, batch=38, micro_batch=2)
    run = alone(wire="int8", **settings)
    assert "has room for 18 contributions, and a step has 19 micro-batches" in run.log
    assert run.hash == alone(**settings).hash


def test_rows_as_bfloat16_take_about_half_the_bytes(tmp_path):
    settings = dict(steps=20, table_rows=10**4, id_range=10**4, table_width=256, transport="tcp", optimizer="sgd")
    halved, whole = (train(tmp_path / wire, 2, sparse_wire=wire, **settings) for wire in ("bf16", "fp32"))
    sent = [run.summary["tables"][0]["bytes_sent"] for run in (halved, whole)]
    assert sent[0] / sent[1] == pytest.approx((2 * 256 + 8) / (4 * 256 + 8))
    assert halved.losses == pytest.approx(whole.losses, rel=0.01)
