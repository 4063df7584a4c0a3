"""What the tests of jobs with --min-workers share."""

import signal

import jobs
from jobs import EVERYTHING, Run, train

# With a constant rate, the steps made do not depend on the run's length, so a test can take as many as it needs.
JOB = EVERYTHING | dict(exact=True, batch=16, micro_batch=4, schedule="constant", warmup=0, lr=0.001)
PACED = dict(PROBE_FAULT="slow")


def worker(**settings):
    return [jobs.PROBE, *jobs.flags(dict(device="cpu", threads=1, steps=10**9) | JOB | settings)]


def stop(cluster):
    living = [process for process in cluster.workers if process.poll() is None]
    cluster.writer().send_signal(signal.SIGUSR1)
    statuses = [process.wait(jobs.TIMEOUT) for process in [*living, cluster.coordinator]]
    assert set(statuses) == {75}, cluster.all_logs(12)


def assert_undisturbed(out, log, may_fall_back=False, **settings):
    """Finishes the stopped run in `out`, and compares it with one that met no fault."""
    assert may_fall_back or log.count("Training regression") == 1, "the run fell back on a checkpoint"
    settings = JOB | settings | dict(steps=Run(out).summary["steps"] + 1)
    run = train(out, **settings)
    calm = train(out.with_name("calm"), **settings)
    assert run.hash == calm.hash
    essentials = [[(line["step"], line.get("loss"), line.get("eval")) for line in each.lines] for each in (run, calm)]
    assert essentials[0] == essentials[1]
