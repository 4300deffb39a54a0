"""Intervals and paired tests over several samples of each item."""

import numpy as np
import pytest

from devicemark.stats.significance import sign_flip_tests
from devicemark.store import recompute


def tally(right):
    return (right, right, right, right, 1)


def fails(a, b, samples):
    return sign_flip_tests({"t": (a, b)}, {"t": 1}, samples=samples)[1].check(0).failed


@pytest.mark.parametrize("spread", [0.1, 1, 100], ids=["items differ much", "some", "not at all"])
def test_wilsons_interval_covers_the_true_score(spread):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        right = rng.random((30, 5)) < rng.beta(3 * spread, 2 * spread, (30, 1))
        n = recompute.effective_n([list(map(tally, item)) for item in right.astype(int).tolist()])
        low, high = recompute.wilson(right.mean(), n)
        covered += low <= 0.6 <= high
    assert 0.93 <= covered / 400 <= 0.99


def test_samples_that_agree_narrow_no_interval():
    rows = [{"test": "t", "key": key, "answered": True, "correct": key % 3 == 0} for key in range(30)]
    once, five = (
        recompute.compute(some, "v", 8) for some in (rows, [row | {"sample": n} for row in rows for n in range(5)])
    )
    assert (five["composite"], five["tests"]["t"]["ci"]) == (once["composite"], once["tests"]["t"]["ci"])


@pytest.mark.parametrize("chance", [0.02, 0.1, 0.5, 0.9])
def test_one_reply_against_a_mean_of_five_raises_few_false_alarms(chance):
    """Their difference is skewed, where a sign flip assumes symmetry."""
    rng, alarms = np.random.default_rng(0), np.zeros(2)
    for _ in range(300):
        one, mean = (list(map(tally, rng.binomial(samples, chance, 60) / samples)) for samples in (1, 5))
        alarms += [fails(one, mean, (1, 5)), fails(mean, one, (5, 1))]
    assert alarms.max() / 300 <= 0.035


def test_a_loss_from_one_reply_to_a_mean_of_five_is_caught():
    rng, caught = np.random.default_rng(0), 0
    for _ in range(50):
        one, mean = (list(map(tally, rng.binomial(n, chance, 100) / n)) for n, chance in ((1, 0.7), (5, 0.5)))
        caught += fails(one, mean, (1, 5))
    assert caught >= 40
