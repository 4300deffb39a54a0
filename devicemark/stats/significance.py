"""Whether a loss is more than chance explains: the one decision behind `compare`'s words and the gate's exit code.

tools/simulate_gate.py measures how often it errs.
"""

import bisect
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from devicemark.core.result import Tally
from devicemark.stats.pairing import Tallies

Shares = NDArray[np.float64]

# The chance of a false alarm that the composite may take, and that the tests share between them.
_FALSE_ALARMS = 0.025
# Changes are counted in whole steps, of which the largest change has this many.
_STEPS = 128
# In a test of more items than this, a loss that shows by its share of the items also shows among those that changed.
_FEW_ITEMS = 15
# What a Fourier transform leaves in place of a zero is far below this.
_ROUNDING = 1e-12


@dataclass
class LossCheck:
    loss: float
    # The least loss that would have failed, margin included. None where no loss could have.
    smallest_loss_shown: float | None
    failed: bool


@dataclass(frozen=True)
class SignFlipTest:
    """An exact paired test of one score, from what each item adds to it: in A, in B, and at most."""

    a: Shares
    b: Shares
    most: Shares
    # Of a false alarm.
    chance: float
    # Of each item, in A and in B.
    samples: tuple[int, int] = (1, 1)

    def is_clear(self) -> bool:
        """With no margin, in whichever direction the score moved."""
        falling = self if self.a.sum() > self.b.sum() else replace(self, a=self.b, b=self.a, samples=self.samples[::-1])
        return falling._decide(0)[2]

    def check(self, margin: float) -> LossCheck:
        bar, bar_of_all, failed = self._decide(margin)
        least = min(filter(None, (bar or self._least_to_lose(margin), bar_of_all)), default=None)
        within_reach = least is not None and (failed or least <= self.a.sum() + 1e-9)
        loss = round(float(self.a.sum() - self.b.sum()), 4)
        return LossCheck(loss, round(least, 4) if least and within_reach else None, failed)

    def _changed(self) -> NDArray[np.bool_]:
        return ~np.isclose(self.a, self.b, rtol=0, atol=1e-12)

    def _least_spread(self) -> Shares:
        """One reply against a mean of five often differs a little one way, and seldom a lot the other.

        A sign flip would miss the rare side, so a change counts as no less than its standard deviation were the item's
        samples dealt out again.
        """
        m, n = self.samples
        pooled = (m * self.a + n * self.b) / (m + n)
        variance = np.maximum(pooled * (self.most - pooled), 0) * (m + n) / (m + n - 1) * (1 / m + 1 / n)
        return np.asarray(np.sqrt(variance) * (m != n), np.float64)

    def _decide(self, margin: float) -> tuple[float | None, float | None, bool]:
        """The least loss that fails among the items that changed, that among all items, and whether this one fails."""
        changed = self._changed()
        bar, failed = _bar((self.b - self.a)[changed], margin, self.chance, self._least_spread()[changed])
        # To a test of only the items that changed, 5 lost of 5 looks like 5 lost of 500. But between equally good
        # runs an item is lost at most a quarter of the time, like two fair coins of half its size.
        of_all = _bar(np.repeat(self.most / 2, 2), margin, self.chance)[0] if len(self.a) <= _FEW_ITEMS else None
        return bar, of_all, failed or bool(of_all is not None and self.a.sum() - self.b.sum() >= of_all - 1e-9)

    def _least_to_lose(self, margin: float) -> float | None:
        """Where too few items changed to show any loss: the loss of them all, and of just enough of the others."""
        changed = self._changed()
        losses = -np.concatenate([np.abs(self.b - self.a)[changed], np.sort(self.a[~changed & (self.a > 0)])])
        counts = range(changed.sum(), len(losses) + 1)
        more = bisect.bisect_left(counts, True, key=lambda count: _bar(losses[:count], margin, self.chance)[1])
        return -float(losses[: counts[more]].sum()) if more < len(counts) else None


def sign_flip_tests(
    by_test: dict[str, Tallies],
    weights: dict[str, float],
    among: int = 1,
    level: float | None = None,
    samples: tuple[int, int] = (1, 1),
) -> tuple[dict[str, SignFlipTest], SignFlipTest | None]:
    """One for each test, so that a gain in one cannot hide the collapse of another, and one for the composite.

    `among` runs are compared with A at once, and share the chance of a false alarm. `level` is a lower one.
    """
    chance, tests = min(_FALSE_ALARMS / among, level or 1), {}
    for name, (a, b) in by_test.items():
        perfect: list[Tally] = [(1, count, 1, count, count) for *_, count in a]
        tests[name] = SignFlipTest(
            _item_scores(a), _item_scores(b), _item_scores(perfect), chance / len(by_test), samples
        )
    if not weights:
        return tests, None
    a_all, b_all, most = np.hstack([w * np.array([tests[t].a, tests[t].b, tests[t].most]) for t, w in weights.items()])
    return tests, SignFlipTest(a_all, b_all, most, chance, samples)


def _item_scores(tallies: list[Tally]) -> Shares:
    """What each item adds to its test's score."""
    counts = np.array(tallies, np.float64)
    as_prompts, as_instructions = counts[:, 0] + counts[:, 2], counts[:, 1] + counts[:, 3]
    return np.asarray((as_prompts / len(tallies) + as_instructions / counts[:, 4].sum()) / 4, np.float64)


def _bar(changes: Shares, margin: float, chance: float, least: Shares | float = 0) -> tuple[float | None, bool]:
    """The least loss that fails, if changes of these sizes can add up to it, and whether these do."""
    if not len(changes):
        return None, False
    spreads = np.maximum(np.abs(changes), least)
    step = spreads.max() / _STEPS
    sizes, flipped = (np.maximum(1, np.rint(one / step)).astype(np.int64) for one in (np.abs(changes), spreads))
    if (edge := edge_of_chance(flipped, chance)) is None:
        return None, False
    likely, rare = edge
    # Few items leave a gap between the two. Counted from its far side, a margin would allow more than was asked.
    bar = max(rare, round((likely + rare) / 2 + margin / step) + 1)
    if bar > sizes.sum():
        return None, False
    return float(bar * step), bool(-np.sign(changes) @ sizes >= bar)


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
