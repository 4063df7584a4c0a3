"""two-tower under --shard."""

import json
import subprocess

import jobs
import pytest
import torch
from jobs import train
from safetensors.torch import load_file


@pytest.fixture(scope="module")
def job(models, tmp_path_factory):
    items = tmp_path_factory.mktemp("items") / "items.csv"
    items.write_text("item,tags\n" + "".join(f"{item},t{item % 4}|s{item % 5}\n" for item in range(400)))
    optimizer = dict(optimizer="adamw", lr=0.01, ema=0.9, weight_decay=0.01, clip_norm=0.02)
    return (
        models["two-tower"]
        | optimizer
        | dict(item_data=items, layers="32", exact=True, batch=96, micro_batch=8, steps=40)
    )


def predict(out, *arguments):
    command = [jobs.LOCKSTEP, "predict", "--threads=1", out, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=jobs.TIMEOUT).stdout


SOME = [(1, "all", 1), (2, "tables", 1), (2, "optimizer", 2), (3, "optimizer", 1), (3, "tables", 2), (8, "all", 2)]


@pytest.mark.parametrize(("workers", "shard", "copies"), SOME)
def test_sharding_changes_no_bit(tmp_path, job, alone, workers, shard, copies):
    run, whole = train(tmp_path, workers, shard=shard, copies=copies, **job), alone(**job)
    assert min(step["grad_norm"] for step in run.steps) > job["clip_norm"]
    assert (run.hash, run.summary["eval"]) == (whole.hash, whole.summary["eval"])


def test_a_resume_may_change_the_workers_the_sharding_and_the_copies(tmp_path, job, alone):
    stages = [(2, "none", 2), (3, "all", 1), (2, "none", 1), (8, "tables", 2), (1, "optimizer", 1)]
    for at, (workers, shard, copies) in enumerate(stages, 1):
        train(tmp_path, workers, status=75, stop_at=3 * at, shard=shard, copies=copies, **job)
    assert train(tmp_path, 3, shard="all", **job).hash == alone(**job).hash


def test_predict_and_init_read_a_sharded_checkpoint_as_they_do_a_whole_one(tmp_path, job):
    results = []
    for shard in ("none", "all"):
        run = train(tmp_path / shard, 2, status=75, stop_at=3, shard=shard, **job)
        predict(run.out, "--vectors", vectors := tmp_path / f"{shard}-vectors")
        starts = [
            train(
                tmp_path / f"{shard}-{to}",
                2,
                init=run.checkpoints[-1],
                shard=to,
                **job | dict(steps=2, split="random", seed=1),
            ).hash
            for to in ("none", "tables")
        ]
        results.append((predict(run.out, "1", "2", "--json"), (vectors / "vectors.safetensors").read_bytes(), *starts))
    assert results[0] == results[1]
    assert results[0][-1] == results[0][-2]


def test_a_fresh_start_may_take_its_rows_from_the_run_that_it_sets_aside(tmp_path, job):
    for status, stop in ((75, dict(stop_at=3)), (0, {})):
        old = train(tmp_path / f"own-{status}", 2, status=status, shard="tables", **job, **stop)
        again = job | dict(init=old.checkpoints[-1] if stop else old.out / "model.safetensors", steps=2)
        expected = train(tmp_path / f"other-{status}", 1, **again).hash
        assert train(old.out, 2, fresh=True, shard="tables", **again).hash == expected


def test_items_are_ranked_across_blocks(tmp_path):
    count = 40_000
    (data := tmp_path / "ratings.csv").write_text("user,item\n" + "".join(f"{at % 50},{at}\n" for at in range(count)))
    (held_out := tmp_path / "held-out.csv").write_text(
        "user,item\n" + "".join(f"{at % 50},{at}\n" for at in range(0, count, 200))
    )
    settings = dict(
        model="two-tower", data=data, eval_data=held_out, dim=8, batch=500, epochs=2, lr=0.3, shard="tables", copies=1
    )
    run = train(tmp_path / "out", 2, program=jobs.WORKER, **settings)
    weights = load_file(run.out / "model.safetensors")
    scores = (weights["users.weight"] @ weights["items.weight"].T).log_softmax(1)
    items = torch.arange(0, count, 200)
    own = scores[items % 50, items]
    assert run.summary["eval"]["loss"] == pytest.approx(-own.mean().item(), rel=1e-5)
    recall = ((scores[items % 50] > own[:, None]).sum(1) < 100).float().mean().item()
    assert 0 < run.summary["eval"]["recall@100"] == pytest.approx(recall)

    best, numbers = scores[7].index_fill(0, torch.arange(7, count, 50), -torch.inf).topk(20)
    top = json.loads(predict(run.out, "7", "--top=20", "--json"))["top"]
    assert [int(each["name"]) for each in top] == numbers.tolist()
    assert [each["probability"] for each in top] == pytest.approx(best.exp().tolist(), rel=1e-3)


def test_tables_that_do_not_fit_get_the_advice_that_makes_them(tmp_path, models):
    job = models["two-tower"] | dict(dim=16384, batch=4, steps=1, eval_share=0, memory_limit="48MiB", history=0)
    assert "with --shard tables it would take" in train(tmp_path, 4, status=2, **job).log
