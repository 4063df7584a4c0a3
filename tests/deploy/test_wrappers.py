"""What until-finished and pod-workers make of each exit status. The workers are shell commands."""

import os
import signal
import subprocess

import jobs
import pytest
from jobs import TIMEOUT

pytestmark = pytest.mark.quick

UNTIL_FINISHED = jobs.ROOT / "deploy/slurm/until-finished"
POD_WORKERS = jobs.ROOT / "deploy/docker/pod-workers"
ON_SIGNAL = "trap 'exit {}' USR1 TERM; echo ready; while sleep 0.05; do :; done"


def stand_in_for_scontrol(folder, script):
    (folder / "scontrol").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "scontrol").chmod(0o755)
    return dict(PATH=f"{folder}:{os.environ['PATH']}", SLURM_JOB_ID="41")


def start(wrapper, script, **variables):
    return subprocess.Popen(
        [wrapper, "sh", "-c", script], env=os.environ | variables, stdout=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize(("status", "starts"), [(0, 1), (2, 1), (75, 1), (127, 1), (1, 4), (137, 4)])
def test_only_failures_are_retried_and_not_for_ever(status, starts):
    wrapper = start(UNTIL_FINISHED, f"echo started; exit {status}")
    assert (wrapper.communicate(timeout=TIMEOUT)[0], wrapper.returncode) == ("started\n" * starts, status)


@pytest.mark.parametrize(("status", "asked"), [(75, "requeue 41\n"), (1, "requeue 41\n"), (0, ""), (2, "")])
def test_a_warned_job_is_requeued_unless_it_is_over(tmp_path, status, asked):
    wrapper = start(UNTIL_FINISHED, ON_SIGNAL.format(status), **stand_in_for_scontrol(tmp_path, 'echo "$@"'))
    wrapper.stdout.readline()
    wrapper.send_signal(signal.SIGUSR1)
    assert (wrapper.communicate(timeout=TIMEOUT)[0], wrapper.returncode) == (asked, status)


def test_a_cancelled_job_is_asked_to_stop_and_not_started_again():
    wrapper = start(UNTIL_FINISHED, ON_SIGNAL.format(1))
    wrapper.stdout.readline()
    wrapper.terminate()
    assert (wrapper.communicate(timeout=TIMEOUT)[0], wrapper.returncode) == ("", 1)


@pytest.mark.parametrize(("statuses", "expected"), [("0 0", 0), ("0 75", 75), ("75 137", 1), ("2 1", 2)])
def test_a_pod_ends_with_the_most_serious_status_of_its_workers(statuses, expected):
    script = f"set -- {statuses}; shift $LOCAL_RANK; exit $1"
    assert start(POD_WORKERS, script, LOCAL_WORLD_SIZE="2").wait(TIMEOUT) == expected


def test_a_pods_signal_reaches_each_worker():
    wrapper = start(POD_WORKERS, ON_SIGNAL.format(75), LOCAL_WORLD_SIZE="2")
    assert [wrapper.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
    wrapper.terminate()
    assert wrapper.wait(TIMEOUT) == 75


@pytest.mark.parametrize("name", ["USR1", "TERM"])
@pytest.mark.parametrize(("wrapper", "status"), [(UNTIL_FINISHED, 128 + signal.SIGUSR1), (POD_WORKERS, 1)])
def test_a_signal_is_passed_on_though_it_comes_before_a_childs_id_is_kept(tmp_path, wrapper, status, name):
    hook = tmp_path / "hook"
    hook.write_text(f"""trap 'if [[ $BASH_COMMAND == *\\$!* ]]; then trap - DEBUG; kill -{name} $$; fi' DEBUG""")
    variables = stand_in_for_scontrol(tmp_path, "") | dict(BASH_ENV=str(hook))
    assert start(wrapper, "exec sleep 60", LOCAL_WORLD_SIZE="2", **variables).wait(TIMEOUT) == status


def test_a_frozen_worker_does_not_hold_its_pod():
    script = '[ "$LOCAL_RANK" = 0 ] && exit 75; kill -STOP $$'
    assert start(POD_WORKERS, script, LOCAL_WORLD_SIZE="2", LOCKSTEP_STRAGGLER_SECONDS="0").wait(TIMEOUT) == 1
