"""`lockstep accept`, on sound programs and on wrappers that spoil them."""

import dataclasses
import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import jobs
import needs
import pytest
import torch
from processes import is_running

from lockstep.accept import __main__ as command_line
from lockstep.accept import trace
from lockstep.accept.cases import CASES
from lockstep.accept.compare import compare
from lockstep.accept.isolation import isolated
from lockstep.accept.outcome import Wrong
from lockstep.accept.plain import Training
from lockstep.accept.users_models import Cnn

PROGRAMS = jobs.BUILD / "bin"
MODULE = [sys.executable, "-m", "lockstep.accept"]
NO_HURRY = ["--time-limit=3000", "--case-limit=600"]
NEED_A_CARD = ["step-cost", "cuda-graphs", "tf32", "default-tf32", "bf16", "fp16"]


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("PYTHONPATH", str(jobs.BUILD / "python"))
    monkeypatch.setenv("LOCKSTEP_PYTHON", sys.executable)


@pytest.fixture
def wrap(monkeypatch, tmp_path):
    """Puts a shell script in the place of a program, which it finds in $real."""
    (folder := tmp_path / "programs").mkdir()
    monkeypatch.setenv("LOCKSTEP_PROGRAMS", str(folder))
    monkeypatch.setenv("PATH", f"{PROGRAMS}:{os.environ['PATH']}")

    def write(name, body):
        (folder / name).write_text(f"#!/usr/bin/env bash\nreal={shlex.quote(str(PROGRAMS / name))}\n{body}\n")
        (folder / name).chmod(0o755)

    return write


def accept(*command, status):
    done = subprocess.run(command, capture_output=True, text=True, timeout=3600)
    assert done.returncode == status, done.stdout + done.stderr
    cases = {case["name"]: case for case in json.loads(Path("accept.json").read_text())["cases"]}
    rows = [line.split()[:2] for line in done.stdout.splitlines()]
    assert all([name, case["result"]] in rows for name, case in cases.items())
    assert not list(Path("tmp").glob("lockstep-accept-*"))
    return cases


@needs.zoo
def test_the_programs_pass_with_nothing_but_torch(tmp_path, monkeypatch):
    for name in ("numpy", "safetensors", "torchvision", "PIL"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError('hidden', name='{name}')")
    Path("lockstep.toml").write_text("this is no job of accept's")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{os.environ['PYTHONPATH']}")
    names = [name for name in CASES if name not in ("fit-lstm", "fit-sparse")]  # The next test has these.
    cases = accept(PROGRAMS / "lockstep", "accept", *names, *NO_HURRY, status=0)
    assert {name: case["result"] for name, case in cases.items()} == {
        name: "skipped" if name in NEED_A_CARD else "right" for name in names
    }
    for name in ("cifar-cnn", "tacotron2", "fit-transformer", "ddp"):
        assert cases[name]["samples_per_second"] > 0 < cases[name]["pytorch_samples_per_second"]


@needs.zoo
def test_a_wrong_sum_and_a_frozen_layer_are_caught_and_the_rest_go_on(wrap):
    faulty = shlex.quote(str(Path(__file__).with_name("faulty_script.py")))
    wrap(
        "lockstep",
        f"""
        [[ $* == *fit-lstm* ]] && fault=frozen-layer || fault=wrong-sum
        words=()
        for word; do
          case $word in
            -m) words+=({faulty}) ;;
            lockstep.accept.script) words+=($fault) ;;
            *) words+=("$word") ;;
          esac
        done
        exec "$real" "${{words[@]}}"
        """,
    )
    wrap("worker", '[[ $* == *two-tower* ]] && set -- "$@" --no-such-flag; exec "$real" "$@"')
    cases = accept(*MODULE, "two-tower", "fit-lstm", "fit-sparse", *NO_HURRY, status=1)
    assert [case["result"] for case in cases.values()] == ["wrong"] * 3
    assert "status 2" in cases["two-tower"]["detail"]
    assert "no-such-flag" in cases["two-tower"]["log"]
    assert "the update of lstm.weight_hh_l1 is off by 100.0% (1 of" in cases["fit-lstm"]["detail"]
    assert "the update of head.0.weight is off by" in cases["fit-sparse"]["detail"]
    assert cases["fit-sparse"]["samples_per_second"] is None


@needs.zoo
def test_a_run_that_starts_over_or_depends_on_its_workers_is_caught(wrap):
    wrap(
        "worker",
        """
        [[ $LOCKSTEP_SIZE == 1 && $* =~ --out=([^ ]*resumed) ]] && rm -r "${BASH_REMATCH[1]}"
        [[ $LOCKSTEP_SIZE == 1 ]] && set -- "$@" --momentum=0.8999
        exec "$real" "$@"
        """,
    )
    cases = accept(*MODULE, "exact", "resume", *NO_HURRY, status=1)
    assert "one SHA-256 on 1 worker and another on 2" in cases["exact"]["detail"]
    assert "its steps ran on [1, 1," in cases["resume"]["detail"]


def test_a_trace_is_counted_between_updates_and_without_the_loaders():
    """The events are made up, in the form that PyTorch's profiler gives them."""
    step = [
        ("cudaLaunchKernel", 1),
        ("cudaLaunchKernel", 2),
        ("cudaStreamSynchronize", 1),
        ("cudaStreamSynchronize", 3),
    ]
    calls = [("cudaMalloc", 1), *[*step, ("cudaLaunchKernelExC", 1)] * 3, ("cudaDeviceSynchronize", 1)]
    events = [
        {"cat": "cuda_runtime", "name": name, "tid": thread, "ts": at, "args": {"correlation": at}}
        for at, (name, thread) in enumerate(calls)
    ]
    with pytest.raises(Wrong):
        trace.count(events)
    update = {"cat": "kernel", "name": "lockstep::gpu::(anonymous namespace)::update_kernel"}
    events += [each | update for each in events if each["name"] == "cudaLaunchKernelExC"]
    assert trace.count(events) == {"waits": 1, "launches": 3, "allocations": 0, "updates": 3}


def test_cases_that_hang_are_ended_and_those_without_time_are_not_called_right(wrap):
    wrap("worker", "exec sleep 3600")
    cases = accept(*MODULE, "two-tower", "resume", "--case-limit=1", "--time-limit=3000", "--device=cpu", status=1)
    assert [(case["result"], case["detail"]) for case in cases.values()] == [("wrong", "it did not end within 1 s")] * 2
    cases = accept(*MODULE, "two-tower", "resume", "--time-limit=1", "--device=cpu", status=1)
    assert [case["result"] for case in cases.values()] == ["skipped"] * 2
    assert "the time ran out" in cases["resume"]["detail"]


def test_a_signal_leaves_no_worker_behind(wrap):
    wrap("worker", "echo $$ >>pids; exec sleep 3600")
    with subprocess.Popen([*MODULE, "two-tower", *NO_HURRY]) as process:
        try:
            jobs.wait_until(lambda: Path("pids").exists() and len(Path("pids").read_text().split()) == 2)
        finally:
            process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    jobs.wait_until(lambda: not any(map(is_running, Path("pids").read_text().split())))


def test_a_crash_is_a_wrong_case(tmp_path):
    with pytest.raises(Wrong, match="signal 9"):
        isolated(lambda: os.kill(os.getpid(), signal.SIGKILL), jobs.TIMEOUT, tmp_path / "log")


@pytest.mark.parametrize("refuses", [False, True])
def test_two_ranks_share_the_only_card_over_nccl_unless_it_refuses(wrap, monkeypatch, tmp_path, refuses):
    trial = tmp_path / "programs/trial"
    wrap("trial", "echo $NCCL_HOSTID >>hosts; " + ("echo 'error: Duplicate GPU'; exit 1" if refuses else ""))
    monkeypatch.setattr(command_line, "visible_cards", lambda: ("a card",))
    monkeypatch.setattr(command_line.jobs, "script", lambda *_: [str(trial)])
    machine = command_line.survey("auto", jobs.TIMEOUT, tmp_path)
    assert len(set(Path("hosts").read_text().split())) == machine.workers == 2
    assert machine.settings()["transport"] == ("shm" if refuses else "nccl")
    assert ("Duplicate GPU" in str(machine)) == refuses


def moved(model, share=lambda name: 1):
    weights = {name: tensor + share(name) * 1e-3 for name, tensor in model.weights().items()}
    return Training(weights, losses=[2, 1], step_seconds=[1, 1], eval_loss=1)


@pytest.mark.parametrize(
    ("share", "changes", "complaint"),
    [
        (lambda name: name != "layers.1.bias", {}, "layers.1.bias is off by 100.0%"),
        (lambda name: name != "layers.1.running_var", {}, "layers.1.running_var is off by 100.0%"),
        (lambda name: 7 / 8 if name == "layers.1.bias" else 1, {}, "layers.1.bias is off by 12.5%"),
        (lambda name: 15 / 16, {}, "the whole model is off by 6."),
        (lambda name: torch.nan, {}, "is not finite"),
        (lambda name: 1, {"losses": [2]}, "1 of 2 steps"),
        (lambda name: 1, {"losses": [2, torch.nan]}, "the loss in step 2"),
        (lambda name: 1, {"eval_loss": 1.01}, "the loss in evaluation"),
        (lambda name: 1, {"weights": {}}, "only one of the two models has"),
    ],
)
def test_the_comparison_names_what_differs(share, changes, complaint):
    model = Cnn(width=2)
    assert compare(model, moved(model), moved(model)) == 0
    with pytest.raises(Wrong, match=complaint):
        compare(model, dataclasses.replace(moved(model, share), **changes), moved(model))


def test_a_layer_that_moves_under_neither_is_not_called_right():
    model = Cnn(width=2)
    still = moved(model, lambda name: name != "layers.0.weight")
    with pytest.raises(Wrong, match="layers.0.weight does not move under PyTorch"):
        compare(model, still, still)
