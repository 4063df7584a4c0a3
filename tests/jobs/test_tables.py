"""Embedding tables in whole jobs."""

import numpy as np
import pytest
from jobs import assert_close, train


def bytes_of_ten_more_steps(folder, workers, **settings):
    """By rank. The difference of two runs leaves out what the start sends."""
    short, long = (train(folder / str(steps), workers, steps=steps, **settings).summary["ranks"] for steps in (2, 12))
    return np.array([more["bytes_sent"] - less["bytes_sent"] for less, more in zip(short, long, strict=True)])


def test_traffic_is_even_and_does_not_grow_with_the_table(tmp_path):
    settings = dict(batch=256, samples=2560, ids=8, table_width=32, optimizer="sgd", momentum=0, transport="tcp")
    small, large = (
        bytes_of_ten_more_steps(tmp_path / str(rows), 4, table_rows=rows, id_range=rows, **settings)
        for rows in (10**5, 10**6)
    )
    assert large.max() < 1.2 * large.min()
    assert large.sum() == pytest.approx(small.sum(), rel=0.05)
    assert large.max() < 10 * 3 * 512 * (32 * 4 + 8) * 1.2


@pytest.mark.parametrize(("workers", "scheme"), [(2, "auto"), (4, "all-gather"), (3, "hashed-owners"), (4, "dense")])
@pytest.mark.parametrize("tied", [True, False])
def test_the_scheme_never_changes_the_result(tmp_path, alone, workers, scheme, tied):
    settings = dict(exact=True, steps=8, table_rows=200, id_range=180, ids=16, tied=tied, weight_decay=0.1, ema=0.9)
    assert train(tmp_path, workers, sparse_scheme=scheme, **settings).hash == alone(**settings).hash


def test_untouched_rows_keep_their_values_under_adamw_decay_clipping_and_averaging(tmp_path, alone):
    settings = dict(steps=20, table_rows=100, id_range=50, weight_decay=0.5, clip_norm=0.5, ema=0.9)
    run = train(tmp_path, 2, **settings)
    assert_close(run.weights, alone(**settings).weights)
    moved = (run.weights["table.weight"] != alone(**settings | dict(lr=0)).weights["table.weight"]).any(axis=1)
    assert moved[:50].all()
    assert not moved[50:].any()


def test_a_sparse_gradient_is_never_made_dense_in_silence(tmp_path):
    run = train(tmp_path, 2, status=2, table_rows=50, undeclared_table=True)
    assert "'table.weight' got a sparse gradient" in run.log
