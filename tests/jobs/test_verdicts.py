"""What a run names as its bottleneck. Each one here takes at least 0.2 s of every step, far more than any noise."""

import json
import re
import shutil
import subprocess

import needs
import pytest
from comparison.lab import run_together
from jobs import COORDINATOR, LOCKSTEP, TIMEOUT, Run, command, fault, train

OF_A_STEP = ("input", "forward", "backward", "communication", "waiting", "update")


def judged(run, bound, rank=None):
    """Also checks the phases against two other clocks: the whole run's, and each step's."""
    summary = run.summary
    verdict = summary["verdict"]
    assert (verdict["bound"], verdict.get("rank")) == (bound, rank), summary
    assert verdict["text"] in run.log
    for one in summary["ranks"]:
        assert sum(one["seconds"].values()) == pytest.approx(one["wall_seconds"], rel=0.05)
    in_steps = sum(summary["ranks"][0]["seconds"][phase] for phase in OF_A_STEP)
    assert in_steps == pytest.approx(sum(step["step_ms"] for step in run.steps) / 1e3, rel=0.05)
    return verdict["text"]


@pytest.mark.timing
@pytest.mark.parametrize("workers", [1, 2])
def test_slow_loading_is_named(tmp_path, workers):
    run = train(tmp_path, workers, env=fault("slow-input"), samples=4000, batch=200 * workers, steps=6)
    assert "--loader-threads (now 1" in judged(run, "input")


@pytest.mark.timing
def test_slow_loading_on_one_rank_is_named_with_that_rank(tmp_path):
    run = train(tmp_path, 2, env=fault("slow-input", rank=1), samples=4000, batch=400, steps=6)
    assert "storage" in judged(run, "input", rank=1)


@pytest.mark.timing
def test_slow_compute_is_named(tmp_path):
    run = train(tmp_path, 2, env=fault("slow"), samples=3000, batch=1000, steps=3)
    judged(run, "compute")
    assert all(rank["seconds"]["forward"] > 3 for rank in run.summary["ranks"])


@pytest.mark.timing
@pytest.mark.parametrize("balance", [False, True])
def test_one_slow_rank_is_named_soon_and_at_the_end(tmp_path, balance):
    run = train(tmp_path, 3, env=fault("slow", rank=1), samples=3000, batch=300, steps=14, balance=balance)
    judged(run, "straggler", rank=1)
    assert balance or run.log.index("Held up by rank 1") < run.log.index("step 14/14")
    seconds = [rank["seconds"] for rank in run.summary["ranks"]]
    assert seconds[0]["waiting"] > seconds[1]["forward"] / 2 > seconds[1]["waiting"]


@pytest.mark.timing
def test_a_shaped_link_is_named(tmp_path):
    settings = dict(table_rows=8000, table_width=16, sparse_scheme="dense", steps=5, coordinator="10.77.0.1:7000")
    worker = command(tmp_path / "run", **settings)
    needs.programs("hostname")
    with needs.hosts(3) as hosts:
        hosts[2].configure("tc", "qdisc add dev eth0 root tbf rate 20mbit burst 32kb latency 500ms")
        named = ["unshare", "--uts", "sh", "-c", f'hostname "$0"; exec "$@" 2>>{tmp_path}/log']
        commands = [[*host.prefix, *named, f"node-{at}", *worker] for at, host in enumerate(hosts)]
        coordinator = [*hosts[0].prefix, COORDINATOR, "--listen=10.77.0.1:7000", "--workers=3"]
        run_together([coordinator, *commands], {"LOCKSTEP_TOKEN": "0123456789abcdef" * 2})
    text = judged(Run(tmp_path / "run", (tmp_path / "log").read_text()), "communication")
    assert re.search(r"The link from rank \d \(node-2\) to rank \d \(node-[01]\) carries", text), text


def test_each_table_is_compared_with_dense(tmp_path):
    run = train(tmp_path, 2, table_rows=100_000, table_width=8, id_range=1, sparse_scheme="all-gather", steps=4)
    (table,) = run.summary["tables"]
    dense = 100_000 * 8 * 4
    sent = table.pop("bytes_sent")
    assert table == dict(name="table.weight", rows=100_000, rows_touched=1, scheme="all-gather", bytes_if_dense=dense)
    assert 8 * 4 < sent < 100
    assert "'table.weight': a worker touches 1 of 100,000 rows in a step, sent as all-gather" in run.log


@pytest.mark.timing
def test_a_trace_puts_all_ranks_on_one_clock(tmp_path):
    """Where it can, rank 1 gets a clock that is a day ahead."""
    ahead = "unshare --time --fork --monotonic 86400"
    if not shutil.which("unshare") or subprocess.run([*ahead.split(), "true"], capture_output=True).returncode != 0:
        ahead = ""
    worker = command(tmp_path, samples=2000, batch=300, steps=6, trace="3:5")
    script = f'[ "$LOCKSTEP_RANK" = 0 ] && exec "$@"; PROBE_FAULT=slow exec {ahead} "$@"'
    launcher = [LOCKSTEP, "run", "-n", "2", "--program", "/bin/sh", "--", "-c", script, "sh"]
    subprocess.run([*launcher, *worker], check=True, timeout=TIMEOUT)

    events = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]

    def spans(rank, name):
        return [(one["ts"], one["ts"] + one["dur"]) for one in events if one["pid"] == rank and one["name"] == name]

    for rank in (0, 1):
        assert [one["name"] for one in events if (one["pid"], one["tid"]) == (rank, 0)] == [
            "step 3",
            "step 4",
            "step 5",
        ]
    slow_passes = [span for span in spans(1, "forward") if span[1] - span[0] >= 300_000]
    assert len(slow_passes) == 3
    for step, (begin, end) in enumerate(slow_passes, start=3):
        ((first, last),) = spans(0, f"step {step}")
        assert first < (begin + end) / 2 < last
    assert sum(end - begin for begin, end in spans(0, "waiting")) > 450_000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(trace="5:3"), "--trace must be FIRST:LAST"),
        (dict(trace="1:5000"), "at most 1,000 steps"),
        (dict(status_listen="here"), "--status-listen must be HOST:PORT"),
    ],
)
def test_bad_settings_are_refused(tmp_path, settings, message):
    assert message in train(tmp_path, status=2, **settings).log


def test_a_trace_ends_with_the_run_and_one_beyond_it_earns_a_warning(tmp_path):
    assert '"step 3"' in (train(tmp_path / "a", steps=3, trace="2:9").out / "trace.json").read_text()
    assert "there is no trace" in train(tmp_path / "b", steps=3, trace="7:9").log
