"""The paired difference between two lists of results, with its interval. No run folder is needed."""

import math
from collections import Counter
from statistics import NormalDist

import numpy as np

from devicemark.core.result import Tally
from devicemark.stats.pairing import Pairs, by_test, tallies
from devicemark.stats.significance import Shares, SignFlipTest, sign_flip_tests
from devicemark.store import recompute


class Scores:
    """Of A and B, on the same `n` items."""

    def __init__(self, n: int, a: float, b: float) -> None:
        self.n, self.a, self.b = n, round(a, 4), round(b, 4)
        self.difference = round(self.b - self.a, 4)
        self.retention = round(self.b / self.a, 4) if self.a > 0 else None


class Difference(Scores):
    """B less A, in one test or in the composite."""

    def __init__(self, pairs: Pairs, a: float, b: float, draws: Shares, test: SignFlipTest, widen: float) -> None:
        super().__init__(len(pairs), a, b)
        self.unrounded = b - a
        low, high = recompute.interval(draws.tolist())
        self.ci = [min(low, self.difference), max(high, self.difference)]
        if widen != 1:
            self.ci = [round(max(-1, min(self.difference + widen * (end - self.difference), 1)), 4) for end in self.ci]
        self.right_in_a = sum(one.correct for one, _ in pairs)
        # The keys that only A, and only B, got right or, over several samples, got right more often.
        self.only_a = [one.key for one, other in pairs if one.tally[0] > other.tally[0]]
        self.only_b = [one.key for one, other in pairs if other.tally[0] > one.tally[0]]
        # That test would count a fifth of an item as a whole one.
        has_means = any(len(result.samples) > 1 for result in pairs[0])
        self.mcnemar_p = None if has_means else mcnemar_p(len(self.only_a), len(self.only_b))
        self.items_changed = sum(one.tally != other.tally for one, other in pairs)
        self.test, self.is_clear = test, test.is_clear()


def differences(
    pairs: Pairs, battery: str, among: int = 1, level: float | None = None
) -> tuple[dict[str, Difference], Difference | None]:
    """In each test, and in the composite where the battery has one of these tests.

    `level` is that of a sequential test which stopped a run. It makes the tests stricter, and the intervals wider.
    """
    widen = -NormalDist().inv_cdf(level) / recompute.Z if level else 1
    parts, rng = by_test(pairs), np.random.default_rng(0)
    weights, constant = composite_weights(battery, list(parts))
    counts = {name: tallies(part) for name, part in parts.items()}
    draws = {name: _bootstrap(*sides, rng) for name, sides in counts.items()}
    flips, overall = sign_flip_tests(
        counts, weights, among, level, (len(pairs[0][0].samples), len(pairs[0][1].samples))
    )
    tests = {name: Difference(part, *accuracies(part), draws[name], flips[name], widen) for name, part in parts.items()}
    if overall is None:
        return tests, None
    return tests, Difference(
        [pair for name in weights for pair in parts[name]],
        constant + sum(weight * tests[name].a for name, weight in weights.items()),
        constant + sum(weight * tests[name].b for name, weight in weights.items()),
        np.sum([weight * draws[name] for name, weight in weights.items()], axis=0),
        overall,
        widen,
    )


def composite_weights(battery: str, tests: list[str]) -> tuple[dict[str, float], float]:
    """Each test's weight, and a constant to add. There are no weights where these tests make no composite."""
    terms = recompute.composite_terms(battery, tests)
    return (terms[1], terms[2]) if terms else ({}, 0)


def accuracies(pairs: Pairs) -> tuple[float, float]:
    a, b = tallies(pairs)
    return round(recompute.accuracy(a), 4), round(recompute.accuracy(b), 4)


def _bootstrap(a: list[Tally], b: list[Tally], rng: np.random.Generator) -> Shares:
    """B's score less A's in each bootstrap round. An item is drawn with both its verdicts."""
    kinds = Counter(one + other for one, other in zip(a, b, strict=True))
    changes = {tuple(np.subtract(kind[5:], kind[:5])) for kind in kinds}
    if len(a) < recompute.FEWEST_TO_RESAMPLE or len(changes) == 1:
        # Resampling sees only the spread that the items show, so one loss and one gain are added (Bonett and Price).
        right, wrong = (1, 1, 1, 1, 1), (0, 0, 0, 0, 1)
        kinds.update([right + wrong, wrong + right])
    n = kinds.total()
    drawn = rng.multinomial(n, np.array(list(kinds.values())) / n, recompute.ROUNDS)
    sums = (drawn @ np.array(list(kinds))).reshape(recompute.ROUNDS, 2, 5)
    scores = ((sums[..., 0] + sums[..., 2]) / n + (sums[..., 1] + sums[..., 3]) / sums[..., 4]) / 4
    return np.asarray(scores[:, 1] - scores[:, 0], np.float64)


def mcnemar_p(only_a: int, only_b: int) -> float:
    """Exact and two-sided: the chance of so lopsided a split, were each flip a fair coin's."""
    flips, tail, ways = only_a + only_b, 0, 1
    for heads in range(min(only_a, only_b) + 1):
        tail, ways = tail + ways, ways * (flips - heads) // (heads + 1)
    return max(min(1.0, 2 * tail / (1 << flips)), math.ulp(0))
