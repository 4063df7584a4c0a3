"""The built-in models learn, and learn the same on any number of workers and over any transport."""

import json
import os
import re
import subprocess

import jobs
import needs
import numpy as np
import pytest
from comparison.lab import Lab
from jobs import assert_close, command, fault, train

pytestmark = pytest.mark.quick

each_model = pytest.mark.parametrize("model", ["cifar-cnn", "two-tower"])
SGD = dict(optimizer="sgd", lr=0.003, steps=20, check_replicas_every=1)


def by_layer(weights):
    """A bias that starts at zero is too small to measure rounding against: one ReLU at its kink is 1e-4 of it."""
    layers = {}
    for name, values in sorted(weights.items()):
        layers.setdefault(name.partition(".")[0], []).append(values.ravel())
    return {layer: np.concatenate(parts) for layer, parts in layers.items()}


@needs.zoo
@each_model
@pytest.mark.parametrize("transport", ["shm", "tcp", "mpi"])
@pytest.mark.parametrize("workers", [2, 3])
def test_twenty_steps_agree_with_one_worker_and_replicas_hold_the_same_bits(
    tmp_path, models, alone, model, transport, workers
):
    # The job itself compares the checksums of all replicas after every step.
    settings = models[model] | SGD | ({"lr": 20} if model == "two-tower" else {})
    run = train(tmp_path, workers, transport=transport, **settings)
    assert run.summary["transport"] == transport
    assert run.losses == pytest.approx(alone(**settings).losses, rel=1e-4)
    assert_close(by_layer(run.weights), by_layer(alone(**settings).weights))
    for name, start in alone(**settings | {"lr": 0}).weights.items():
        assert name in ("mean", "std") or np.linalg.norm(run.weights[name] - start) > 1e-3 * np.linalg.norm(start), name


@needs.zoo
def test_the_classifier_learns_and_the_run_leaves_its_files(tmp_path, models):
    run = train(tmp_path, 2, mpirun=True, epochs=4, **models["cifar-cnn"])
    summary = run.summary
    assert summary["eval"]["accuracy"] > 0.95
    expected = dict(status="finished", steps=40, workers=2, device="cpu", transport="shm", train_samples=240)
    assert summary.items() >= (expected | dict(skipped_samples=0, skipped_steps=0)).items()
    assert summary["eval"]["samples"] == 40
    assert [rank["rank"] for rank in summary["ranks"]] == [0, 1]
    assert sum(rank["samples"] for rank in summary["ranks"]) == 4 * 240
    assert all(rank["bytes_sent"] > 0 and rank["seconds"]["backward"] > 0 for rank in summary["ranks"])

    assert [line["step"] for line in run.steps] == list(range(1, 41))
    assert [line["samples"] for line in run.steps[:10]] == [25] * 9 + [15]
    assert [line["step"] for line in run.lines if "eval" in line] == [10, 20, 30, 40]
    assert run.weights["conv1.weight"].shape == (64, 1, 5, 5)
    assert run.log.count("Finished 40 steps") == 1
    assert "\r" not in run.log


@needs.zoo
def test_the_recommender_beats_the_most_popular_items(tmp_path, models):
    metrics = train(tmp_path, 2, **models["two-tower"]).summary["eval"]
    assert metrics["samples"] == 800
    assert metrics["recall@100"] > 1.3 * metrics["popularity_recall@100"] > 0.5
    assert 0 < metrics["recall@10"] < metrics["recall@100"]


@needs.zoo
def test_gradients_can_travel_as_bfloat16(tmp_path, models, alone):
    settings = models["cifar-cnn"] | SGD
    halved, whole = (train(tmp_path / wire, 2, transport="tcp", wire=wire, **settings) for wire in ("bf16", "fp32"))
    sent = [run.summary["ranks"][1]["bytes_sent"] for run in (halved, whole)]
    parameters = sum(values.size for values in whole.weights.values())
    assert sent[1] - sent[0] == pytest.approx(20 * 2 * parameters, rel=0.01)
    assert halved.losses == pytest.approx(alone(**settings).losses, rel=0.02)


@needs.zoo
def test_two_workers_on_each_of_two_hosts_train_over_a_shaped_link(tmp_path, models, alone):
    settings = models["cifar-cnn"] | SGD
    with needs.hosts(2, rate="1gbit") as hosts:
        Lab(jobs.BUILD, rounds=1, seconds=1).run_on_hosts(hosts, command(tmp_path, **settings), ranks_per_host=2)
    run = jobs.Run(tmp_path)
    assert run.summary["transport"] == "shm+tcp"
    assert_close(by_layer(run.weights), by_layer(alone(**settings).weights))


@needs.zoo
@pytest.mark.parametrize("mpirun", [True, False])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(bacth=4), "bacth"),
        (dict(data="no/such/folder"), "no/such/folder"),
        (dict(model="two-tower"), "needs --data"),
    ],
)
def test_a_wrong_job_gets_one_message_and_status_2(tmp_path, mpirun, settings, message):
    run = train(tmp_path, 3, status=2, program=jobs.WORKER, mpirun=mpirun, **settings)
    assert run.log.count("error: ") == 1
    assert message in run.log


def test_workers_with_other_data_are_refused(tmp_path):
    run = train(tmp_path, 3, status=2, env=fault("other-data", rank=2))
    assert re.search(r"differ in their training data: .* on ranks 0-1; .* on rank 2", run.log)


def test_workers_with_other_settings_are_refused(tmp_path):
    first, second = (["-np", "1", *command(tmp_path, lr=lr)] for lr in (0.5, 0.25))
    launch = ["mpirun", "--allow-run-as-root", "--oversubscribe", *first, ":", *second]
    done = subprocess.run(launch, capture_output=True, text=True, timeout=jobs.TIMEOUT)
    assert done.returncode == 2
    assert "differ in --lr: 0.5 on rank 0; 0.25 on rank 1" in done.stderr


@pytest.mark.parametrize("model", ["regression", "matching"])
def test_an_exception_in_a_task_is_reported_once_with_its_rank(tmp_path, model):
    run = train(tmp_path, 3, status=1, model=model, env=fault("throw", rank=1, at=3))
    assert run.log.count("error: ") == 1
    assert "rank 1: in step 3: the probe was told to throw" in run.log
    assert run.summary.items() >= dict(status="failed", steps=2).items()


def test_a_bad_cost_hint_is_reported_once(tmp_path):
    run = train(tmp_path, 2, status=2, batch=6, micro_batch=2, costless_sample=17)
    assert run.log.count("error: sample 17 has the cost 0") == run.log.count("error: ") == 1


def test_a_mask_of_infinities_is_no_fault(tmp_path):
    run = train(tmp_path, 2, mask=True, batch_norm=True)
    assert run.summary["skipped_steps"] == 0
    assert (run.weights["mask"] == -np.inf).all()


def test_an_exception_in_a_loader_thread_is_reported_too(tmp_path):
    assert "cannot read sample 17" in train(tmp_path, 2, status=1, unreadable_sample=17).log


@needs.zoo
def test_the_worker_loads_one_nccl_and_one_cudnn(tmp_path, models):
    if not list(jobs.BUILD.glob("kernels/cuda/*.a")):
        pytest.skip("this build has no CUDA")
    done = subprocess.run(
        command(tmp_path, steps=1, **models["cifar-cnn"]),
        env=os.environ | {"LD_DEBUG": "libs"},
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = re.findall(r"calling init: (\S+)", done.stderr)
    for library in ("libnccl.so", "libcudnn.so", "libcudart.so"):
        paths = [path for path in loaded if library in path]
        assert len(paths) == 1, json.dumps(paths)
        assert "/nvidia/" in paths[0], "not the one that came with torch"
