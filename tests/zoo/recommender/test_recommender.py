"""two-tower with all its options, against a model written out in PyTorch, and `lockstep predict` on its runs."""

import json
import random
import shutil
import subprocess

import jobs
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import released
import torch
from jobs import assert_close, train
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

ROWS, HISTORY, DIM = 600, 3, 8


@pytest.fixture(scope="module")
def rows():
    """(user, item, time), in no order, with repeats and ties."""
    draw = random.Random(2)
    users = [draw.randrange(25) for _ in range(ROWS)]
    return [(f"u{user}", f"é {user % 4 + 4 * int(30 * draw.random() ** 2)}", draw.randrange(200)) for user in users]


@pytest.fixture(scope="module")
def job(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("shop")
    tables = {
        "ratings": ["user,item,timestamp", *(",".join(map(str, row)) for row in rows)],
        "users": ["user,age,land", *(f"u{user},{20 + user},{'xyz'[user % 3]}" for user in range(20))],
        "items": ["item,title,tags", *(f"é {item},Part {item},t{item % 4}|s{item % 5}" for item in range(110))],
    }
    for name, lines in tables.items():
        (folder / f"{name}.csv").write_text("\n".join(lines))
    data = dict(data=folder / "ratings.csv", user_data=folder / "users.csv", item_data=folder / "items.csv")
    shape = dict(dim=DIM, history=HISTORY, layers="12,10", mask_hits=True, split="user-time")
    return dict(program=jobs.WORKER, model="two-tower", batch=ROWS, schedule="constant", warmup=0) | data | shape


@pytest.fixture(scope="module")
def run(job, alone):
    return alone(**job, steps=6, optimizer="sgd", momentum=0, lr=1)


def test_parquet_gives_the_result_of_the_csv(tmp_path, job, run):
    tables = {key: pyarrow.csv.read_csv(job[key]) for key in ("data", "user_data", "item_data")}
    tags = pyarrow.compute.split_pattern(tables["item_data"]["tags"], "|")
    tables["item_data"] = tables["item_data"].set_column(2, "tags", tags)
    for key, table in tables.items():
        pq.write_table(table, tmp_path / f"{key}.parquet", row_group_size=70)
    for part in range(3):  # The users' column lies in the folders' names alone.
        pq.write_to_dataset(tables["data"].slice(200 * part, 200), tmp_path / "parts", partition_cols=["user"])
    parquet = (
        job | {key: tmp_path / f"{key}.parquet" for key in tables} | dict(steps=6, optimizer="sgd", momentum=0, lr=1)
    )
    assert train(tmp_path / "file", 1, **parquet).hash == run.hash

    parted = train(tmp_path / "folder", 1, **parquet | dict(data=tmp_path / "parts"))
    for key in ("users", "items"):
        assert sorted(Reference(parted.out).texts[key]) == sorted(Reference(run.out).texts[key])
    assert parted.summary["train_samples"] == run.summary["train_samples"]


def test_parquet_that_is_damaged_or_of_several_tables_is_refused(tmp_path, job):
    def refusal(data):
        command = [jobs.WORKER, "--model=two-tower", f"--data={data}", f"--out={tmp_path / 'out'}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=jobs.TIMEOUT)
        assert done.returncode == 2
        return done.stderr

    for name in ("train", "test"):
        pq.write_table(pyarrow.csv.read_csv(job["data"]), path := tmp_path / f"{name}.parquet")
    assert "holds several tables" in refusal(tmp_path)
    for folder, names, words in [
        ("splits", ["split=train/part-0", "split=test/part-0"], "holds a training split and a held-out one"),
        ("greek", ["εκπαίδευση", "δοκιμή"], "holds several tables"),
        ("delta", ["_delta_log/0.checkpoint", "part-0"], "is a Delta Lake table"),
    ]:
        for name in names:
            (copy := tmp_path / folder / f"{name}.parquet").parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())
        assert words in refusal(tmp_path / folder), folder
    (tmp_path / "greek/items.csv").write_text("item\n")
    assert "items.csv' is read, and not the Parquet beside it" in refusal(tmp_path / "greek")
    path.write_bytes(path.read_bytes()[:-9])
    assert "test.parquet' cannot be read as Parquet" in refusal(path)


class Reference(nn.Module):
    """Made from a run's folder alone."""

    def __init__(self, out):
        super().__init__()
        self.texts = json.loads((out / "assets.json").read_text())["texts"]
        self.arrays = load_file(out / "assets.safetensors")
        for name in ("users", "items", "user_features", "item_features"):
            setattr(self, name, nn.Embedding(len(self.texts[name]), DIM))
        self.user_layers, self.item_layers = (
            nn.Sequential(nn.Linear(parts * DIM, 12), nn.ReLU(), nn.Linear(12, 10), nn.ReLU(), nn.Linear(10, DIM))
            for parts in (3, 2)
        )
        self.item_layers[-1].bias = None
        self.load_state_dict(load_file(out / "model.safetensors"))

    def numbers(self, kind, ids):
        return torch.tensor([self.texts[kind].index(id) for id in ids], dtype=torch.long)

    def features(self, name):
        starts, entries, weights = (self.arrays[f"{name}.{part}"] for part in ("starts", "entries", "weights"))
        return functional.embedding_bag(
            entries.long(), getattr(self, name).weight, starts[:-1], mode="sum", per_sample_weights=weights
        )

    def scores(self, users, histories):
        """Of all items. A user of None is a new one."""
        known = torch.tensor([[user is not None] for user in users])
        ids = self.numbers("users", [user or "u0" for user in users])
        means = torch.stack([self.items(self.numbers("items", past)).sum(0) / max(len(past), 1) for past in histories])
        user = [self.users(ids) * known, means, self.features("user_features")[ids] * known]
        item = [self.items.weight, self.features("item_features")]
        items = sum(item) + self.item_layers(torch.cat(item, 1))
        return (sum(user) + self.user_layers(torch.cat(user, 1))) @ items.T


def by_user(rows):
    """Each user's items in order of time, as those for training and those held out."""
    items = {}
    for user, item, _ in sorted(rows, key=lambda row: row[2]):
        items.setdefault(user, []).append(item)
    return {user: (its[: -round(len(its) / 5)], its[-round(len(its) / 5) :]) for user, its in items.items()}


def predict(*arguments, status=0, **options):
    command = [jobs.LOCKSTEP, "predict", "--threads=1", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=jobs.TIMEOUT, **options)
    assert done.returncode == status, done.stderr
    return done


def objects(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_every_option_gives_the_same_bits_on_one_and_three_workers(tmp_path, job, alone):
    settings = job | dict(exact=True, batch=60, micro_batch=7, steps=30, user_dropout=0.3, ema=0.9, clip_norm=0.5)
    run = train(tmp_path, 3, **settings)
    assert (run.hash, run.summary["eval"]) == (alone(**settings).hash, alone(**settings).summary["eval"])
    assert run.losses[-1] < run.losses[0]
    assert run.hash != alone(**settings | dict(user_dropout=0)).hash


def test_training_sees_only_the_past_and_follows_pytorch(job, rows, run, alone):
    model = Reference(alone(**job, steps=1, lr=0).out)

    def scored(samples):
        users, pasts, items = zip(*samples, strict=True)
        histories = [[one for one in past[-HISTORY:] if one != item] for past, item in zip(pasts, items, strict=True)]
        return model.scores(users, histories), model.numbers("items", items)

    split = by_user(rows).items()
    losses = []
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for _ in range(6):
        scores, items = scored((user, its[:at], its[at]) for user, (its, _) in split for at in range(len(its)))
        hits = (items[:, None] == items).fill_diagonal_(False)
        scores = (scores[:, items] - torch.bincount(items)[items].log()).masked_fill(hits, -torch.inf)
        loss = functional.cross_entropy(scores, torch.arange(len(items)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert run.losses == pytest.approx(losses, rel=1e-5)
    assert_close(run.weights, {name: tensor.numpy() for name, tensor in model.state_dict().items()}, tolerance=1e-3)

    scores, items = scored((user, its, item) for user, (its, held_out) in split for item in held_out)
    assert run.summary["eval"]["samples"] == len(items)
    assert run.summary["eval"]["loss"] == pytest.approx(functional.cross_entropy(scores, items).item(), rel=1e-5)


def test_a_split_by_time_trains_on_nothing_from_the_last_moments(tmp_path, job, rows):
    run = train(tmp_path, **job | dict(split="time", steps=1))
    start = sorted(time for *_, time in rows)[-ROWS // 5]
    items = json.loads((tmp_path / "assets.json").read_text())["texts"]["items"]
    seen = [items[number] for number in load_file(tmp_path / "assets.safetensors")["seen.entries"]]
    assert sorted(seen) == sorted(item for _, item, time in rows if time < start)
    assert run.summary["eval"]["samples"] == ROWS - len(seen) > ROWS // 5


def test_feature_tables_are_found_from_the_job_file_and_define_the_run(tmp_path, job):
    shutil.copy(job["item_data"], items := tmp_path / "items.csv")
    (tmp_path / "shop.toml").write_text('item-data = "items.csv"')
    settings = {key: value for key, value in job.items() if key != "item_data"}
    command = [*jobs.command(tmp_path / "run", steps=1, **settings), tmp_path / "shop.toml"]
    assert "describes" in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    items.write_text(items.read_text().replace("t1|", "t2|"))
    assert "other data" in subprocess.run(command, capture_output=True, text=True).stderr


def test_a_copied_folder_recommends_what_pytorch_does(tmp_path, rows, run):
    for name in ("model.safetensors", "assets.json", "assets.safetensors"):
        shutil.copy(run.out / name, tmp_path)
    (tmp_path / "job.toml").write_text((run.out / "job.toml").read_text().replace(".csv", "-is-gone.csv"))
    model = Reference(tmp_path)

    def check(result, user, seen, left_out):
        shares = model.scores([user], [seen[-HISTORY:]])[0].softmax(0)
        ranked = [(model.texts["items"][at], shares[at].item()) for at in shares.argsort(descending=True)]
        names, shares = zip(*[each for each in ranked if each[0] not in left_out][:4], strict=True)
        assert tuple(each["name"] for each in result["top"]) == names
        assert [each["probability"] for each in result["top"]] == pytest.approx(shares, rel=1e-4)
        assert result["top"][0]["label"] == names[0].replace("é", "Part")

    done = predict(tmp_path, "u3", "nobody", "--list", "-", "--json", "--top=4", input="\ufeffu22\r\n\r\n", status=2)
    first, bad, last = objects(done)
    assert "no such user" in bad["error"]
    assert "'nobody'" in done.stderr
    for result, user in ((first, "u3"), (last, "u22")):
        check(result, user, by_user(rows)[user][0], left_out=by_user(rows)[user][0])

    history = ["é 0", "é 1", "é 2", "é 4"]
    done = predict(tmp_path, "--history", "--keep-seen", "--json", "--top", "4", ", ".join([*history, "new"]))
    check(objects(done)[0], None, history, left_out=[])
    assert "left out 1 item" in done.stderr


def test_an_unfinished_run_answers_from_its_newest_checkpoint(tmp_path, job, run):
    settings = job | dict(optimizer="sgd", momentum=0, lr=1)
    train(out := tmp_path / "run", **settings, steps=2)
    train(out, **settings, steps=9, stop_at=6, status=75)
    done = predict(out, "u3", "--output", tmp_path / "new/top.tsv")
    assert "not finished; using its checkpoint of step 6" in done.stderr
    finished = predict(run.out, "u3")
    assert (finished.stdout, finished.stderr) == ((tmp_path / "new/top.tsv").read_text(), "")
    assert [len(line.split("\t")) for line in finished.stdout.splitlines()] == [4] * 10
    assert predict(out, "u3", "--weights", out / "model.safetensors").stdout != finished.stdout


@released.each_version_of("two-tower-movielens.toml")
def test_the_example_trains_on_movielens_files_and_recommends(tmp_path, example):
    ratings = [f"{1 + row % 7},{1 + row * row % 31},4.0,{row}" for row in range(200)]
    movies = [f"{movie},Part {movie} (1995),Comedy|Genre{movie % 3}" for movie in range(1, 32)]
    (data := tmp_path / "ml").mkdir()
    (data / "ratings.csv").write_text("\n".join(["userId,movieId,rating,timestamp", *ratings]))
    (data / "movies.csv").write_text("\n".join(["movieId,title,genres", *movies]))
    run = train(tmp_path / "run", program=jobs.WORKER, job_file=example, data=data, item_data=data / "movies.csv")
    assert run.summary["status"] == "finished"
    assert 'model = "two-tower"' in (run.out / "job.toml").read_text()
    assert "Part " in predict(run.out, "--history", "1,2,5").stdout


def test_a_run_whose_assets_are_of_format_1_predicts():
    """The folder must never be made again."""
    done = predict(jobs.ROOT / "tests/jobs/assets-format-1", "ann", "--top=2")
    assert done.stdout == "ann\tegg\t0.1598\tEgg\nann\tbun\t0.1318\tBun\n"


def test_predict_says_what_is_wrong(tmp_path, run):
    assert "did you mean --top?" in predict(run.out, "u3", "--topp=3", status=2).stderr
    assert "--top must be at least 1" in predict(run.out, "u3", "--top=0", status=2).stderr
    assert "not a built-in model" in predict(jobs.ROOT / "tests/jobs/run-format-1", "x", status=2).stderr
    assets = shutil.copytree(run.out, tmp_path / "run") / "assets.json"
    whole = assets.read_text()
    for changed, message in (
        (whole.replace('format": 1', 'format": 2'), "newer Lockstep"),
        (whole[:99], "damaged"),
        (whole.replace('"u3"', '"u3", "one more"'), "does not fit"),
    ):
        assets.write_text(changed)
        assert message in predict(tmp_path / "run", "u1", status=2).stderr


def test_a_sample_of_the_held_out_rows_is_evaluated_and_said_to_be(tmp_path, job):
    whole = train(tmp_path / "whole", steps=2, **job)
    sampled = [train(tmp_path / str(workers), workers, steps=2, eval_rows=40, exact=True, **job) for workers in (1, 2)]
    assert "seeded sample" not in whole.log
    assert f"sample of 40 rows of the {whole.summary['eval']['samples']} held-out rows" in sampled[0].log
    assert sampled[0].summary["eval"] == sampled[1].summary["eval"]
    assert sampled[0].summary["eval"]["samples"] == 40
    assert train(whole.out, steps=3, eval_rows=30, **job).summary["eval"]["samples"] == 30


def test_exported_vectors_rank_as_predict_does(tmp_path, run):
    predict(run.out, "--vectors", tmp_path / "index")
    vectors = load_file(tmp_path / "index/vectors.safetensors")
    ids = json.loads((tmp_path / "index/vectors.json").read_text())["texts"]
    probabilities = (vectors["users"] @ vectors["items"].T).softmax(1)
    lines = predict(run.out, "--json", "--keep-seen", "--top=3", "--", *ids["users"]).stdout.splitlines()
    for row, line in zip(probabilities, lines, strict=True):
        for item in json.loads(line)["top"]:
            assert row[ids["items"].index(item["name"])].item() == pytest.approx(item["probability"], rel=1e-4)
    assert "takes no input" in predict(run.out, "u3", "--vectors", tmp_path, status=2).stderr
