"""What a start does to a folder that is not empty."""

import fcntl
import shutil
import socket
import subprocess

import jobs
import pytest
from jobs import Run, train
from processes import read_line


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_a_copied_folders_job_file_continues_the_copy(tmp_path):
    first = train(tmp_path / "first", steps=4).out
    before, copy = contents(first), shutil.copytree(first, tmp_path / "copy")
    subprocess.run([jobs.PROBE, copy / "job.toml", "--steps=6"], check=True, capture_output=True, timeout=jobs.TIMEOUT)
    assert (contents(first), len(Run(copy).steps)) == (before, 6)


@pytest.mark.parametrize("name", ["metrics.jsonl", "summary.json", "report.html", "assets.safetensors"])
def test_a_users_own_file_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    for _ in range(2):  # The first refusal must not make the folder ours.
        assert f"{name} that was not written by Lockstep" in train(tmp_path, status=2).log
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_forgotten_length_does_not_end_a_run(tmp_path):
    train(tmp_path, status=75, steps=100, stop_at=20)
    before = contents(tmp_path)
    assert "Give --steps 100 to continue it, or --steps 20 to finish" in train(tmp_path, status=2, epochs=1).log
    assert contents(tmp_path) == before
    assert "had --steps 100 and now has --steps 20" in train(tmp_path, steps=20).log


def test_a_trained_model_is_not_redone_from_its_best_checkpoint(tmp_path):
    settings = dict(steps=60, eval_every=5, eval_samples=36, misleading_eval=True)
    for path in train(tmp_path, **settings).checkpoints:
        path.unlink()
    before = contents(tmp_path)
    assert "only the earlier checkpoint" in train(tmp_path, status=2, **settings).log
    assert contents(tmp_path) == before


def test_a_run_that_was_killed_before_its_model_was_written_finishes(tmp_path):
    finished = train(tmp_path, steps=4)
    expected, model = finished.hash, tmp_path / "model.safetensors"
    assert finished.checkpoints[-1].stat().st_mtime_ns <= model.stat().st_mtime_ns
    model.unlink()
    assert train(tmp_path, steps=4).hash == expected


def test_init_on_a_used_folder_is_said_to_have_no_effect(tmp_path, alone):
    source = alone(steps=5).out / "model.safetensors"
    train(tmp_path, init=source, steps=2)
    assert "--init" not in train(tmp_path, init=source, steps=3).log
    assert "--init has no effect" in train(tmp_path, init="other.safetensors", steps=4).log
    assert f'init = "{source}"' in (tmp_path / "job.toml").read_text()


def test_the_job_file_of_an_exact_run_of_single_samples_is_valid(tmp_path):
    train(tmp_path, exact=True, batch=1, steps=2)
    assert "\nmicro-batch = 1\n" in (tmp_path / "job.toml").read_text()


def started_slowly(start, out, **settings):
    job = start(*jobs.command(out, 2, samples=4000, batch=40, **settings), PROBE_FAULT="slow")
    Run(out).wait_for_step(3)
    return job


@pytest.mark.parametrize(("steps", "min_workers"), [(12, 0), (50, 0), (50, 1)])
def test_a_folder_that_is_deleted_in_mid_run_is_whole_at_the_end(tmp_path, start, alone, steps, min_workers):
    settings = dict(exact=True, steps=steps)
    job = started_slowly(start, tmp_path / "run", min_workers=min_workers, **settings)
    (tmp_path / "run").rename(tmp_path / "gone")
    shutil.rmtree(tmp_path / "gone", ignore_errors=True)
    said = job.communicate(timeout=jobs.TIMEOUT)[1].decode()
    assert job.returncode == 0, said
    assert Run(tmp_path / "run").hash == alone(samples=4000, batch=40, **settings).hash
    assert "already finished" in train(tmp_path / "run", samples=4000, batch=40, **settings).log
    assert "have been deleted or moved" in said


def test_a_deleted_folder_that_another_run_has_used_is_left_to_it(tmp_path, start):
    job = started_slowly(start, tmp_path / "run", steps=1000)
    other = train(tmp_path / "other", samples=2000, batch=40, steps=2).out
    before = contents(other)
    (tmp_path / "run").rename(tmp_path / "gone")
    other.rename(tmp_path / "run")
    said = job.communicate(timeout=jobs.TIMEOUT)[1].decode()
    assert job.returncode == 1 and "another job has used it" in said
    (tmp_path / "run").rename(other)
    for files in (before, after := contents(other)):
        del files[other / "status.json"], files[other / "report.html"]  # These are written until the loss is noticed.
    assert after == before


def test_a_folder_that_cannot_be_made_again_fails_the_job(tmp_path, start):
    (tmp_path / "disk").mkdir()
    (tmp_path / "link").symlink_to("disk")
    job = started_slowly(start, tmp_path / "link/run", steps=1000)
    (tmp_path / "disk").rename(tmp_path / "gone")
    said = job.communicate(timeout=jobs.TIMEOUT)[1].decode()
    assert job.returncode == 1, said
    assert "cannot be written again" in said


@pytest.fixture
def dead_hosts_lock(tmp_path):
    """Stands in for a file server that keeps the lock of a pod which had this one's name."""
    with (tmp_path / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(f"pid 7 on {socket.gethostname()}\n5 2\nanother-kernel", file=lock, flush=True)
        yield lock


@pytest.mark.parametrize(("variables", "status"), [({}, 75), ({"LOCKSTEP_FAIL_AFTER_LOSS": 1}, 1)])
def test_another_hosts_lock_is_no_bad_input(tmp_path, dead_hosts_lock, variables, status):
    assert "or its host has died" in train(tmp_path, status=status, env=variables, timeout=0.1).log


def test_a_job_starts_once_a_dead_hosts_lock_has_lapsed(tmp_path, dead_hosts_lock, start):
    job = start(*jobs.command(tmp_path, 2, steps=2))
    while "s for the lock" not in (line := read_line(job.stderr)):
        assert line
    dead_hosts_lock.close()
    assert (job.end()[0], len(Run(tmp_path).steps)) == (0, 2)
