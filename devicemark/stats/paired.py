"""Statistics of two runs on the same items."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from devicemark.core.result import Tally
from devicemark.store import recompute

# What a Fourier transform leaves in place of a zero is far below this.
_ROUNDING = 1e-12


def resampled_differences(a: list[Tally], b: list[Tally], rng: np.random.Generator) -> NDArray[np.float64]:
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


def item_scores(tallies: list[Tally]) -> NDArray[np.float64]:
    """What each item adds to its test's score."""
    counts = np.array(tallies, np.float64)
    as_prompts, as_instructions = counts[:, 0] + counts[:, 2], counts[:, 1] + counts[:, 3]
    return np.asarray((as_prompts / len(tallies) + as_instructions / counts[:, 4].sum()) / 4, np.float64)


def edge_of_chance(sizes: NDArray[np.int64], chance: float) -> tuple[int, int] | None:
    """Were each change of these sizes a gain or a loss by a fair coin: the greatest loss that is likelier than `chance`
    to be reached, and the least that is not.

    None where even losing them all is likelier than that. With equal sizes, this is McNemar's exact test.
    """
    unit = int(np.gcd.reduce(sizes))
    sizes = sizes // unit
    total = int(sizes.sum())
    length = 2 ** total.bit_length()
    # The gains' distribution is a convolution of one coin for each change, and so a product of their spectra.
    frequencies = np.arange(length // 2 + 1)
    cosines = np.cos(np.pi * np.arange(2 * length) / length)
    spectrum = np.exp(-1j * np.pi * frequencies * total / length)
    for size, count in Counter(sizes.tolist()).items():
        spectrum *= cosines[frequencies * size % (2 * length)] ** count
    chances = np.fft.irfft(spectrum, length)
    gains = np.flatnonzero(chances > _ROUNDING)
    rare = int(np.searchsorted(chances[gains].cumsum(), chance, side="right"))
    if not rare:
        return None
    return unit * (total - 2 * int(gains[rare])), unit * (total - 2 * int(gains[rare - 1]))
