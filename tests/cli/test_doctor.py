"""`lockstep doctor` as a command. Its judgement of hosts is tested in doctor_test.cpp."""

import pytest
from doctor import about, examine
from jobs import LOCKSTEP, TIMEOUT
from processes import lockstep_run, mpirun, says_how_to_enlarge_dev_shm, with_dev_shm

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("command", "pairs"),
    [
        ([LOCKSTEP], [[0, 1]]),
        (lockstep_run(1, LOCKSTEP), []),
        (lockstep_run(3, LOCKSTEP), [[0, 1], [0, 2], [1, 2]]),
        (mpirun(3, LOCKSTEP), [[0, 1], [0, 2], [1, 2]]),
    ],
)
def test_every_pair_is_measured_under_any_launcher(start, command, pairs):
    report = examine(start, *command)
    assert [pair["ranks"] for pair in report["pairs"]] == pairs
    assert all(pair["latency_seconds"] > 0 and pair["bytes_per_second"] > 0 for pair in report["pairs"])
    assert all(
        about(report, topic) for topic in ["versions", "system", "GPUs", "/dev/shm", "CPU binding", "interfaces"]
    )


def test_the_plain_report_is_printed_once(start):
    output = start(LOCKSTEP, "doctor", "--device", "cpu").communicate(timeout=TIMEOUT)[0].decode()
    assert [output.count(words) for words in ["Lockstep 0.", "Pairs over shm", "0 problems"]] == [1, 1, 1]


def test_a_small_dev_shm_comes_with_sizes_and_fixes(start, isolated):
    advice = about(examine(start, *with_dev_shm(isolated), LOCKSTEP), "/dev/shm")
    assert "has 1 MiB free" in advice and "needs up to" in advice and says_how_to_enlarge_dev_shm(advice)


def test_two_hosts_show_their_own_interfaces(start, two_hosts):
    report = examine(start, *two_hosts, LOCKSTEP)
    assert (report["hosts"], report["transport"]) == (["node-a", "node-b", "node-b"], "shm+tcp")
    assert [each["ranks"] for each in report["findings"] if "wire has 10.0.0.2" in each["what"]] == [[1, 2]]


def test_ranks_that_cannot_meet_are_a_problem_and_the_host_is_still_examined(start):
    report = examine(start, LOCKSTEP, status=1, RANK="0", WORLD_SIZE="2")
    assert (report["problems"], report["transport"]) == (1, None)
    assert "--coordinator" in about(report, "start-up") and about(report, "versions")
