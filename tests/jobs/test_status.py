"""The page, its other routes and `lockstep status`, during a run and after it."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
from urllib.parse import urlsplit

import browser as chromium
import grpc
import needs
import pytest
from jobs import BUILD, COORDINATOR, LOCKSTEP, TIMEOUT, Run, command, train, wait_until
from processes import read_line

pytestmark = pytest.mark.quick

MARKUP = '<img src=x onerror=alert(1)><!--<script>"\\ \x1b[2J'
ENDLESS = dict(steps=10**7, samples=1000, batch=20, table_rows=1000, eval_samples=20, eval_every=20)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    needs.programs("chromium")
    with chromium.started(tmp_path_factory.mktemp("profile")) as started:
        yield started


@contextlib.contextmanager
def running(arguments, **options):
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def slow_job(out, workers, **settings):
    return running(command(out, workers, **ENDLESS | settings), env=os.environ | {"PROBE_FAULT": "slow"})


def announced(process, pattern=r"Status page: (\S+)"):
    return next(found[1] for line in process.stderr if (found := re.search(pattern, line)))


def ask(url, path, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT)) as connection:
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def status(*arguments, expect=0):
    done = subprocess.run([LOCKSTEP, "status", *arguments], capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == expect, done.stderr
    return done.stdout if expect == 0 else done.stderr


def checked_metrics(url):
    needs.programs("promtool")
    metrics = ask(url, "/metrics")[1]
    done = subprocess.run(["promtool", "check", "metrics"], input=metrics, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return metrics


def test_the_page_follows_a_run_and_outlasts_it(tmp_path, browser):
    out = tmp_path / MARKUP
    with slow_job(out, 2) as job:
        url = announced(job)
        assert url.startswith("http://127.0.0.1:")
        browser.open(url)
        first = browser.texts("#tiles dd")[0]
        browser.wait_for(f"document.querySelector('#tiles dd').textContent !== '{first}'")
        browser.wait_for("document.querySelector('#verdict strong') && document.querySelector('#loss circle')")
        assert {urlsplit(one).netloc for one in browser.requests if one != "data:,"} == {urlsplit(url).netloc}

        metrics = checked_metrics(url)
        assert re.search(r'^lockstep_phase_seconds_total{rank="1",host=".*",phase="forward"} \d', metrics, re.M)
        assert re.search(r'^lockstep_sent_bytes_total{rank="1",host=".*"} [1-9]', metrics, re.M)
        assert 'lockstep_table_dense_bytes{table="table.weight"} 16000\n' in metrics
        for where in (url, urlsplit(url).netloc, out):
            assert json.loads(status(where, "--json"))["workers"] == 2
        assert "\x1b" not in status(url)

        with running([LOCKSTEP, "status", "--watch", "--json", out], stdout=subprocess.PIPE) as watcher:
            assert json.loads(watcher.stdout.readline())["state"] in ("training", "evaluating")
            job.send_signal(signal.SIGTERM)
            assert json.loads(watcher.stdout.readlines()[-1])["state"] == "stopped"
            assert (watcher.wait(), job.wait()) == (0, 75)
    browser.wait_for("document.querySelector('#state.stopped, #alert:not([hidden])')")
    assert not browser.errors

    saved = (out / "report.html").as_uri()
    browser.open(saved)
    assert browser.texts("#state") == ["stopped"]
    assert browser.texts("#verdict p") == [Run(out).summary["verdict"]["text"]]
    assert browser.texts("#where")[0].endswith(MARKUP) and not browser.texts("img")
    assert [len(browser.texts(part)) for part in (".rank", ".bar .forward", "polyline", "#tables tr")] == [2, 2, 3, 2]
    assert set(browser.requests) <= {saved, "data:,"} and not browser.errors
    assert Run(out).summary["verdict"]["text"] in status(out)


def test_a_lone_worker_serves_a_read_only_page_even_if_its_port_is_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, contextlib.ExitStack() as stack:
        job = stack.enter_context(slow_job(tmp_path, 1, status_listen=taken.getsockname()[1]))
        assert announced(job, "cannot serve the status page on .*: (.*)").startswith("Address already in use")
        url = announced(job)
        for _ in range(80):
            stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
        assert ask(url, "/healthz") == (200, "ok\n")
        assert ask(url, "/", "HEAD") == (200, "")
        assert ask(url, "/", "POST")[0] == 405
        assert ask(url, "/job.toml")[0] == 404
        assert ask(url, "/status.json", Host="elsewhere.invalid")[0] == 403
        assert json.loads(ask(url, "/status.json?now", Host="localhost:9")[1])["workers"] == 1


def test_a_continued_run_keeps_its_curves_and_a_failed_one_says_why(tmp_path):
    assert "Status page" not in train(tmp_path, 2, status=75, steps=20, stop_at=8, status_listen="off").log
    train(tmp_path, status=1, steps=20, env={"PROBE_FAULT": "throw", "PROBE_AT": 4})
    report = json.loads(status(tmp_path, "--json"))
    assert (report["state"], report["curves"]["step"]) == ("failed", list(range(1, 12)))
    assert report["curves"]["loss"] == pytest.approx(Run(tmp_path).losses)
    assert "told to throw" in status(tmp_path)


def test_the_page_and_the_trace_outlive_rank_zero(tmp_path):
    arguments = command(tmp_path, 3, **ENDLESS, min_workers=2, max_restarts=0, trace="3:8")
    with running(arguments, env=os.environ | {"PROBE_FAULT": "sigkill", "PROBE_RANK": "0", "PROBE_AT": "6"}) as job:
        url = announced(job)

        def judged_after_the_trace():
            report = json.loads(status(url, "--json"))
            return "verdict" in report and report["step"] > 8 and report

        report = wait_until(judged_after_the_trace)
        job.send_signal(signal.SIGTERM)
        assert "Status page" not in job.stderr.read()
    assert report["workers"] == len(report["ranks"]) == 2
    assert sum("died" in event["text"] for event in report["events"]) == 1, report["events"]
    assert all(f'"step {step}"' in (tmp_path / "trace.json").read_text() for step in (3, 8))
    assert json.loads(status(tmp_path, "--json"))["state"] == "stopped"


def test_status_says_what_is_wrong_with_its_argument(tmp_path):
    assert "neither a run's folder nor an address" in status(tmp_path / "missing", expect=2)
    assert "before its first step" in status(tmp_path, expect=2)
    for damaged in ("", '{"state": "train', '{"state": 1, "ranks": []}', "[]"):
        (tmp_path / "status.json").write_text(damaged)
        assert "is not a status report" in status(tmp_path, expect=2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "no status page answers" in status(f"127.0.0.1:{deaf.getsockname()[1]}", expect=1)


def simulated_report(workers, slow):
    def rank(number):
        step_ms = dict(input=1, forward=30, backward=60, communication=8, waiting=90, update=4, saving=0, other=1)
        step_ms |= dict(forward=60, backward=120, waiting=0) if number == slow else {}
        gpu = dict(utilisation=0.95, memory_used_bytes=30 << 30, memory_total_bytes=80 << 30)
        return dict(rank=number, host=f"node-{number // 8}", step_ms=step_ms, seconds=step_ms, gpu=gpu)

    verdict = dict(bound="straggler", rank=slow, text=f"Held up by rank {slow}: simulated.", notes=[])
    job = dict(state="training", model="simulated", device="cuda", transport="nccl", workers=workers)
    return job | dict(verdict=verdict, ranks=[rank(number) for number in range(workers)])


def test_a_coordinator_is_healthy_before_any_worker_and_shows_64_simulated_ranks(browser):
    with running([COORDINATOR, "--listen=127.0.0.1:0", "--workers=1"]) as coordinator:
        address = announced(coordinator, r"listening on (\S+)")
        url = announced(coordinator)
        assert ask(url, "/healthz") == (200, "ok\n")
        with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
            serving = b"\x08\x01"
            assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=TIMEOUT) == serving
        assert 'lockstep_state{state="starting"} 1' in checked_metrics(url)
        browser.open(url)
        assert browser.texts("#verdict") == ["No worker has reported yet."]

        report = simulated_report(64, slow=37)
        text = f"</script>{MARKUP}\n"
        report["ranks"][0]["host"] = report["model"] = text
        report |= dict(events=[dict(text=text)], tables=[dict(name=text)], evaluations=[dict(metrics={text: None})])
        with running([BUILD / "tests/bin/publish_reports", address], stdin=subprocess.PIPE) as job:
            print(json.dumps(report), file=job.stdin, flush=True)
            wait_until(lambda: "simulated" in status(url))
            browser.wait_for("document.querySelectorAll('.rank').length === 64")
            browser.open(url)  # Now the report is within the page itself.
            assert browser.texts(".at-fault .name") == ["37 node-4"]
            assert browser.texts("h1") == [text] and not browser.texts("img") and not browser.errors
            assert browser.value("document.documentElement.scrollWidth <= innerWidth")
            assert checked_metrics(url).count("\nlockstep_gpu_utilisation_ratio{") == 64
            assert re.search(r"^  37 .* node-4\nand 48 more", status(url), re.M)


def test_a_page_on_all_addresses_answers_over_ipv6_and_ipv4(start):
    inside = needs.own_network("--pid", "--kill-child")
    needs.success_of("IPv6", *inside, "grep", "lo", "/proc/net/if_inet6")
    script = r"""exec "$0" --listen 127.0.0.1:0 --workers 1 --status-listen 0.0.0.0:8080 2>&1 | {
        read -r && read -r
        for host in ::1 127.0.0.1; do
            (exec 3<>/dev/tcp/$host/8080 && printf 'GET /healthz HTTP/1.0\r\n\r\n' >&3 && tail -n 1 <&3) 2>&1
        done
    }"""
    probes = start(*inside, "bash", "-c", script, COORDINATOR)
    assert [read_line(probes.stdout) for _ in range(2)] == ["ok\n"] * 2
