"""Which samples `fit` draws, and how it reads them."""

import collections
import random

import pytest
import torch
from fit_models import digest
from torch import nn
from torch.utils.data import Subset

import lockstep

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("in_scratch_folder")]


def fit(data, **keywords):
    """Returns the batches that the loss saw, and the model's digest."""
    batches = []

    def loss(model, batch):
        batches.append(batch.tolist())
        return model(batch.float().view(-1, 1)).square().mean()

    torch.manual_seed(0)
    model = nn.Linear(1, 1)
    lockstep.fit(model, data, loss, **{"batch": 10, "fresh": "out" not in keywords} | keywords)
    return batches, digest(model)


def counts(batches, kind=lambda sample: sample):
    return collections.Counter(kind(sample) for batch in batches for sample in batch)


def test_no_shuffle_and_dropping_the_last_batch():
    assert fit(range(5), batch=2, epochs=2, shuffle=False)[0] == [[0, 1], [2, 3], [4]] * 2
    assert fit(range(5), batch=2, shuffle=False, drop_last=True)[0] == [[0, 1], [2, 3]]
    batches, _ = fit(range(5), batch=2, epochs=20, drop_last=True)
    assert ({len(batch) for batch in batches}, len(batches), len(counts(batches))) == ({2}, 40, 5)


def test_each_class_is_drawn_at_its_share_and_a_resume_draws_the_same(failure):
    classes = [0] * 900 + [1] * 90 + [2] * 10 + [3] * 7
    random.Random(0).shuffle(classes)
    weights = [{0: 1 / 900, 1: 1 / 90, 2: 2 / 10, 3: 0}[each] for each in classes]
    settings = dict(weights=weights, batch=100, epochs=3, exact=True)
    batches, whole = fit(range(len(classes)), **settings)
    drawn = counts(batches, classes.__getitem__)
    assert [drawn[each] / drawn.total() for each in range(4)] == pytest.approx([0.25, 0.25, 0.5, 0], abs=0.01)
    assert drawn[3] == 0

    with pytest.raises(lockstep.Stopped):
        fit(range(len(classes)), out="run", stop_at=13, **settings)
    assert "other data" in failure(
        lambda: fit(range(len(classes)), out="run", **settings | dict(weights=weights[::-1])), 2
    )
    assert fit(range(len(classes)), out="run", **settings)[1] == whole


def test_a_mixture_follows_its_weights_and_not_its_sizes():
    inner = lockstep.Mix([(range(1000, 1010), 1), (range(2000, 2190), 1)])
    mix = lockstep.Mix([(range(800), 1), (inner, 4), (range(3000, 3001), 0)])
    drawn = counts(fit(mix, batch=100)[0], lambda sample: sample // 1000)
    assert [drawn[each] for each in range(4)] == pytest.approx([200, 400, 400, 0], abs=2)


@pytest.mark.parametrize("seed", range(3))
def test_holding_samples_out_leaves_a_mixtures_shares(seed):
    batches, _ = fit(lockstep.Mix([(range(4), 1), (range(4, 260), 1)]), eval_share=0.25, seed=seed, batch=195)
    assert sum(index < 4 for index in batches[0]) == pytest.approx(195 / 2, abs=1)


def test_a_sample_that_is_drawn_twice_is_augmented_anew():
    class Noisy:
        def __len__(self):
            return 10

        def __getitem__(self, index):
            return index + random.random()

    (batch,), _ = fit(Noisy(), weights=[1] + [0] * 9)
    assert len(set(batch)) == 10 and max(batch) < 1


@pytest.mark.parametrize(
    ("data", "keywords", "cause"),
    [
        (range(4), dict(weights=[0] * 4), "`weights` sum to zero"),
        (range(4), dict(weights=[1, -1, 1, 1]), "is -1.0 for sample 1"),
        (range(4), dict(weights=[1, 1]), "one for each of 4 samples"),
        (lockstep.Mix([(range(4), 0)]), {}, "must not sum to zero"),
        (lockstep.Mix([(range(4), 1), ([], 1)]), {}, "part 2 of a Mix is empty"),
        (range(4), dict(drop_last=True), "would leave nothing of 4 training samples"),
    ],
)
def test_a_plan_that_draws_nothing_is_refused(failure, data, keywords, cause):
    assert cause in failure(lambda: fit(data, **keywords), 2)


class Together:
    def __init__(self, noise=lambda: 0):
        self.noise = noise

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return index + self.noise()

    def __getitems__(self, indices):
        return [100 + index + self.noise() for index in indices]


def test_getitems_is_used_unless_it_would_change_the_samples():
    class Doubled(Together):
        def __getitem__(self, index):
            return 2 * index

    assert fit(Together(), shuffle=False)[0] == [list(range(100, 106))]
    assert fit(Doubled(), shuffle=False)[0] == [list(range(0, 12, 2))]
    assert fit(Subset(Doubled(), range(3)), shuffle=False)[0] == [[0, 2, 4]]
    assert fit(Subset(Together(), range(3)), shuffle=False)[0] == [[100, 101, 102]]
    noisy = Subset(Together(lambda: torch.rand(()).item()), range(6))
    singly, together = (sum(fit(noisy, micro_batch=size, shuffle=False)[0], []) for size in (1, 6))
    assert singly == together and max(together) < 6
