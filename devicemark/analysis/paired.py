"""Statistics of two runs on the same items."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from devicemark.folder import recompute

Tally = tuple[int, ...]


def resampled_differences(a: list[Tally], b: list[Tally], rng: np.random.Generator) -> NDArray[np.float64]:
    """B's score less A's in each bootstrap round. An item is drawn with both its verdicts."""
    kinds = Counter(one + other for one, other in zip(a, b, strict=True))
    drawn = rng.multinomial(len(a), np.array(list(kinds.values())) / len(a), recompute.ROUNDS)
    sums = (drawn @ np.array(list(kinds))).reshape(recompute.ROUNDS, 2, 5)
    scores = ((sums[..., 0] + sums[..., 2]) / len(a) + (sums[..., 1] + sums[..., 3]) / sums[..., 4]) / 4
    return np.asarray(scores[:, 1] - scores[:, 0], np.float64)


def mcnemar_p(only_a: int, only_b: int) -> float:
    """Exact and two-sided: the chance of so lopsided a split, were each flip a fair coin's."""
    flips, tail, ways = only_a + only_b, 0, 1
    for heads in range(min(only_a, only_b) + 1):
        tail, ways = tail + ways, ways * (flips - heads) // (heads + 1)
    return max(min(1.0, 2 * tail / (1 << flips)), math.ulp(0))
