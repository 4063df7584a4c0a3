"""Stopping, dying and continuing."""

import contextlib
import fcntl
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import jobs
import numpy as np
import pytest
from jobs import EVERYTHING, Run, command, fault, traced_samples, train, wait_until
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

JOB = EVERYTHING | dict(exact=True, steps=40, batch=32, micro_batch=4)
KILLS = int(os.environ.get("LOCKSTEP_TEST_KILLS", 10))
KILLS_A_RUN = 10


def is_unlocked(out):
    with (out / ".lock").open("r+") as file, contextlib.suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def kill_at_a_random_moment(out, draw, settings):
    """Returns what the job logged."""
    metrics = out / "metrics.jsonl"
    with subprocess.Popen(command(out, draw.randint(1, 3), **settings), stderr=subprocess.PIPE, text=True) as job:
        log = job.stderr.readline()  # By now it has cut the metrics back to its checkpoint.
        Run(out).wait_for_step(metrics.read_text().count("\n") + draw.randint(0, 12))
        time.sleep(draw.random() * 0.004)
        job.kill()  # `lockstep run` takes its workers with it.
        log += job.stderr.read()
    wait_until(lambda: is_unlocked(out))
    assert job.returncode == -signal.SIGKILL, log
    return log


@pytest.mark.parametrize("seed", range(KILLS // KILLS_A_RUN))
def test_a_job_killed_at_random_moments_ends_as_an_unbroken_one(tmp_path, alone, seed):
    # Endless, so that no kill comes too late. With a constant rate, the steps do not depend on the run's length.
    settings = JOB | dict(steps=10**9, schedule="constant", warmup=0)
    draw = random.Random(seed)
    logs = [kill_at_a_random_moment(tmp_path, draw, settings | dict(checkpoint_every=1)) for _ in range(KILLS_A_RUN)]
    settings["steps"] = (tmp_path / "metrics.jsonl").read_text().count("\n") + 10
    run = train(tmp_path, 2, **settings)
    assert "Continuing after step" in run.log, "it should not have started over"
    assert not any(".safetensors" in log for log in logs), "no checkpoint is damaged or passed over"
    assert run.hash == alone(**settings).hash
    assert run.losses == alone(**settings).losses


def test_damaged_checkpoints_are_passed_over_by_name(tmp_path, alone):
    older, flipped, cut = train(tmp_path, 2, status=75, stop_at=9, checkpoint_every=1, **JOB).checkpoints
    cut.write_bytes(cut.read_bytes()[:-100])
    data = bytearray(flipped.read_bytes())
    data[-20] ^= 1
    flipped.unlink()  # It may also be the best one, under another name.
    flipped.write_bytes(data)
    run = train(tmp_path, 2, **JOB)
    assert cut.name in run.log and flipped.name in run.log and older.name not in run.log
    assert "Continuing after step 7" in run.log
    assert run.hash == alone(**JOB).hash
    assert run.lines[-1]["step"] == len(run.steps) == 40


def test_each_sample_is_used_once_across_changes_of_workers(tmp_path):
    (trace := tmp_path / "trace").mkdir()
    settings = dict(samples=100, batch=16, epochs=1, env={"PROBE_TRACE": trace})
    train(tmp_path / "run", 4, status=75, stop_at=2, **settings)
    train(tmp_path / "run", 3, status=75, stop_at=5, **settings)
    train(tmp_path / "run", 1, stop_at=5, **settings)
    assert traced_samples(trace) == list(range(100))


def test_saving_just_after_an_evaluation_keeps_raw_and_averaged_weights_apart(tmp_path):
    evaluated = train(tmp_path / "evaluated", 2, status=75, stop_at=10, eval_every=5, **JOB)
    plain = train(tmp_path / "plain", 1, status=75, stop_at=10, eval_every=1000, **JOB)
    states = [load_file(run.checkpoints[-1]) for run in (evaluated, plain)]
    of_evaluations = {"run/evaluated_at", "run/best_loss", "run/evaluations_since_best"}
    assert {name for name, values in states[0].items() if not np.array_equal(values, states[1][name])} <= of_evaluations
    assert states[0]["run/updates"] == states[0]["run/evaluated_at"] == 10
    assert not np.array_equal(states[0]["model/last.weight"], states[0]["average/last.weight"])
    assert train(evaluated.out, 3, eval_every=5, **JOB).hash == train(plain.out, 1, eval_every=1000, **JOB).hash


@pytest.mark.parametrize(("name", "saved"), [("throw", 2), ("throw-in-eval", 40)])
def test_a_failure_in_the_task_loses_no_finished_step(tmp_path, alone, name, saved):
    settings = JOB | dict(eval_every=1000, batch=20, micro_batch=10)
    train(tmp_path, 2, status=1, env=fault(name, rank=1, at=3), **settings)
    run = train(tmp_path, 2, **settings)
    assert f"Continuing after step {saved}." in run.log
    assert run.hash == alone(**settings).hash


def test_losses_on_other_evaluation_data_are_not_compared_with_the_old(tmp_path):
    settings = dict(steps=30, eval_every=3, eval_samples=36, lr=0, patience=3)
    train(tmp_path, status=75, stop_at=9, **settings)
    run = train(tmp_path, env=fault("other-eval-data"), **settings)
    assert "the evaluation data has changed" in run.log
    assert run.summary["steps"] == 9 + 4 * 3


def test_an_unwritable_folder_is_refused_before_the_first_step(tmp_path):
    (tmp_path / "file").touch()
    run = train(tmp_path / "file/run", 2, status=2)
    assert run.log.count("error: ") == 1
    assert "file/run" in run.log and "Training" not in run.log


def test_training_goes_on_when_the_disk_is_full_and_the_last_checkpoint_survives(tmp_path, alone):
    settings = dict(exact=True, micro_batch=16, steps=12, table_rows=2000, checkpoint_every=4)
    run = train(tmp_path, status=1, env=fault("disk-full", at=9), **settings | dict(checkpoint_every=1))
    assert "was not saved" in run.log and "checkpoints/step-" in run.log and "KiB" in run.log
    assert len(run.steps) == 12
    again = train(tmp_path, **settings)
    assert "Continuing after step" in again.log
    assert again.hash == alone(**settings).hash


@pytest.mark.timing
@pytest.mark.parametrize("saving", [dict(checkpoint_every=7), dict(checkpoint_seconds=3600)])
def test_a_best_state_outlives_a_full_disk(tmp_path, saving):
    settings = saving | dict(exact=True, batch=16, micro_batch=16, steps=60, table_rows=2000)
    settings |= dict(eval_every=5, eval_samples=36, misleading_eval=True)
    train(tmp_path / "roomy", **settings)
    expected = load_file(tmp_path / "roomy/checkpoints/best.safetensors")
    assert expected["run/step"] < 50, "the disk must still be full at the best step"

    run = train(tmp_path / "full", env=fault("disk-full-until", at=55), **settings)
    assert f"the checkpoint of step {expected['run/step']} was not saved" in run.log
    best = load_file(tmp_path / "full/checkpoints/best.safetensors")
    assert best["run/step"] == expected["run/step"]
    assert all(np.array_equal(best[name], expected[name]) for name in expected if not name.startswith("run/"))


@pytest.mark.parametrize(
    ("name", "rank", "mpirun"),
    [("sigterm", 1, False), ("sigint", 0, False), ("sigusr1", 2, True), ("sigusr1-in-eval", 1, False)],
)
def test_a_signal_to_one_worker_saves_and_stops_them_all(tmp_path, alone, name, rank, mpirun):
    settings = JOB | dict(eval_samples=400, eval_every=10)
    stopped = train(tmp_path, 3, status=75, mpirun=mpirun, env=fault(name, rank, at=4), **settings)
    step = stopped.summary["steps"]
    assert stopped.summary["status"] == "stopped"
    assert step == len(stopped.lines) == (10 if name == "sigusr1-in-eval" else 2)
    assert [load_file(path)["run/step"] for path in stopped.checkpoints] == [step]

    run = train(tmp_path, 2, **settings)
    assert run.hash == alone(**settings).hash
    assert [line.get("eval") for line in run.lines] == [line.get("eval") for line in alone(**settings).lines]


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM])
def test_a_signal_to_mpirun_leaves_a_whole_checkpoint(tmp_path, number):
    settings = dict(steps=10**7, checkpoint_every=50)
    with subprocess.Popen(command(tmp_path, 2, mpirun=True, **settings), stderr=subprocess.DEVNULL) as job:
        wait_until(lambda: Run(tmp_path).checkpoints)
        job.send_signal(number)
        job.wait(jobs.TIMEOUT)
    assert job.returncode == 75 or number == signal.SIGTERM
    wait_until(lambda: is_unlocked(tmp_path))
    step = int(load_file(Run(tmp_path).checkpoints[-1])["run/step"])
    assert f"Continuing after step {step}." in train(tmp_path, status=75, stop_at=step + 1, **settings).log


@pytest.mark.timing
def test_a_save_that_outlasts_the_timeout_is_not_a_death(tmp_path):
    with_slow_disk = train(tmp_path, 2, steps=3, checkpoint_every=1, timeout=1.5, env=fault("slow-disk", rank=0))
    assert with_slow_disk.summary["ranks"][0]["seconds"]["saving"] > 1.5
    assert len(with_slow_disk.checkpoints) == 3


def test_checkpoints_are_made_by_time_and_only_the_last_few_and_the_best_stay(tmp_path):
    settings = dict(
        steps=60, checkpoint_seconds=0.1, keep_checkpoints=2, eval_every=5, eval_samples=36, misleading_eval=True
    )
    run = train(tmp_path, env=fault("slow"), **settings)
    assert len(run.checkpoints) == 2
    best = min((line for line in run.lines if "eval" in line), key=lambda line: line["eval"]["loss"])
    assert load_file(tmp_path / "checkpoints/best.safetensors")["run/step"] == best["step"]
    assert best["step"] < load_file(run.checkpoints[0])["run/step"] < 60, "one made by time"


def test_a_finished_run_says_so_and_can_be_extended(tmp_path):
    first = train(tmp_path, 2, epochs=1).hash
    again = train(tmp_path, 2, epochs=1)
    assert "already finished" in again.log
    assert again.hash == first
    longer = train(tmp_path, 3, epochs=2)
    assert [line["step"] for line in longer.steps] == list(range(1, 15))
    assert longer.hash != first


def test_a_run_of_other_settings_or_data_is_never_overwritten(tmp_path):
    train(tmp_path, status=75, stop_at=3)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.name != ".lock"}
    assert "lr was 0.01 and is now 0.5" in train(tmp_path, 2, status=2, lr=0.5).log
    assert "a run on other data" in train(tmp_path, 2, status=2, env=fault("other-data")).log
    assert before == {path: path.read_bytes() for path in before}


def test_an_exact_run_keeps_its_micro_batch_and_threads(tmp_path, alone):
    settings = dict(exact=True, steps=6, dropout=0.2)
    train(tmp_path, status=75, stop_at=3, micro_batch=3, threads=2, **settings)
    run = train(tmp_path, 2, threads="auto", **settings)
    assert "2 threads each" in run.log
    assert run.hash == alone(micro_batch=3, threads=2, **settings).hash


def test_two_jobs_cannot_share_a_folder(tmp_path):
    with subprocess.Popen(command(tmp_path, steps=10**7), stderr=subprocess.DEVNULL) as first:
        try:
            Run(tmp_path).wait_for_step(1)
            assert str(first.pid) in train(tmp_path, 2, status=2, steps=10**7).log
        finally:
            first.terminate()
    assert first.returncode == 75


def test_only_rank_0_needs_the_folder(tmp_path, alone):
    train(tmp_path, status=75, stop_at=7, **JOB)
    ranks = (["-np", "1", *command(out, **JOB)] for out in (tmp_path, "/proc/no/such/folder"))
    launch = ["mpirun", "--allow-run-as-root", "--oversubscribe", *next(ranks), ":", *next(ranks)]
    subprocess.run(launch, check=True, capture_output=True, timeout=jobs.TIMEOUT)
    assert Run(tmp_path).hash == alone(**JOB).hash


def test_init_takes_the_weights_that_fit_and_names_the_rest(tmp_path, alone):
    source = alone(table_rows=50, steps=5)
    run = train(tmp_path / "a", 2, init=source.out / "model.safetensors", table_rows=60, lr=0, ema=0.9, seed=3, steps=2)
    assert "'table.weight' (F32 [50, 4] in the file, [60, 4] here)" in run.log
    assert np.array_equal(run.weights["last.weight"], source.weights["last.weight"])
    assert train(tmp_path / "b", init=source.checkpoints[-1], table_rows=50, lr=0, seed=3, steps=1).hash == source.hash

    save_file({"other": np.zeros(1, np.float32)}, tmp_path / "other.safetensors")
    assert (
        "has none of this model's tensors" in train(tmp_path / "c", status=2, init=tmp_path / "other.safetensors").log
    )


def test_a_checkpoint_of_a_newer_format_is_refused(tmp_path):
    path = train(tmp_path, status=75, stop_at=2).checkpoints[-1]
    with safe_open(path, "numpy") as file:
        metadata = {key: "4" if "format" in key else value for key, value in file.metadata().items()}
    save_file(load_file(path), path, metadata)
    assert "newer" in train(tmp_path, 2, status=2).log


def test_a_run_stored_in_format_1_continues(tmp_path, alone):
    """The folder was made by these settings with --stop-at 10. It must never be made again."""
    shutil.copytree(Path(__file__).parent / "run-format-1", tmp_path, dirs_exist_ok=True)
    settings = JOB | dict(steps=20)
    run = train(tmp_path, 2, **settings)
    assert "Continuing after step 10" in run.log
    assert "tf32 = false\ncudnn-autotune = false" in (tmp_path / "job.toml").read_text()  # Its defaults.
    # Not to the bit, since it may come from another kind of processor.
    assert run.losses == pytest.approx(alone(**settings).losses, rel=1e-2)
    assert run.summary["eval"] == pytest.approx(alone(**settings).summary["eval"], rel=1e-2)
