"""Whether a loss is more than chance explains: the one decision behind `compare`'s words and the gate's exit code.

tools/simulate_gate.py measures how often it errs.
"""

import bisect
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from devicemark.core.result import Tally
from devicemark.stats.comparison import GateCheck
from devicemark.stats.paired import edge_of_chance, item_scores
from devicemark.stats.pairing import Pairs, tallies

Shares = NDArray[np.float64]

# The chance of a false alarm that the composite may take, and that the tests share between them.
FALSE_ALARMS = 0.025
# Changes are counted in whole steps, of which the largest change has this many.
_STEPS = 128
# In a test of more items than this, a loss that shows by its share of the items also shows among those that changed.
_FEW_ITEMS = 15


@dataclass(frozen=True)
class Scored:
    """What each item adds to one score: in A, in B, and at most."""

    a: Shares
    b: Shares
    most: Shares

    @classmethod
    def of(cls, a: list[Tally], b: list[Tally]) -> "Scored":
        perfect: list[Tally] = [(1, count, 1, count, count) for *_, count in a]
        return cls(item_scores(a), item_scores(b), item_scores(perfect))

    @property
    def reversed(self) -> "Scored":
        return Scored(self.b, self.a, self.most)


def scored_tests(by_test: dict[str, Pairs]) -> dict[str, Scored]:
    return {name: Scored.of(*tallies(pairs)) for name, pairs in by_test.items()}


def check_all(
    scored: dict[str, Scored], weights: dict[str, float], margin: float, chance: float
) -> tuple[GateCheck | None, dict[str, GateCheck]]:
    """Each test is checked too, so that a gain in one cannot hide the collapse of another."""
    tests = {name: _check(test, margin, chance / len(scored)) for name, test in scored.items()}
    return _check(_composite(scored, weights), margin, chance) if weights else None, tests


def clear_changes(scored: dict[str, Scored], weights: dict[str, float], chance: float) -> tuple[bool, dict[str, bool]]:
    """The same decision with no margin, in whichever direction each score moved."""

    def is_clear(one: Scored, chance: float) -> bool:
        return bool(_decide(one if one.a.sum() > one.b.sum() else one.reversed, 0, chance)[1])

    tests = {name: is_clear(test, chance / len(scored)) for name, test in scored.items()}
    return bool(weights) and is_clear(_composite(scored, weights), chance), tests


def _composite(scored: dict[str, Scored], weights: dict[str, float]) -> Scored:
    parts = ([weight * vars(scored[name])[side] for name, weight in weights.items()] for side in ("a", "b", "most"))
    return Scored(*map(np.concatenate, parts))


def _changed(scored: Scored) -> NDArray[np.bool_]:
    return ~np.isclose(scored.a, scored.b, rtol=0, atol=1e-12)


def _decide(scored: Scored, margin: float, chance: float) -> tuple[float | None, bool]:
    """The least loss that fails among the items that changed, where there is one, and whether this loss fails."""
    bar, failed = _bar((scored.b - scored.a)[_changed(scored)], margin, chance)
    of_all = _bar_of_all(scored, margin, chance)
    return bar, failed or (of_all is not None and scored.a.sum() - scored.b.sum() >= of_all - 1e-9)


def _bar_of_all(scored: Scored, margin: float, chance: float) -> float | None:
    """To a test of only the items that changed, 5 lost of 5 looks like 5 lost of 500.

    But between equally good runs an item is lost at most a quarter of the time, like two fair coins of half its size.
    """
    return _bar(np.repeat(scored.most / 2, 2), margin, chance)[0] if len(scored.a) <= _FEW_ITEMS else None


def _check(scored: Scored, margin: float, chance: float) -> GateCheck:
    bar, failed = _decide(scored, margin, chance)
    if bar is None:
        changed = _changed(scored)
        spare = np.sort(scored.a[~changed & (scored.a > 0)])
        bar = _least_to_lose((scored.b - scored.a)[changed], spare, margin, chance)
    least = min(filter(None, (bar, _bar_of_all(scored, margin, chance))), default=None)
    within_reach = least is not None and (failed or least <= scored.a.sum() + 1e-9)
    loss = round(float(scored.a.sum() - scored.b.sum()), 4)
    return GateCheck(loss, round(least, 4) if least and within_reach else None, bool(failed))


def _bar(changes: Shares, margin: float, chance: float) -> tuple[float | None, bool]:
    """The least loss that fails, if changes of these sizes can add up to it, and whether these do."""
    if not len(changes):
        return None, False
    step = np.abs(changes).max() / _STEPS
    sizes = np.maximum(1, np.rint(np.abs(changes) / step)).astype(np.int64)
    if (edge := edge_of_chance(sizes, chance)) is None:
        return None, False
    likely, rare = edge
    # Few items leave a gap between the two. Counted from its far side, a margin would allow more than was asked.
    bar = max(rare, round((likely + rare) / 2 + margin / step) + 1)
    if bar > sizes.sum():
        return None, False
    return float(bar * step), bool(-np.sign(changes) @ sizes >= bar)


def _least_to_lose(changes: Shares, spare: Shares, margin: float, chance: float) -> float | None:
    """Where too few items changed to show any loss: the loss of them all, and of just enough `spare` ones."""

    def with_more(more: int) -> Shares:
        return np.concatenate([-np.abs(changes), -np.abs(spare[:more])])

    counts = range(len(spare) + 1)
    more = bisect.bisect_left(counts, True, key=lambda more: _bar(with_more(more), margin, chance)[1])
    return -float(with_more(more).sum()) if more in counts else None
