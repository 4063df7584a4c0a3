"""Shards of each format, streams, and a script that trains on them: shard_files.py FOLDER NAME,... FLAG..."""

import gzip
import io
import json
import os
import random
import signal
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import IterableDataset, get_worker_info

import lockstep

SIZES = [37, 0, 120, 5, 61, 1, 90, 0, 43]
COUNT = sum(SIZES)
FORMATS = ["parquet", "tar", "jsonl", "tokens"]
PADDING = "x" * 900  # So that a file has several blocks.
SETTINGS = dict(exact=True, batch=28, micro_batch=4, epochs=2, lr=0.01, schedule="constant", threads=1, device="cpu")


def write_tar(path, members):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, contents in members:
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))


def write_shard(stem, kind, ids, variant=0):
    if kind == "parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        table = pa.table({"id": pa.array(ids, pa.int64()), "padding": pa.array([PADDING] * len(ids), pa.string())})
        pq.write_table(table, f"{stem}.parquet", row_group_size=16, write_page_checksum=True)
    elif kind == "tar":
        members = [
            (f"a.b/{id:05}.{end}", text.encode()) for id in ids for end, text in (("id", str(id)), ("txt", PADDING))
        ]
        write_tar(Path(f"{stem}.tar.gz" if variant % 3 == 1 else f"{stem}.tar"), members)
    elif kind == "jsonl":
        from fsspec.compression import compr

        text = "".join(json.dumps({"id": id, "padding": PADDING}) + "\n" for id in ids).encode()
        ending, packer = [(".gz", gzip.open), (".zst", compr["zstd"]), ("", lambda plain, mode: plain)][variant % 3]
        with open(f"{stem}.jsonl{ending}", "wb") as file, packer(file, mode="wb") as packed:
            packed.write(text)
    else:
        np.repeat(np.array(ids, np.uint16), 500).tofile(f"{stem}.bin")


def write_shards(folder, kind, sizes=SIZES):
    (folder / kind).mkdir(parents=True)
    for number, size in enumerate(sizes):
        first = sum(sizes[:number])
        write_shard(folder / kind / f"part-{number:03}", kind, list(range(first, first + size)), number)
    return folder / kind


def id_of(record):
    return int(record["tokens"][0] if "tokens" in record else record["id"])


def noisy(record):
    return id_of(record), random.random()


def shards(folder, kind, transform=noisy, **options):
    options = dict(index=folder / "index", cache=folder / "cache") | options
    options |= dict(tokens="uint16", sequence=500) if kind == "tokens" else {}
    return lockstep.Shards(options.pop("pattern", folder / kind), transform, **options)


class Generated(IterableDataset):
    """Its partitions are of unequal lengths, and it shuffles with the global generator."""

    def __iter__(self):
        info = get_worker_info()
        for number in range(info.id, len(SIZES), info.num_workers):
            ids = list(range(sum(SIZES[:number]), sum(SIZES[: number + 1])))
            random.shuffle(ids)
            yield from ((id, float(torch.rand(()))) for id in ids)


class Meeting(Generated):
    """With MEETING set, a reader waits in mid-epoch until a second one has got there."""

    def __iter__(self):
        for at, sample in enumerate(super().__iter__()):
            if at == 200 and (place := os.environ.get("MEETING")):
                Path(place, str(os.getpid())).touch()
                end = time.monotonic() + 60
                while len(os.listdir(place)) < 2:
                    assert time.monotonic() < end, "no other reader came"
                    time.sleep(0.05)
            yield sample


def hugging_face(folder):
    import datasets

    datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0
    files = [str(path) for path, size in zip(sorted((folder / "parquet").iterdir()), SIZES, strict=True) if size]
    stream = datasets.load_dataset("parquet", data_files=files, streaming=True, cache_dir=folder / "hub")["train"]
    return stream.shuffle(seed=3, buffer_size=20).map(
        lambda record: {"sample": noisy(record)}, remove_columns=["id", "padding"]
    )


def source(folder, name):
    if name in ("generator", "meeting"):
        return Generated() if name == "generator" else Meeting()
    if name == "hugging-face":
        return hugging_face(folder)
    if "SHARDS_OPTIONS" in os.environ:
        return shards(folder, name, cache=folder / f"cache-{os.getpid()}", **json.loads(os.environ["SHARDS_OPTIONS"]))
    return shards(folder, name)


class Model(nn.Module):
    """It has a weight for each id, so its result depends on which samples shared each step."""

    def __init__(self, count=COUNT):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Linear(2, 1)
        self.seen = nn.Parameter(torch.zeros(count))

    def forward(self, batch):
        ids, noise = batch["sample"] if isinstance(batch, dict) else batch
        return ids, self.layer(torch.stack([ids.sin(), noise.float()], 1))[:, 0]


def loss(model, batch):
    ids, output = model(batch)
    return ((output - ids.cos()).square() + (model.seen[ids] - output).square()).mean()


def recording(record):
    """A loss that also hands each micro-batch's ids to `record`."""

    def recorded(model, batch):
        if model.training:
            record(model(batch)[0].tolist())
        return loss(model, batch)

    return recorded


class Dies(lockstep.Callback):
    def on_step(self, step):
        if (step.rank, str(step.step)) == (1, os.environ.get("DIE_AT")):
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name in sys.argv[2].split(","):
        data = source(folder, name)
        evaluated = None if "SHARDS_OPTIONS" in os.environ else source(folder, name)
        settings = dict(eval_data=evaluated, callbacks=Dies(), out=folder / f"run-{name}", argv=sys.argv[3:])
        try:
            lockstep.fit(Model(int(os.environ.get("IDS", COUNT))), data, loss, **settings, **SETTINGS)
        except lockstep.Stopped:
            continue
