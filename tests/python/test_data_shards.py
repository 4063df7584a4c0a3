"""lockstep.Shards as a data set, and in `fit` on one worker."""

import collections
import contextlib
import fcntl
import http.server
import json
import os
import tarfile
import threading
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from shard_files import (
    COUNT,
    FORMATS,
    SETTINGS,
    SIZES,
    Model,
    id_of,
    loss,
    recording,
    shards,
    write_shard,
    write_shards,
    write_tar,
)
from torch.utils.data import ConcatDataset, Subset

import lockstep
from lockstep._fit_errors import InputError

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def micro_batches(data, count=COUNT, **settings):
    lockstep.fit(Model(count), data, recording((seen := []).append), **SETTINGS | dict(fresh=True) | settings)
    return seen


def trained_ids(data, count=COUNT, **settings):
    return sum(micro_batches(data, count, **settings), [])


@pytest.mark.parametrize("kind", FORMATS)
def test_each_sample_comes_once_an_epoch_and_in_a_new_order(tmp_path, kind):
    write_shards(tmp_path, kind)
    assert list(shards(tmp_path, kind, id_of)) == list(range(COUNT))
    ids = trained_ids(shards(tmp_path, kind), shuffle_window=100)
    assert sorted(ids[:COUNT]) == sorted(ids[COUNT:]) == list(range(COUNT))
    assert ids[:COUNT] != ids[COUNT:]
    assert trained_ids(shards(tmp_path, kind), shuffle=False, epochs=1) == list(range(COUNT))


def test_records_are_as_the_manual_says(tmp_path):
    columns = {
        "ids": [[1, 2], None],
        "words": [["a"], []],
        "name": pa.array(["é", None]).dictionary_encode(),
        "x": [1, 2],
    }
    pq.write_table(pa.table(columns), "a.parquet")
    first, second = lockstep.Shards("a.parquet", columns=["ids", "words", "name"], index="index", cache="cache")
    assert first.pop("ids").equal(torch.tensor([1, 2]))
    assert (first, second) == ({"words": ["a"], "name": "é"}, {"ids": None, "words": [], "name": None})

    write_tar(
        tmp_path / "b-08.tar", [("./x/._1.jpg", b"?"), ("./x/1.JPG", b"j"), ("./x/1.seg.png", b""), ("README", b"")]
    )
    write_tar(tmp_path / "b-09.tar", [("ü" * 200 + ".txt", b"long")])
    assert list(lockstep.Shards("b-{08..09}.tar", index="index")) == [
        {"__key__": "./x/1", "jpg": b"j", "seg.png": b""},
        {"__key__": "ü" * 200, "txt": b"long"},
    ]

    (tmp_path / "c [1].jsonl").write_bytes('\ufeff{"a": "\u2028é"}\r\n\r\n \n{"a": 2}'.encode())
    assert list(lockstep.Shards("c [1].jsonl", index="index")) == [{"a": "\u2028é"}, {"a": 2}]

    (tmp_path / "d.bin").write_bytes(bytes([255, 255, 1, 0, 2, 0, 3, 0, 4, 0]))
    data = lockstep.Shards("d.bin", tokens=torch.uint16, sequence=2, index="index")
    assert [each["tokens"].tolist() for each in data] == [[65535, 1], [2, 3]]


def test_a_folder_gives_its_shards_and_not_what_writers_leave_beside_them(tmp_path):
    folder = write_shards(tmp_path, "parquet")
    for name in ("_SUCCESS", ".part-000.parquet.crc", "._part-000.parquet", "dataset_info.json", "README.md"):
        (folder / name).write_text("not a shard")
    (tmp_path / "linked").mkdir()
    for path in folder.glob("part*"):
        (tmp_path / "linked" / path.name).symlink_to(path)
    for pattern in (folder, "parquet/*.parquet", "linked", f"file://{folder}"):
        assert list(shards(tmp_path, "parquet", id_of, pattern=pattern)) == list(range(COUNT))


def test_a_partitioned_folder_gives_its_column_back_and_a_mixed_one_is_refused(tmp_path):
    pq.write_to_dataset(pa.table({"id": [1, 2, 3], "label": [7, None, 7]}), "by-label", partition_cols=["label"])
    (tmp_path / "by-label/_temporary").mkdir()
    write_shard("by-label/_temporary/left", "parquet", [9])
    for pattern, columns in (("by-label", None), ("by-label/**/*.parquet", ["id", "label"])):
        data = lockstep.Shards(pattern, columns=columns, index="index", cache="cache")
        assert [(each["id"], each["label"]) for each in data] == [(1, 7), (3, 7), (2, None)]

    write_shard("by-label/pictures", "tar", [1])
    with pytest.raises(InputError, match="differ in format"):
        lockstep.Shards("by-label", index="index")
    write_shard("by-label/train-0", "tar", [1])
    write_shard("by-label/validation-0", "tar", [2])
    with pytest.raises(InputError, match="holds the splits train, val"):
        lockstep.Shards("by-label", format="tar", index="index")


def test_a_delta_table_is_read_only_by_the_list_of_its_files(tmp_path):
    for folder in ("_delta_log", "day=1"):
        (tmp_path / "table" / folder).mkdir(parents=True)
    write_shard("table/day=1/replaced", "parquet", [1])
    write_shard("table/day=1/current", "parquet", [2])
    for pattern in ("table", "table/*/*.parquet", "table/day=1", tmp_path):
        with pytest.raises(InputError, match="has a Delta Lake table"):
            shards(tmp_path, "parquet", pattern=pattern)
    assert list(shards(tmp_path, "parquet", id_of, pattern=["table/day=1/current.parquet"])) == [2]


@contextlib.contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_shards_whose_addresses_differ_only_in_the_query_are_told_apart(tmp_path):
    class ByQuery(http.server.SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(tmp_path / f"{path.rpartition('=')[2]}.jsonl.gz")

    for id in range(3):
        write_shard(str(id), "jsonl", [id])
        os.utime(f"{id}.jsonl.gz", (1, 1))
    with serving(ByQuery) as site:
        assert list(shards(tmp_path, "jsonl", id_of, pattern=site + "/get.jsonl.gz?shard={0..2}")) == [0, 1, 2]


def test_a_frozen_process_does_not_hold_up_the_index(tmp_path):
    write_shard("a", "tar", [5, 6])
    shards(tmp_path, "tar", pattern="a.tar")
    (index := next((tmp_path / "index").iterdir())).unlink()
    with index.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert list(shards(tmp_path, "tar", id_of, pattern="a.tar", deadline=1)) == [5, 6]


def test_a_web_server_that_throttles_is_asked_again(tmp_path):
    class Throttling(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            requests.append(self.path)
            return self.send_error(503) if len(requests) % 5 in (1, 2) else super().send_head()

    requests = []
    write_shard("a", "tar", [5, 6], 1)
    with serving(Throttling) as site:
        assert list(shards(tmp_path, "tar", id_of, pattern=f"{site}/a.tar.gz")) == [5, 6]
        with pytest.raises(InputError, match="matches no shard"):
            shards(tmp_path, "tar", pattern=f"{site}/b.tar")


def test_the_index_is_built_once_and_again_when_a_shard_changes(tmp_path, monkeypatch):
    folder = write_shards(tmp_path, "tar")
    first = shards(tmp_path, "tar")
    write_shard(folder / "part-000", "tar", [7])
    opened, real = [], tarfile.open
    monkeypatch.setattr(tarfile, "open", lambda **options: opened.append(1) or real(**options))
    second = shards(tmp_path, "tar")
    assert (len(opened), len(second)) == (1, COUNT - SIZES[0] + 1)
    assert first.fingerprint != second.fingerprint


def test_the_cache_keeps_to_its_size(tmp_path, capsys):
    write_shards(tmp_path, "parquet")
    assert list(shards(tmp_path, "parquet", id_of, cache="large")) == list(range(COUNT))
    assert not capsys.readouterr().err
    data, most = shards(tmp_path, "parquet", id_of, cache_size=60_000), 0
    for index in range(COUNT):
        assert data[index] == index
        most = max(most, sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*.block")))
    assert 30_000 < most <= 60_000
    assert capsys.readouterr().err.count("the blocks in use do not fit in the cache") == 1
    with pytest.raises(InputError, match="more than `cache_size`"):
        shards(tmp_path, "parquet", cache="small", cache_size=100)[0]


def test_blocks_are_fetched_before_they_are_needed(tmp_path):
    class Blocked:
        def __len__(self):
            return 4000

        def sample_blocks(self):
            return [50] * 80

        def prefetch(self, index):
            (tmp_path / f"block-{index // 50}").touch()

        def __getitem__(self, index):
            return index, float((tmp_path / f"block-{index // 50}").exists())

    def waits(model, batch):
        time.sleep(0.002)
        fetched.append(bool(batch[1].all()))
        fetched_so_far.append(len(list(tmp_path.glob("block-*"))))
        return loss(model, batch)

    fetched, fetched_so_far = [], []
    Blocked.fingerprint = 1
    lockstep.fit(Model(4000), Blocked(), waits, batch=40, shuffle_window=400)
    assert all(fetched[30:])
    assert fetched_so_far[10] < 40


def test_a_mix_cost_and_a_held_out_share_work_with_blocks(tmp_path):
    write_shards(tmp_path, "tar")
    data, plain = shards(tmp_path, "tar"), [(COUNT + id, 0.0) for id in range(43)]
    for weights in (None, torch.ones(400)):
        ids = trained_ids(lockstep.Mix([(data, 1), (plain, 3)]), 400, epochs=1, weights=weights, shuffle_window=100)
        counts = collections.Counter(ids)
        assert sum(counts[id] for id in range(COUNT)) == 100
        assert {counts[id] for id, _ in plain} <= {6, 7, 8}
        assert 25 < sum(id < COUNT for id in ids[:200]) < 75
    assert sorted(trained_ids(ConcatDataset([data, plain]), 400, epochs=1)) == list(range(400))

    by_cost = micro_batches(data, epochs=1, partitions=1, cost=lambda index: 1 + index % 10)
    costs = [id % 10 for each in by_cost[:7] for id in each]
    assert costs == sorted(costs, reverse=True)

    held_out = []
    metrics = lambda _, batch: held_out.extend(batch[0].tolist()) or {}  # noqa: E731
    assert sorted(trained_ids(data, epochs=1, eval_share=0.2, metrics=metrics) + held_out) == list(range(COUNT))


def cut_short(path):
    path.write_bytes(path.read_bytes()[: 1024 * 3 if path.suffix == ".tar" else -21])


@pytest.mark.parametrize("kind", FORMATS)
def test_a_shard_that_is_cut_short_is_named_and_counted(tmp_path, failure, capfd, kind):
    cut_short(path := next(write_shards(tmp_path, kind, [100, 100, 100, 20, 37]).glob("part-003*")))
    said = failure(lambda: trained_ids(shards(tmp_path, kind)), 2)
    assert f"{path.name}' is damaged" in said
    assert "`max_bad_share` allows 0.0%" in said
    assert "is damaged" in failure(lambda: trained_ids(Subset(shards(tmp_path, kind), range(99))), 2)
    assert sorted(trained_ids(shards(tmp_path, kind), epochs=1, max_bad_share=0.2)) == [*range(300), *range(320, COUNT)]
    assert f"{path.name}' is damaged" in capfd.readouterr().err


def test_a_damaged_row_group_or_line_is_named_and_counted(tmp_path, failure, capfd):
    path = write_shards(tmp_path, "parquet") / "part-002.parquet"
    at = pq.read_metadata(path).row_group(1).column(0).data_page_offset - 3
    path.write_bytes(path.read_bytes()[:at] + b"\xff\xfe" + path.read_bytes()[at + 2 :])
    assert "part-002.parquet', record " in failure(
        lambda: trained_ids(shards(tmp_path, "parquet"), max_bad_share=0.01), 2
    )
    ids = trained_ids(shards(tmp_path, "parquet"), max_bad_share=0.1)
    assert set(range(COUNT)) - set(ids) == set(range(37 + 16, 37 + 32))

    (tmp_path / "a.jsonl").write_text("".join(f'{{"id": {id}}}\n' if id != 4 else "{oops\n" for id in range(60)))
    assert 4 not in trained_ids(shards(tmp_path, "jsonl", pattern="a.jsonl"), max_bad_share=0.1)
    assert "a.jsonl', record 5: it is not one JSON object" in capfd.readouterr().err


@pytest.mark.parametrize("kind", FORMATS)
def test_a_shard_that_changes_under_a_run_is_refused(tmp_path, failure, kind):
    folder = write_shards(tmp_path, kind)

    class Rewrites(lockstep.Callback):
        def on_step(self, step):
            if step.step == 2:
                write_shard(folder / "part-002", kind, list(range(SIZES[2])), 2)

    said = failure(lambda: trained_ids(shards(tmp_path, kind), callbacks=Rewrites(), max_bad_share=0.9), 2)
    assert "part-002" in said
    assert "has changed or gone" in said


def test_a_resume_takes_moved_shards_and_refuses_other_ones(tmp_path, failure):
    folder = write_shards(tmp_path, "tar")
    with pytest.raises(lockstep.Stopped):
        trained_ids(shards(tmp_path, "tar"), stop_at=3)
    os.utime(folder.rename("moved") / "part-000.tar", (1, 1))
    with pytest.raises(lockstep.Stopped):
        trained_ids(shards(tmp_path, "tar", pattern="moved"), stop_at=5, fresh=False)
    write_shard("moved/part-002", "tar", list(range(SIZES[2])), 2)
    assert "fingerprint" in failure(lambda: trained_ids(shards(tmp_path, "tar", pattern="moved"), fresh=False), 2)


def large_tar(path):
    member = tarfile.TarInfo("1.bin")
    member.size = 1 << 40
    path.write_bytes(member.tobuf() + bytes(1024))


@pytest.mark.parametrize(
    ("name", "write", "options", "words"),
    [
        ("a.tar", large_tar, {}, "the member '1.bin' of .* is larger than 67,108,864 bytes"),
        ("a.jsonl", lambda path: path.write_text("{}\n" + "x" * 99), {"max_record_bytes": 50}, "line 2 of .* larger"),
        ("a.parquet", lambda path: write_shard("a", "parquet", [1]), {"max_record_bytes": 50}, "a row in row group 0"),
        ("a.parquet", lambda path: write_shard("a", "parquet", [1]), {"columns": ["ID"]}, "no column 'ID', only 'id'"),
        ("a.tar", lambda path: write_tar(path, [("1.a", b""), ("2.a", b""), ("1.b", b"")]), {}, "in two places"),
        ("a.json", lambda path: path.write_text(json.dumps([{}], indent=1)), {}, "is not JSON Lines"),
        ("a.jsonl", lambda path: path.write_text("{}\n", "utf-16"), {}, "Save it in UTF-8"),
        ("a.bin", lambda path: path.write_bytes(b"12"), {}, "token files need `tokens`"),
        (
            "a.npy",
            lambda path: path.write_bytes(b"\x93NUMPY"),
            {"tokens": "uint8", "sequence": 2},
            "not bare token ids",
        ),
        ("a.csv", lambda path: path.write_text("a,b"), {}, "format of .* is unknown"),
        ("*.tar", lambda path: None, {}, "matches no shard"),
        ("nowhere://a.tar", lambda path: None, {}, "Protocol not known"),
    ],
)
def test_what_cannot_be_read_is_refused(tmp_path, name, write, options, words):
    write(tmp_path / name)
    with pytest.raises(InputError, match=words):
        lockstep.Shards(name, index="index", **options)
