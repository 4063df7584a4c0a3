"""Seeded draws of habits.py on 1, 2 and 3 workers. HABIT_DRAWS=2000 makes it a soak."""

import json
import os
import subprocess
import sys

import habits
import jobs

DRAWS = int(os.environ.get("HABIT_DRAWS", 150))


def count_trained(workers, folder):
    """Runs a third of the draws, and checks that each trained or was refused for a listed habit."""
    folder.mkdir()
    seeds = range((workers - 1) * DRAWS // 3, workers * DRAWS // 3)
    command = [jobs.LOCKSTEP, "run", "-n", workers, habits.__file__, folder, seeds[0], seeds[-1]]
    environment = os.environ | {"PYTHONPATH": str(jobs.BUILD / "python"), "LOCKSTEP_PYTHON": sys.executable}
    ended = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, timeout=jobs.TIMEOUT + 3 * DRAWS
    )
    assert ended.returncode == 0, ended.stderr[-4000:]

    by_rank = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(workers)]
    wrong = []
    for seed in seeds:
        case, said = habits.draw(seed), ended.stderr.split(f"<{seed}>\n")[1].split("\n<")[0]
        outcomes = {of_rank[str(seed)] for of_rank in by_rank}
        has_reason = any(words in said for habit, words in habits.REFUSABLE.items() if habit in case.habits)
        if outcomes != {"trained"} and not (outcomes == {"refused"} and has_reason):
            wrong.append(f"{case}: {outcomes} {said[-400:]}")
    assert not wrong, f"{len(wrong)} draws on {workers} workers:\n" + "\n".join(wrong[:12])
    return list(by_rank[0].values()).count("trained")


def test_each_draw_trains_as_pytorch_does_or_is_refused_for_a_listed_habit(tmp_path):
    trained = sum(count_trained(workers, tmp_path / str(workers)) for workers in (1, 2, 3))
    print(f"{trained} of {DRAWS} draws trained, and the rest were refused")
    assert trained >= 0.8 * DRAWS
