"""Real processes under each launcher, some of them killed or frozen. The worker is sample_worker.cpp."""

import json
import os
import pty
import re
import select
import signal
import socket
import subprocess
import time

import pytest
from jobs import BUILD, COORDINATOR, LOCKSTEP, TIMEOUT, wait_until
from processes import FOREVER, SAMPLE_WORKER, is_running, lockstep_run, mpirun, read_line, state_of

pytestmark = pytest.mark.quick

both_launchers = pytest.mark.parametrize("launcher", [mpirun, lockstep_run])


@pytest.mark.parametrize(
    ("launcher", "asked", "used"),
    [
        (mpirun, "auto", "shm"),
        (mpirun, "tcp", "tcp"),
        (mpirun, "mpi", "mpi"),
        (lockstep_run, "auto", "shm"),
        (lockstep_run, "tcp", "tcp"),
    ],
)
def test_a_job_forms_and_ends_in_silence(start, launcher, asked, used):
    job = start(*launcher(3), f"transport={asked}")
    found = [(report["rank"], report["size"], report["sum"], report["transport"]) for report in job.ranks(3)]
    assert found == [(rank, 3, 6, used) for rank in range(3)]
    assert job.end() == (0, "")


@both_launchers
def test_a_job_of_one_worker_needs_no_transport(start, launcher):
    job = start(*launcher(1))
    assert job.ranks(1)[0]["transport"] == "none"
    assert job.end()[0] == 0


@both_launchers
@pytest.mark.parametrize(
    ("argument", "words"), [("problem=no such flag", "no such flag"), ("transport=nccl", "joins GPUs")]
)
def test_bad_input_is_printed_once(start, launcher, argument, words):
    status, errors = start(*launcher(3), argument).end()
    assert (status, errors.count(words), errors.count("error:")) == (2, 1, 1)


def test_mpirun_does_not_kill_a_rank_that_is_slow_to_print_the_error(start):
    no_grace = {"OMPI_MCA_odls_base_sigkill_timeout": "0"}
    status, errors = start(*mpirun(2), "transport=nccl", "speak-after=1", **no_grace).end()
    assert (status, errors.count("joins GPUs")) == (2, 1)


def test_a_problem_of_one_rank_stops_all(start):
    status, errors = start(*mpirun(2), ":", "-np", 1, SAMPLE_WORKER, "problem=no such file").end()
    assert (status, errors.count("rank 2: no such file")) == (2, 1)


def test_ranks_that_mpi_does_not_know_never_train_separately(start):
    status, errors = start(SAMPLE_WORKER, OMPI_COMM_WORLD_SIZE="4", OMPI_COMM_WORLD_RANK="0").end()
    assert status == 2
    assert "mpirun started 4 ranks, but MPI says otherwise" in errors


@pytest.mark.timing
@both_launchers
@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize(("number", "words"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "has been silent")])
def test_a_lost_worker_is_named_by_the_others(start, launcher, victim, number, words):
    job = start(*launcher(3), FOREVER, "timeout=1.5" if number == signal.SIGSTOP else "timeout=600")
    pids = [report["pid"] for report in job.ranks(3)]
    os.kill(pids[victim], number)
    status, errors = job.end()
    hosting = ", which hosts the coordinator," if launcher is mpirun and victim == 0 else ""
    # mpirun wakes a frozen rank before killing it, and then that one may report its own loss too.
    assert errors.count(f"rank {victim} ({socket.gethostname()}, pid {pids[victim]}){hosting} {words}") >= 2, errors
    assert status == 1 or (launcher is mpirun and status == 128 + number)
    wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.timing
@both_launchers
def test_a_failure_is_passed_on(start, launcher):
    status, errors = start(*launcher(3), "throws=1", "transport=tcp").end()
    assert status == 1
    assert len(re.findall(r"rank 1 \(.*\) failed in step 2 \(compute\): the disk is full", errors)) == 2, errors


@pytest.mark.timing
@both_launchers
def test_a_stall_names_who_is_behind(start, launcher):
    status, errors = start(*launcher(3), "stuck=1", "stall-timeout=2").end()
    assert status == 1
    assert re.search(r"rank 1 \(.*\) is alive but behind, in step 2 \(compute\)", errors), errors


@pytest.mark.timing
def test_a_busy_worker_is_not_a_dead_one(start):
    assert start(*lockstep_run(2), "busy=1", "busy-for=2.5", "timeout=1.5").end() == (0, "")


@pytest.mark.parametrize(
    ("launcher", "number"),
    [
        (lockstep_run, signal.SIGINT),
        (lockstep_run, signal.SIGTERM),
        (lockstep_run, signal.SIGUSR1),
        (mpirun, signal.SIGUSR1),
    ],
)
def test_signals_reach_the_workers(start, launcher, number):
    job = start(*launcher(2), FOREVER)
    job.ranks(2)
    job.send_signal(number)
    assert job.end()[0] == 75


@pytest.mark.timing
def test_a_suspended_job_resumes(start):
    job = start(*lockstep_run(2), FOREVER, "timeout=1.5")
    pids = [job.pid, *(report["pid"] for report in job.ranks(2))]
    job.send_signal(signal.SIGTSTP)
    wait_until(lambda: set(map(state_of, pids)) == {"T"})
    time.sleep(2)
    job.send_signal(signal.SIGCONT)
    wait_until(lambda: "T" not in map(state_of, pids))
    time.sleep(0.5)
    job.send_signal(signal.SIGUSR1)
    assert job.end() == (75, "")


def test_no_worker_outlives_a_killed_launcher(start):
    job = start(*lockstep_run(2), "stuck=1")
    pids = [report["pid"] for report in job.ranks(2)]
    job.kill()
    wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize(("statuses", "expected"), [("0 0", 0), ("0 75", 75), ("1 75", 1), ("1 2", 2), ("75 9", 1)])
def test_the_job_exits_with_the_most_serious_status_of_its_workers(start, statuses, expected):
    script = f"set -- {statuses}; shift $LOCKSTEP_RANK; exit $1"
    assert start(*lockstep_run(2, "sh"), "-c", script).end()[0] == expected


def test_a_worker_that_never_registers_is_named(start):
    script = f'[ "$LOCKSTEP_RANK" = 1 ] && exit 3; exec "{SAMPLE_WORKER}"'
    status, errors = start(*lockstep_run(2, "sh"), "-c", script).end()
    assert status == 1
    assert "rank 1 exited with status 3 before it registered" in errors


def test_other_arguments_reach_the_worker_in_order(start):
    job = start(LOCKSTEP, "run", "[%s]", "--lr", "-1", "--a=b c", "--program", "printf", "-n", 1, "", "--", "-n", "x")
    assert job.communicate(timeout=TIMEOUT)[0] == b"[--lr][-1][--a=b c][][-n][x]"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ([LOCKSTEP, "walk"], "no command"),
        ([LOCKSTEP, "run", "-n", 0], "--workers"),
        (lockstep_run(2, BUILD / "absent"), "cannot start"),
        ([*lockstep_run(2), "transport=mpi"], "started by one mpirun"),
        ([COORDINATOR, "--listen", "7000", "--workers", 2], "HOST:PORT"),
        ([COORDINATOR, "--listen", "127.0.0.1:0"], "--workers"),
    ],
)
def test_a_wrong_command_gets_one_message(start, command, words):
    status, errors = start(*command).end()
    assert (status, len(errors.splitlines())) == (2, 1)
    assert words in errors


def test_ranks_on_another_host_find_an_address_that_works(start, two_hosts):
    job = start(*two_hosts, SAMPLE_WORKER, "verbose=1")
    assert [(report["sum"], report["transport"]) for report in job.ranks(3)] == [(6, "shm+tcp")] * 3
    status, errors = job.end()
    assert status == 0
    assert "rank 2 of 3 registered at 10.0.0.1:" in errors


def test_a_coordinator_beyond_loopback_needs_a_token(start, isolated):
    status, errors = start(*isolated, COORDINATOR, "--listen", "0.0.0.0:0", "--workers", 2).end()
    assert status == 2
    assert "LOCKSTEP_TOKEN" in errors


def test_a_standalone_coordinator_assigns_ranks_and_ignores_proxies(start, coordinator):
    secret = {"LOCKSTEP_TOKEN": "open-sesame"}
    server, address = coordinator(2, **secret)
    assert start(SAMPLE_WORKER, f"coordinator={address}").end()[0] == 2
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        proxies = {"http_proxy": url, "https_proxy": url, "grpc_proxy": url, "no_proxy": "", "no_grpc_proxy": ""}
        workers = [start(SAMPLE_WORKER, f"coordinator={address}", **secret, **proxies) for _ in range(2)]
        assert sorted(worker.ranks(1)[0]["rank"] for worker in workers) == [0, 1]
        assert not select.select([proxy], [], [], 0)[0]
    for process in [*workers, server]:
        status, errors = process.end()
        assert status == 0
        assert "open-sesame" not in errors


def test_another_launchers_ranks_meet_at_a_standalone_coordinator(start, coordinator):
    _, address = coordinator(2)
    workers = [start(SAMPLE_WORKER, f"coordinator={address}", RANK=rank, WORLD_SIZE="2") for rank in "10"]
    assert [worker.ranks(1)[0]["rank"] for worker in workers] == [1, 0]


def test_workers_wait_for_a_name_that_resolves_late_and_a_coordinator_that_starts_later(start, isolated, tmp_path):
    (hosts := tmp_path / "hosts").touch()
    (log := tmp_path / "log").touch()
    script = f"""
        mount --bind {hosts} /etc/hosts || exit
        for _ in 1 2; do "{SAMPLE_WORKER}" coordinator=head:7000 2>>{log} & done
        until grep -q "for the coordinator at head:7000" {log}; do sleep 0.1; done
        echo 127.0.0.1 head >>{hosts}
        sleep 1; "{COORDINATOR}" --listen 127.0.0.1:7000 --workers 2 && wait"""
    job = start(*isolated, "sh", "-c", script)
    assert [report["sum"] for report in job.ranks(2)] == [3, 3]
    assert job.end()[0] == 0, log.read_text()


def test_a_job_never_joins_the_one_that_has_its_port(start, coordinator):
    _, address = coordinator(1)
    other = start(SAMPLE_WORKER, f"coordinator={address}", FOREVER)
    other.ranks(1)
    status, errors = start(COORDINATOR, "--listen", address, "--workers", 1).end()
    assert (status, "the port is taken" in errors) == (2, True)
    status, errors = start(SAMPLE_WORKER, f"coordinator={address}").end()
    assert (status, "Give each job its own coordinator" in errors) == (2, True)
    assert other.poll() is None


@pytest.mark.timing
def test_a_missing_worker_is_named(start, coordinator):
    server, address = coordinator(2)
    for process in [start(SAMPLE_WORKER, f"coordinator={address}", "timeout=1"), server]:
        status, errors = process.end()
        assert status == 1
        assert "rank 1 never registered" in errors


@pytest.mark.timing
@pytest.mark.parametrize(("number", "words"), [(signal.SIGKILL, "is gone"), (signal.SIGSTOP, "has been silent")])
def test_a_lost_coordinator_is_named_and_ends_the_job_only_when_a_worker_is_lost_too(start, coordinator, number, words):
    server, address = coordinator(2)
    workers = [start(SAMPLE_WORKER, f"coordinator={address}", FOREVER, "timeout=1.5") for _ in range(2)]
    first, second = sorted(workers, key=lambda worker: worker.ranks(1)[0]["rank"])
    server.send_signal(number)
    assert f"the coordinator at {address} {words}" in read_line(first.stderr)
    time.sleep(2)
    assert first.poll() is None
    second.kill()
    status, errors = first.end()
    assert status == 1
    assert f"the coordinator at {address} has been out of reach" in errors


@both_launchers
def test_a_terminal_is_seen_through_the_launcher(start, launcher):
    assert start(*launcher(1)).ranks(1)[0]["terminal"] == 0
    screen, terminal = pty.openpty()
    command = [str(word) for word in launcher(1)]
    output = subprocess.check_output(command, stdin=subprocess.DEVNULL, stderr=terminal, timeout=TIMEOUT)
    os.close(screen)
    os.close(terminal)
    assert json.loads(output)["terminal"] == 1


def test_a_soft_limit_on_open_files_does_not_limit_the_ranks(start):
    low_limit = ["sh", "-c", 'ulimit -S -n 20 && exec "$@"', "sh"]
    server = start(*low_limit, COORDINATOR, "--listen", "127.0.0.1:0", "--workers", 16)
    address = re.search(r"127\.0\.0\.1:\d+", read_line(server.stderr))[0]
    workers = [start(*low_limit, SAMPLE_WORKER, f"coordinator={address}", "transport=tcp") for _ in range(16)]
    assert [process.end()[0] for process in [*workers, server]] == [0] * 17
