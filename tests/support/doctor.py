"""Runs `lockstep doctor`, and reads its report."""

import json

from jobs import TIMEOUT


def examine(start, *command, status=0, **variables):
    job = start(*command, "doctor", "--device", "cpu", "--json", **variables)
    output, errors = job.communicate(timeout=TIMEOUT)
    assert job.returncode == status, errors.decode()
    report = json.loads(output)
    assert all((finding["fix"] is None) == (finding["level"] == "ok") for finding in report["findings"])
    return report


def about(report, topic):
    return " ".join(f"{each['what']} {each['fix']}" for each in report["findings"] if each["topic"] == topic)
