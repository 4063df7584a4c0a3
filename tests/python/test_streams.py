"""Iterable data sets in `fit`, on one worker."""

import os
import random
import time

import jobs
import pytest
import torch
from shard_files import COUNT, SETTINGS, Generated, Model, hugging_face, loss, noisy, recording, write_shards
from torch import nn
from torch.utils.data import IterableDataset, get_worker_info

import lockstep

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def trained_ids(data, count=COUNT, **settings):
    lockstep.fit(Model(count), data, recording((seen := []).extend), **SETTINGS | settings)
    return seen


def webdataset(folder):
    import webdataset

    paths = sorted(map(str, write_shards(folder, "tar").iterdir()))
    return webdataset.WebDataset(paths, shardshuffle=9, seed=1, empty_check=False).shuffle(20, seed=2).map(noisy)


@pytest.mark.parametrize(
    "make", [lambda _: Generated(), lambda folder: write_shards(folder, "parquet") and hugging_face(folder), webdataset]
)
def test_each_sample_comes_once_an_epoch_and_is_evaluated_once(tmp_path, monkeypatch, make):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    data, evaluated = make(tmp_path), []

    def metrics(model, batch):
        return {"count": lockstep.Gather(lambda ids: evaluated.append(sorted(ids.tolist())) or 0, model(batch)[0])}

    ids = trained_ids(data, eval_data=data, metrics=metrics, out="out", watch="max:count")
    assert sorted(ids[:COUNT]) == sorted(ids[COUNT:]) == list(range(COUNT))
    assert evaluated[-2:] == [list(range(COUNT))] * 2
    run = jobs.Run(tmp_path / "out")
    assert [sum(step["samples"] for step in run.steps if step["epoch"] == epoch) for epoch in (1, 2)] == [COUNT] * 2


def test_a_stream_trains_as_a_plain_loop_does():
    samples = [(id, id / 50) for id in range(50)]
    plain = Model()
    optimizer = torch.optim.SGD(plain.parameters(), 0.1)
    for batch in [*torch.utils.data.DataLoader(samples, 16)] * 2:
        optimizer.zero_grad()
        loss(plain, batch).backward()
        optimizer.step()
    model = Model()
    own = torch.optim.SGD(model.parameters(), 0.1)
    lockstep.fit(model, (each for each in samples), loss, optimizer=own, batch=16, epochs=2, partitions=1)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


class Counting(IterableDataset):
    """Leaves a file for each sample that it makes. With a `buffer`, its state is incomplete."""

    def __init__(self, buffer=0, length=2000):
        self.at, self.buffer, self.length = 0, buffer, length

    def __iter__(self):
        info, held = get_worker_info(), []
        while (id := self.at * info.num_workers + info.id) < self.length:
            self.at += 1
            with open("made", "a") as made:
                print(id, file=made)
            held.append((id, random.random()))
            if len(held) > self.buffer:
                yield held.pop(random.randrange(len(held)))
        yield from held

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


@pytest.mark.parametrize("buffer", [0, 5])
def test_a_complete_state_is_put_back_and_another_is_replayed(tmp_path, capfd, buffer):
    settings = dict(count=2000, epochs=1, partitions=2, batch=64, micro_batch=32)
    expected = trained_ids(Counting(buffer), out="whole", **settings)
    with pytest.raises(lockstep.Stopped):
        trained_ids(Counting(buffer), out="parted", stop_at=20, **settings)
    os.remove("made")
    assert trained_ids(Counting(buffer), out="parted", **settings) == expected[20 * 64 :]
    assert jobs.Run(tmp_path / "parted").hash == jobs.Run(tmp_path / "whole").hash
    assert ("of the stream is replayed" in capfd.readouterr().err) == bool(buffer)
    assert ("900" in (tmp_path / "made").read_text().split()) == bool(buffer)


def test_a_replay_may_outlast_the_stall_timeout_and_the_micro_batch_may_change():
    class Slow(Generated):
        def __iter__(self):
            return (
                time.sleep(0.02 * os.path.exists("slow") * (at < 220)) or each
                for at, each in enumerate(super().__iter__())
            )

    settings = dict(exact=False, epochs=1, partitions=1, out="out")
    with pytest.raises(lockstep.Stopped):
        lockstep.fit(Model(), Slow(), recording((first := []).extend), **SETTINGS | settings, stop_at=8)
    open("slow", "w").close()
    rest = trained_ids(Slow(), **settings, micro_batch=7, timeout=1.5, stall_timeout=1.5)
    assert sorted(first + rest) == list(range(COUNT))


def test_a_stream_that_shuffles_before_it_shards_has_each_sample_once_also_in_a_chain():
    class Shuffled(IterableDataset):
        def __iter__(self):
            ids, info = random.sample(range(COUNT, 400), 400 - COUNT), get_worker_info()
            return ((id, 0.0) for id in ids[info.id :: info.num_workers])

    assert sorted(trained_ids(Shuffled() + Generated(), 400, epochs=1)) == list(range(400))


def test_a_reader_that_dies_is_replaced(tmp_path, capfd):
    class Dying(Counting):
        def __iter__(self):
            for id, noise in super().__iter__():
                if id == 301 and not os.path.exists("died"):
                    open("died", "w").close()
                    os._exit(1)
                yield id, noise

    first = trained_ids(Dying(3, COUNT), out="first")
    assert "died, and is replaced" in capfd.readouterr().err
    assert first == trained_ids(Dying(3, COUNT), out="second")


def test_batch_norm_never_gets_one_sample_and_drop_last_gives_only_full_batches():
    def sizes(**settings):
        def normalised(model, batch):
            seen.append(len(batch[0]))
            return model(batch[1].float()[:, None]).square().mean()

        seen = []
        model = nn.Sequential(nn.Linear(1, 2), nn.BatchNorm1d(2))
        lockstep.fit(
            model, Counting(length=50), normalised, **SETTINGS | dict(batch=8, epochs=1, fresh=True) | settings
        )
        return seen

    assert sizes() == [4] * 10 + [5, 5]
    assert sizes(drop_last=True) == [4] * 12


def test_an_endless_stream_trains_for_its_steps_with_a_batch_wide_loss():
    contrastive = lockstep.BatchLoss(
        lambda model, batch: (model(batch)[1],), lambda _, mine, all, first: (mine[0] * all[0].mean()).mean()
    )
    assert lockstep.fit(Model(), Counting(length=10**12), contrastive, steps=5, batch=16).steps == 5


class Unsharded(IterableDataset):
    def __iter__(self):
        return iter(random.sample([(id, 0.0) for id in range(100)], 100))


class UnshardedAndUnseeded(IterableDataset):
    def __iter__(self):
        return ((id, random.SystemRandom().random()) for id in range(100))


class Failing(Counting):
    def __iter__(self):
        return (each if each[0] != 300 else 1 / 0 for each in super().__iter__())


@pytest.mark.parametrize(
    ("data", "settings", "status", "words"),
    [
        (Unsharded(), {}, 2, "the same samples in each partition"),
        (UnshardedAndUnseeded(), {}, 2, "does not shard itself"),
        (Counting(length=0), {}, 2, "`data` is empty"),
        (Generated(), {"schedule": "cosine"}, 2, "a stream's length is unknown. Give --steps"),
        (Generated(), {"eval_share": 0.1}, 2, "cannot split a stream"),
        (Generated(), {"cost": lambda _: 1}, 2, "`data` is a stream"),
        (Generated(), {"partitions": 29}, 2, "has room for only 28"),
        (Generated(), {"drop_last": True}, 2, "a partition has too few for --drop-last"),
        (Failing(length=COUNT), {"max_bad_share": 0.5}, 1, "ZeroDivisionError"),
    ],
)
def test_what_cannot_be_right_is_refused(failure, data, settings, status, words):
    assert words in failure(lambda: trained_ids(data, **settings), status)


def test_unrepeatable_and_lopsided_streams_are_pointed_out(capfd):
    class Unseeded(Generated):
        def __iter__(self):
            return ((id, random.SystemRandom().random()) for id, _ in super().__iter__())

    trained_ids(Unseeded())
    said = capfd.readouterr().err
    assert "a resume will repeat some samples" in said
    assert "partitions ended early" in said
