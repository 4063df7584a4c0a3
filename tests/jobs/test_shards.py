"""Sharded runs that lose no worker: their bits, their files and their memory."""

import shutil
from pathlib import Path

import jobs
import numpy as np
import pytest
from jobs import EVERYTHING, fault, train
from safetensors import safe_open

JOB = EVERYTHING | dict(exact=True, raw_ids=True, id_range=50, batch=16, micro_batch=2, steps=20, eval_every=8)
JOB |= dict(check_replicas_every=3)


@pytest.mark.parametrize(
    ("workers", "settings"),
    [(2, dict(copies=1)), (3, dict(shard="all", transport="tcp")), (4, dict(shard="optimizer", copies=1, mpirun=True))],
)
@pytest.mark.parametrize("model", ["regression", "matching"])
def test_a_table_of_raw_ids_has_one_hash(tmp_path, alone, model, workers, settings):
    run, expected = train(tmp_path, workers, model=model, **JOB, **settings), alone(model=model, **JOB)
    assert (run.hash, run.summary["eval"]) == (expected.hash, expected.summary["eval"])
    assert [line["grad_norm"] for line in run.steps] == [line["grad_norm"] for line in expected.steps]


@pytest.mark.parametrize(
    "trouble",
    [
        dict(bad_every=9, max_bad_share=0.5),
        dict(nan_sample=5),
        dict(target_scale=1e9),  # The fixed-point sums overflow, and the step is redone.
        dict(optimizer="rowwise-adagrad"),
    ],
    ids=str,
)
def test_rows_fetched_ahead_are_right_after_redone_and_skipped_steps(tmp_path, alone, trouble):
    run, expected = train(tmp_path, 3, shard="all", transport="tcp", **JOB, **trouble), alone(**JOB, **trouble)
    assert (run.hash, run.summary["eval"]) == (expected.hash, expected.summary["eval"])


def test_passes_that_run_out_of_memory_are_redone_with_their_rows(tmp_path, alone):
    job = dict(raw_ids=True, steps=6, batch=32, optimizer="sgd")
    run = train(tmp_path, 2, transport="tcp", forward_bytes=1 << 20, memory_limit="10MiB", **job)
    assert "ran out of memory" in run.log
    jobs.assert_close(run.weights, alone(**job).weights)


def test_an_id_that_was_not_declared_is_refused(tmp_path):
    run = train(tmp_path, 2, status=2, env=fault("undeclared-id", rank=1), **JOB)
    assert "the table 'raw' was asked for the id" in run.log


def test_evaluation_creates_no_rows(tmp_path):
    run = train(tmp_path, 2, raw_ids=True, id_range=10**12, samples=16, eval_samples=100, copies=1)
    assert len(run.weights["raw.ids"]) == sum(rank["held"]["rows"] for rank in run.summary["ranks"]) == 16 * 3
    assert (np.diff(run.weights["raw.ids"].astype(object)) > 0).all()


def test_a_resume_may_change_the_workers_the_sharding_and_the_copies(tmp_path, alone):
    train(tmp_path, 3, status=75, stop_at=5, shard="all", **JOB)
    train(tmp_path, 2, status=75, stop_at=9, copies=1, **JOB)
    train(tmp_path, 5, status=75, stop_at=14, shard="optimizer", copies=1, **JOB)
    assert train(tmp_path, 1, shard="all", **JOB).hash == alone(**JOB).hash


def test_a_run_stored_in_format_3_continues(tmp_path, alone):
    """The folder was made by these settings with --shard all --stop-at 10. It must never be made again."""
    shutil.copytree(Path(__file__).parent / "run-format-3", tmp_path, dirs_exist_ok=True)
    run = train(tmp_path, 2, shard="optimizer", **JOB)
    assert "Continuing after step 10" in run.log
    # Not to the bit, since it may come from another kind of processor.
    assert run.losses == pytest.approx(alone(**JOB).losses, rel=1e-2)


def test_only_the_shards_of_kept_checkpoints_stay(tmp_path):
    run = train(tmp_path, 2, checkpoint_every=2, keep_checkpoints=2, **JOB)
    named = set()
    for path in (tmp_path / "checkpoints").glob("*.safetensors"):
        with safe_open(path, "numpy") as file:
            named.add(file.metadata()["lockstep.shards"])
    assert len(run.checkpoints) == 2
    assert {path.name for path in (tmp_path / "checkpoints").glob("shards-*")} == named


def test_checkpoints_by_time_are_agreed(tmp_path):
    run = train(tmp_path, 2, env=fault("slow"), checkpoint_seconds=0.05, keep_checkpoints=99, raw_ids=True, steps=30)
    assert 2 < len(run.checkpoints) < 30


def swap_with_neighbour(path):
    shutil.copy(path.with_name("0004.safetensors"), path)


def flip_last_byte(path):
    whole = path.read_bytes()
    path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))


@pytest.mark.parametrize(("harm", "workers"), [(Path.unlink, 2), (flip_last_byte, 3), (swap_with_neighbour, 1)])
def test_a_missing_or_damaged_shard_is_named_and_the_earlier_checkpoint_used(tmp_path, alone, harm, workers):
    train(tmp_path, 2, status=75, stop_at=7, checkpoint_every=4, shard="all", **JOB)
    (path,) = tmp_path.glob("checkpoints/shards-00000007-*/0005.safetensors")
    harm(path)
    run = train(tmp_path, workers, **JOB)
    assert f"{path.parent.name}/0005.safetensors" in run.log
    assert "Continuing after step 4." in run.log
    assert run.hash == alone(**JOB).hash
    assert path.parent.exists()


def test_a_save_that_fails_on_one_worker_leaves_no_shards_behind(tmp_path, alone):
    job = dict(exact=True, extra_tensors=1, steps=9, checkpoint_every=2, micro_batch=8)
    run = train(tmp_path, 2, status=1, env=fault("disk-full", rank=1, at=3), shard="optimizer", **job)
    assert "the checkpoint of step 4 was not saved" in run.log
    assert [path.name[:15] for path in tmp_path.glob("checkpoints/shards-*")] == ["shards-00000002"]
    assert run.hash == alone(**job).hash


def test_init_takes_rows_from_a_model_and_from_a_sharded_checkpoint(tmp_path):
    job = dict(raw_ids=True, steps=5)
    source = train(tmp_path / "source", 2, shard="all", **job)
    for at, file in enumerate([source.out / "model.safetensors", source.checkpoints[-1]]):
        assert train(tmp_path / str(at), 3, init=file, lr=0, **job).hash == source.hash


def test_a_folder_that_is_not_shared_is_refused_at_the_start(tmp_path, start, coordinator):
    _, address = coordinator(2, LOCKSTEP_TOKEN="a" * 32)
    workers = [
        start(*jobs.command(tmp_path / name, coordinator=address, shard="optimizer"), LOCKSTEP_TOKEN="a" * 32)
        for name in "ab"
    ]
    statuses, logs = zip(*(worker.end() for worker in workers), strict=True)
    assert statuses == (2, 2)
    assert "put --out on a file system that all hosts share" in "".join(logs)
    assert not list(tmp_path.glob("*/metrics.jsonl"))


def test_adamw_takes_at_most_ten_and_a_half_bytes_a_parameter_on_eight_workers(tmp_path):
    def bytes_of_a_parameter(shard):
        run = train(tmp_path / shard, 8, extra_tensors=16, steps=2, shard=shard)
        return max(rank["peak_memory_bytes"] for rank in run.summary["ranks"]) / (16 * 256 * 1024)

    assert bytes_of_a_parameter("optimizer") <= 10.5 < 16 <= bytes_of_a_parameter("none")


def test_state_that_does_not_fit_gets_the_advice_that_makes_it(tmp_path):
    job = dict(extra_tensors=16, steps=2, memory_limit="48MiB")
    assert "with --shard optimizer --copies 1 it would take 40.0 MiB" in train(tmp_path, 4, status=2, **job).log
    train(tmp_path, 4, shard="optimizer", copies=1, **job)


def test_rows_that_outgrow_the_limit_are_saved_and_go_on_with_more_workers(tmp_path, alone):
    job = dict(exact=True, raw_ids=True, id_range=10**12, ids=8, table_width=256, samples=1600, steps=100)
    run = train(tmp_path, 2, status=2, memory_limit="24MiB", **job)
    assert "For more room, add workers or give --copies 1" in run.log
    assert f"Saved step {len(run.steps)}," in run.log
    run = train(tmp_path, 4, memory_limit="24MiB", copies=1, **job)
    assert run.hash == alone(**job).hash
    held = [rank["held"] for rank in run.summary["ranks"]]
    assert max(each["bytes"] for each in held) <= 1.15 * (1600 * 8 * 3 * 256 * 4) / 4
    assert all(each["shards"] == 8 and each["hottest_load"] >= 1 for each in held)


def test_shard_tables_is_refused_without_a_table(tmp_path):
    assert "--shard tables has nothing to split" in train(tmp_path, status=2, table_rows=50, shard="tables").log
