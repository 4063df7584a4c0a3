"""lockstep.fit on several processes, under each launcher. A launch holds many fits, since importing torch is slow."""

import json
import os
import pty
import signal
import subprocess
import sys

import fit_scenarios
import needs
import pytest
import released
import torch
from fit_models import Matcher, matched_in_a_plain_loop
from jobs import BUILD, LOCKSTEP, TIMEOUT, wait_until
from processes import children_of, descendants, is_running
from safetensors.torch import load_file

SCENARIOS = fit_scenarios.__file__
FOR_SCRIPTS = {"PYTHONPATH": str(BUILD / "python"), "LOCKSTEP_PYTHON": sys.executable}


class Launch:
    def __init__(self, folder, launcher, *scenarios):
        self.folder = folder
        command = [*map(str, launcher), SCENARIOS, str(folder), *scenarios]
        ended = subprocess.run(command, env=os.environ | FOR_SCRIPTS, capture_output=True, text=True, timeout=TIMEOUT)
        self.status, self.errors = ended.returncode, ended.stderr

    def outcomes(self, scenario):
        paths = sorted(self.folder.glob(f"{scenario}.*.json"))
        assert paths, self.errors
        return [json.loads(path.read_text()) for path in paths]

    def said_in(self, scenario):
        return self.errors.split(f"<{scenario}>\n")[1].split("\n<")[0]

    def assert_matches(self, scenario, alone, workers):
        expected = [alone | {"workers": workers, "rank": rank} for rank in range(workers)]
        assert self.outcomes(scenario) == expected


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return {
        name: getattr(fit_scenarios, name)(folder / name)
        for name in ("exact", "own", "plain", "matched_exactly", "classified", "taught")
    }


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    scenarios = ["exact", "own", "stopped", "resumed", "finished", "plain", "reentrant", "not_reentrant"]
    scenarios += ["other_weights", "other_freezing", "other_rate", "lopsided", "gathered"]
    scenarios += ["matched", "matched_exactly", "classified", "taught", "other_predictions"]
    scenarios += ["bad_sample", "bad_optimizer", "other_data", "callback_stops", "bad_loss"]
    return Launch(tmp_path_factory.mktemp("three"), [LOCKSTEP, "run", "-n", 3], *scenarios)


@pytest.fixture(scope="module")
def over_mpi(tmp_path_factory):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", 2, sys.executable]
    return Launch(tmp_path_factory.mktemp("mpi"), mpirun, "exact", "stopped", "resumed", "compiled", "classified")


@pytest.fixture
def own_network():
    """PyTorch's store listens on every interface, so these jobs get a network that has loopback alone."""
    return needs.own_network()


@pytest.mark.parametrize("scenario", ["exact", "own"])
def test_exact_mode_gives_every_rank_the_bits_of_one_worker(three, alone, scenario):
    three.assert_matches(scenario, alone[scenario], workers=3)


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        ("other_weights", "'head.bias' on rank 1 differs from that on ranks 0, 2"),
        ("other_freezing", "'head.bias' has requires_grad=False on rank 1, but not on ranks 0, 2"),
        ("other_rate", "lr is 0.1 in parameter group 1 of optimizer 1 on ranks 0, 2, but not on rank 1"),
    ],
)
def test_ranks_that_a_callback_changed_differently_are_named_at_that_step(three, scenario, words):
    assert three.outcomes(scenario) == [{"status": 2}] * 3
    assert f"after the callbacks of step 3, {words}" in three.said_in(scenario)


def test_ranks_may_differ_in_their_callbacks_and_in_what_forward_has_switched(three):
    assert three.outcomes("lopsided") == [7] * 3


def test_every_rank_gets_a_metric_of_the_whole_set_even_one_without_a_chunk(three):
    assert three.outcomes("gathered") == [sum(index * (2 + index % 5) for index in range(20))] * 3


def test_a_batch_loss_has_the_negatives_of_all_workers(three, alone):
    expected = matched_in_a_plain_loop(Matcher(), 3)
    assert_same_weights(three.outcomes("matched"), {name: each.tolist() for name, each in expected.named_parameters()})
    assert three.outcomes("matched_exactly") == [alone["matched_exactly"]] * 3


def test_auc_and_f1_are_scikit_learns_on_any_number_of_workers(three, over_mpi, alone):
    found, expected = alone["classified"]
    assert found == expected and 0.5 < min(found) < max(found) < 1
    assert three.outcomes("classified") + over_mpi.outcomes("classified") == [alone["classified"]] * 5


def test_workers_with_other_weights_do_not_predict_together(three):
    assert three.outcomes("other_predictions") == [{"status": 2}] * 3
    assert "differ in what they predict" in three.said_in("other_predictions")


def test_a_moving_average_teacher_outlasts_a_kill(tmp_path, three, alone):
    assert three.outcomes("taught") == [alone["taught"]] * 3
    launcher = [LOCKSTEP, "run", "-n", 2]
    assert Launch(tmp_path, launcher, "taught_across_a_kill").status == 75
    again = Launch(tmp_path, launcher, "taught_across_a_kill")
    assert "Continuing after step 5" in again.errors
    assert again.outcomes("taught_across_a_kill") == [alone["taught"]] * 2


def test_a_breakpoint_stops_rank_zero_alone_and_reads_the_terminal(tmp_path):
    (tmp_path / "script.py").write_text("import os\nanswer = 41 + int(os.environ['RANK'])\nbreakpoint()\nprint('on')\n")
    ours, terminal = pty.openpty()
    command = ["setsid", "--ctty", "--wait", LOCKSTEP, "run", "-n", "2", tmp_path / "script.py"]
    with subprocess.Popen(command, env=os.environ | FOR_SCRIPTS, stdin=terminal, stdout=subprocess.PIPE) as job:
        os.write(ours, b"p answer + 1\nc\n")
        said = job.communicate(timeout=TIMEOUT)[0].decode()
    for descriptor in (ours, terminal):
        os.close(descriptor)
    assert (job.returncode, said.count("(Pdb) 42"), said.count("(Pdb)"), said.count("on\n")) == (0, 1, 2, 2), said


def test_a_resumed_or_finished_run_gives_every_rank_the_same_weights(three, alone):
    assert three.outcomes("stopped") == [{"status": 75}] * 3
    assert "Continuing after step 3" in three.said_in("resumed")
    three.assert_matches("resumed", alone["own"], workers=3)
    assert "already finished" in three.said_in("finished")
    three.assert_matches("finished", alone["own"], workers=3)


def test_a_restarted_worker_gets_the_scripts_own_optimizer_and_what_callbacks_changed_from_a_peer(tmp_path):
    launch = Launch(tmp_path, [LOCKSTEP, "run", "-n", 2], "survivor")
    joiner, survivor = launch.outcomes("survivor")
    assert joiner == survivor and survivor["workers"] == 2
    assert survivor["digest"] == fit_scenarios.unbroken(tmp_path / "unbroken", survivor["steps"])


def assert_same_weights(outcomes, expected):
    for outcome in outcomes:
        torch.testing.assert_close(outcome, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("scenario", ["plain", "reentrant", "not_reentrant"])
def test_activation_checkpointing_and_ragged_batches_change_only_rounding(three, alone, scenario):
    assert_same_weights(three.outcomes(scenario), alone["plain"])


def test_an_exception_on_one_rank_ends_the_job_with_one_traceback(three):
    said = three.said_in("bad_loss")
    assert three.status == 1
    assert said.count("Traceback") == 1
    assert "rank 1: in step 1" in said and "in loss_that_raises" in said and "ValueError: a mistake" in said


@pytest.mark.parametrize(
    ("scenario", "words"), [("bad_sample", "while loading sample 1"), ("bad_optimizer", "ranks 0-2: after step 1")]
)
def test_exceptions_on_several_ranks_show_one_traceback(three, scenario, words):
    assert three.outcomes(scenario) == [{"status": 1}] * 3
    assert three.said_in(scenario).count("Traceback") == 1
    assert words in three.said_in(scenario)


def test_ranks_with_different_data_are_refused(three):
    assert three.outcomes("other_data") == [{"status": 2}] * 3
    assert "differ in their training data" in three.said_in("other_data")


def test_one_ranks_callback_stops_all(three):
    assert three.outcomes("callback_stops") == [{"finished": False, "steps": 2}] * 3


def test_mpirun_runs_one_fit_after_another(over_mpi, alone):
    assert over_mpi.status == 0, over_mpi.errors
    over_mpi.assert_matches("exact", alone["exact"], workers=2)
    over_mpi.assert_matches("resumed", alone["own"], workers=2)


def test_a_compiled_module_trains_and_saves_as_the_plain_one(over_mpi, alone):
    assert_same_weights(over_mpi.outcomes("compiled"), alone["plain"])
    assert set(alone["plain"]) < set(load_file(over_mpi.folder / "compiled/model.safetensors"))


def test_torchrun_needs_no_coordinator(tmp_path, alone, own_network):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    launch = Launch(tmp_path, [*own_network, *torchrun, "--master-port", 29500], "exact", "plain")
    assert launch.status == 0, launch.errors
    launch.assert_matches("exact", alone["exact"], workers=2)


def test_slurms_variables_are_enough(tmp_path, alone, own_network):
    stand_in_for_srun = """
        export SLURM_JOB_ID=41 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST='127.0.0.[1-2]'
        SLURM_PROCID=1 SLURM_LOCALID=1 "$@" &
        SLURM_PROCID=0 SLURM_LOCALID=0 "$@" && wait $!
    """
    launch = Launch(tmp_path, [*own_network, "sh", "-c", stand_in_for_srun, "sh", sys.executable], "exact")
    assert launch.status == 0, launch.errors
    launch.assert_matches("exact", alone["exact"], workers=2)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 75), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_signal_leaves_no_loader_behind(tmp_path, number, status):
    command = [sys.executable, SCENARIOS, tmp_path, "endless"]
    with subprocess.Popen(
        command, env=os.environ | FOR_SCRIPTS, stdout=subprocess.PIPE, start_new_session=True
    ) as worker:
        try:
            assert int(worker.stdout.readline()) == worker.pid
            loaders = descendants(worker.pid)
            assert len(loaders) == 3  # Two, and the one that forked them.
            (os.killpg if number == signal.SIGTERM else os.kill)(worker.pid, number)
            assert worker.wait(TIMEOUT) == status
        finally:
            worker.kill()
    wait_until(lambda: not any(map(is_running, loaders)))


def test_a_frozen_supervisor_does_not_keep_fit_from_returning(tmp_path):
    command = [sys.executable, SCENARIOS, tmp_path, "endless"]
    with subprocess.Popen(command, env=os.environ | FOR_SCRIPTS, stdout=subprocess.PIPE) as worker:
        try:
            worker.stdout.readline()
            loaders = descendants(worker.pid)
            os.kill(children_of(worker.pid)[0], signal.SIGSTOP)
            worker.terminate()
            assert worker.wait(TIMEOUT) == 75
        finally:
            worker.kill()
    wait_until(lambda: not any(map(is_running, loaders)))


@released.each_version_of("fit.py")
def test_the_example_learns(tmp_path, example):
    command = [LOCKSTEP, "run", "-n", "2", example, "--exact"]
    ended = subprocess.run(
        command, env=os.environ | FOR_SCRIPTS, cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert ended.returncode == 0, ended.stderr
    assert "exact in micro-batches" in ended.stderr
    assert float(ended.stdout.removeprefix("accuracy ")) > 0.95
    assert len(example.read_text().splitlines()) < 40
