"""The rule of `--until-decided`: when rows are compared, and when one stops. tools/simulate_race.py measures it.

It is a group sequential test. The chance of any false stop is shared among the ordered pairs of rows, and each pair's
share is spent over the looks as the information grows (Lan and DeMets). At a look, the test is
`compare`'s own.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Generic, TypeVar

import numpy as np

from devicemark.core.result import Tally
from devicemark.stats.significance import SignFlipTest, sign_flip_tests

Row = TypeVar("Row")
FALSE_STOPS = 0.05
_FIRST_LOOK, _GROWTH = 24, 1.2
# The chance spent is this power of the information. A higher one stops later, and finds more small gaps.
_SPENDING = 1.4
# An estimate of the items still needed aims at this chance of a decision.
_POWER = 0.8
_GRID_STEP = 0.002
_NORMAL = NormalDist()


@dataclass(frozen=True)
class Look:
    items: int
    # The one-sided level at which a pair is tested.
    level: float


def look_sizes(total: int, tests: int) -> list[int]:
    """Each is a whole number of turns of the tests. The last is the whole run."""
    sizes, size = [], float(_FIRST_LOOK)
    while size * math.sqrt(_GROWTH) < total:
        sizes.append(min(math.ceil(size / tests) * tests, total))
        size *= _GROWTH
    return list(dict.fromkeys([*sizes, total]))


def plan_looks(tests: Sequence[str], weights: Mapping[str, float], rows: int) -> list[Look]:
    """`tests` has each item's test, in the run's order."""

    def information(size: int) -> float:
        counts = Counter(tests[:size])
        return 1 / sum(weight**2 / counts[test] for test, weight in weights.items())

    sizes = look_sizes(len(tests), len(set(tests)))
    # Items of tests that are not in the composite add nothing to look at.
    by_fraction = {information(size) / information(len(tests)): size for size in sizes}
    levels = _nominal_levels(list(by_fraction), FALSE_STOPS / (rows * (rows - 1)))
    return list(map(Look, by_fraction.values(), levels))


def _nominal_levels(fractions: list[float], chance: float) -> list[float]:
    """With no true gap the score is a Brownian motion. Its density is followed on a grid, and cut at each bound."""
    grid = np.arange(-6, 6, _GRID_STEP)
    density, levels, before = np.zeros(len(grid)), [], 0.0
    density[len(grid) // 2] = 1
    for fraction in fractions:
        spread = math.sqrt(fraction - before) / _GRID_STEP
        reach = min(math.ceil(6 * spread), len(grid) // 2 - 1)
        kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / spread) ** 2)
        density = np.convolve(density, kernel / kernel.sum(), "same")
        spent = chance * (fraction**_SPENDING - before**_SPENDING)
        bound = len(grid) - max(1, int(np.searchsorted(density[::-1].cumsum(), spent)))
        density[bound:], before = 0, fraction
        levels.append(_NORMAL.cdf(-grid[bound] / math.sqrt(fraction)))
    return levels


class Standings(Generic[Row]):
    """The rows at one look. Each has its tallies by test, of the same items in the same order."""

    def __init__(
        self, look: Look, rows: Mapping[Row, Mapping[str, list[Tally]]], weights: dict[str, float], margin: float | None
    ) -> None:
        """`margin` is a share."""
        self.look, self._margin, self._z = look, margin, -_NORMAL.inv_cdf(look.level)
        first, shares = next(iter(rows.values())), {}
        for row, tallies in rows.items():
            composite = sign_flip_tests({test: (first[test], tallies[test]) for test in weights}, weights)[1]
            assert composite
            shares[row], most = composite.b, composite.most
        self.leader = max(rows, key=lambda row: round(shares[row].sum(), 12))
        self._tests = {
            row: SignFlipTest(shares[self.leader], shares[row], most, look.level) for row in rows if row != self.leader
        }
        self.gaps = {row: float(test.a.sum() - test.b.sum()) for row, test in self._tests.items()}
        self.worse = [row for row, test in self._tests.items() if test.is_clear()]
        self.rivals = [row for row in self._tests if row not in self.worse]

    @property
    def is_within_margin(self) -> bool:
        margin = self._margin
        return margin is not None and all(self.gaps[row] + self._z * self._error(row) < margin for row in self.rivals)

    def items_needed(self) -> int | None:
        """In all, to settle every rival if the gaps are as they seem. None if no number of items would."""
        room = {row: max(self.gaps[row], (self._margin or 0) - self.gaps[row]) for row in self.rivals}
        if min(room.values()) < 1e-9:
            return None
        z = self._z + _NORMAL.inv_cdf(_POWER)
        growth = max((z * self._error(row, 0) / room[row]) ** 2 for row in room)
        return math.ceil(self.look.items * max(growth, _GROWTH))

    def _error(self, row: Row, unseen: float = 1) -> float:
        """The gap's standard error. Few changed items may be luck, so `unseen` adds those that could be missed."""
        test = self._tests[row]
        return math.sqrt(float(((test.a - test.b) ** 2).sum() + unseen * (self._z * test.most.max()) ** 2))
