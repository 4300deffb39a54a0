"""Whether B is really worse than A, for a CI job to fail on. tools/simulate_gate.py measures how often it errs."""

import bisect
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from devicemark.analysis.comparison import Comparison, Gate, GateCheck, Line
from devicemark.analysis.paired import edge_of_chance, item_scores
from devicemark.analysis.pairing import by_test, pair, sides
from devicemark.folder import recompute
from devicemark.folder.reader import Run
from devicemark.support.errors import counted, some
from devicemark.tasks import title

Shares = NDArray[np.float64]

# The chance of a false alarm that the composite may take, and that the tests share between them.
FALSE_ALARMS = 0.025
# Changes are counted in whole steps, of which the largest change has this many.
_STEPS = 128


@dataclass(frozen=True)
class Scored:
    """What each item adds to one score, in A and in B."""

    a: Shares
    b: Shares


def gate(a: Run, b: Run, result: Comparison, margin: float, among: int = 1) -> Gate:
    """`margin` is a share. `among` runs are set against A at once, and share the chance of a false alarm."""
    pairs = pair(a, b)
    scored = {
        name: Scored(*(item_scores([row.tally for row in rows]) for rows in sides(test)))
        for name, test in by_test(pairs).items()
    }
    terms = recompute.composite_terms(a.scores.version, list(scored))
    composite, tests = check_all(scored, terms[1] if terms else {}, margin, FALSE_ALARMS / among)
    named = [("the composite", composite)] if composite else []
    if len(tests) > 1 or not composite:
        named += [(title(name), test) for name, test in tests.items()]
    failed, warnings = any(check.failed for _, check in named), _warnings(a, b, result.n)
    if not failed and (suspects := _worse_at_first_sight(result, margin)):
        warnings.append(f"Taken alone, {some(suspects)} looks worse. The gate's test is stricter: use more items.")
    if all(check.smallest_loss_shown is None for _, check in named):
        warnings.append("No loss could have failed this gate: A has too few items right for that. Use more items.")
    return Gate(
        failed=failed,
        margin=margin,
        composite=composite,
        tests=tests,
        verdict=_verdict(named, margin),
        reach=_reach(named, len(pairs), sum(one.tally != other.tally for one, other in pairs)),
        warnings=warnings,
    )


def check_all(
    scored: dict[str, Scored], weights: dict[str, float], margin: float, chance: float
) -> tuple[GateCheck | None, dict[str, GateCheck]]:
    """Each test is checked too, so that a gain in one cannot hide the collapse of another."""
    tests = {name: _check(test, margin, chance / len(scored)) for name, test in scored.items()}
    if not weights:
        return None, tests
    whole = Scored(
        np.concatenate([weight * scored[name].a for name, weight in weights.items()]),
        np.concatenate([weight * scored[name].b for name, weight in weights.items()]),
    )
    return _check(whole, margin, chance), tests


def _check(scored: Scored, margin: float, chance: float) -> GateCheck:
    changed = ~np.isclose(scored.a, scored.b, rtol=0, atol=1e-12)
    changes = (scored.b - scored.a)[changed]
    bar, failed = _bar(changes, margin, chance)
    if bar is None:
        bar = _least_to_lose(changes, np.sort(scored.a[~changed & (scored.a > 0)]), margin, chance)
    loss = round(float(scored.a.sum() - scored.b.sum()), 4)
    within_reach = bar is not None and (failed or bar <= scored.a.sum() + 1e-9)
    return GateCheck(loss, round(bar, 4) if bar and within_reach else None, failed)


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


def _verdict(named: list[tuple[str, GateCheck]], margin: float) -> str:
    allowed = f"chance and the margin of {100 * margin:g} explain" if margin else "chance explains"
    if lost := [f"{100 * check.loss:.1f} points in {name}" for name, check in named if check.failed]:
        return f"FAIL: B lost {some(lost)}, which is more than {allowed}."
    return f"PASS: B lost no more than {allowed}."


def _reach(named: list[tuple[str, GateCheck]], items: int, changed: int) -> str:
    each = [
        f"{'none' if check.smallest_loss_shown is None else format(100 * check.smallest_loss_shown, '.1f')} in {name}"
        for name, check in named
    ]
    return (
        f"The smallest loss that {counted(items, 'item')} could have shown, with {changed} of them changed, "
        f"in points: {some(each)}."
    )


def _worse_at_first_sight(result: Comparison, margin: float) -> list[str]:
    lines: list[tuple[str, Line | None]] = [("the composite", result.composite)]
    lines += [(title(name), test) for name, test in result.tests.items()]
    return [name for name, line in lines if line and line.is_clear and line.ci[1] < -margin]


def _warnings(a: Run, b: Run, shared: int) -> list[str]:
    said = []
    if shared < len(a.rows):
        said.append(f"The gate saw only {shared} of A's {len(a.rows)} items, since B lacks the others.")
    if unseen := [title(name) for name in a.scores.tests if name not in b.scores.tests]:
        said.append(f"The gate saw nothing of {some(unseen)}.")
    if shared < len(b.rows):
        said.append(f"The gate saw only {shared} of B's {len(b.rows)} items, since A lacks the others.")
    if missing := sum(row.missing for row in a.rows):
        said.append(f"A lacks {counted(missing, 'reply', 'replies')}, where no loss can show.")
    if not a.is_likelihood and a.setup.scoring_version != b.setup.scoring_version:
        said.append("The runs were scored by different rules, which can make or hide a loss. Score both again.")
    return said
