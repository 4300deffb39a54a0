"""One model under several thinking budgets: what each scores and spends, and how long it should think."""

import statistics
from dataclasses import dataclass

from devicemark.records import BUDGET_FIELDS
from devicemark.report.markdown import Table
from devicemark.report.summary import percent, span, whole
from devicemark.stats.compare import paired_lines
from devicemark.stats.comparison import Line
from devicemark.store.reader import Run
from devicemark.support.data import json_hash
from devicemark.support.errors import counted
from devicemark.tasks import title

# A run that cannot rule out a loss of this size is too small to choose a budget by.
_TOLERABLE_LOSS = 0.05
_SWITCH = "thinking switched on"


@dataclass(frozen=True)
class Point:
    run: Run
    # `off`, a number, or `none`.
    name: str
    budget: int | None
    score: float
    ci: list[float]
    mean_tokens: float | None
    share_cut: float | None
    # Paired: this point's score less the best budget's.
    difference: float
    difference_ci: list[float]
    clearly_worse: bool


@dataclass(frozen=True)
class Sweep:
    # From the smallest budget to none.
    points: list[Point]
    # The same model with thinking off. It is no budget, so it is never the best or the chosen one.
    off: Point | None
    best: Point
    # The smallest budget that is not clearly worse than the best.
    chosen: Point
    too_small: bool
    verdict: str


def sweeps(runs: list[Run]) -> list[Sweep]:
    """Runs that differ only in their budget make a sweep, if there are two or more."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        if run.setup.identity and run.setup.chat:
            same = {name: value for name, value in run.setup.identity.items() if value is not None}
            key = json_hash(sorted((name, str(same[name])) for name in same.keys() - {*BUDGET_FIELDS, _SWITCH}))
            groups.setdefault(key, []).append(run)
    return [sweep for group in groups.values() for sweep in _by_message(group)]


def _by_message(runs: list[Run]) -> list[Sweep]:
    unbudgeted = [run for run in runs if run.setup.thinking_budget is None]
    free, off = ([run for run in unbudgeted if run.thinks == thinks][:1] for thinks in (True, False))
    by_message: dict[str | None, dict[int, Run]] = {}
    for run in runs:
        if run.setup.thinking_budget is not None and run.setup.chat:
            by_message.setdefault(run.setup.chat.budget_message, {})[run.setup.thinking_budget] = run
    ordered = ([*(by_budget[budget] for budget in sorted(by_budget)), *free] for by_budget in by_message.values())
    return [_sweep(group, next(iter(off), None)) for group in ordered if len(group) > 1]


def _sweep(runs: list[Run], off: Run | None) -> Sweep:
    best_run = max(runs, key=lambda run: run.scores.composite.value if run.scores.composite else 0)
    points = [_point(run, best_run) for run in runs]
    best = next(point for point in points if point.run is best_run)
    place, chosen = next((place, point) for place, point in enumerate(points) if not point.clearly_worse)
    # Even where no item differs, one in n/3 could: the rule of three.
    unseen = [_paired(chosen.run, point.run).ci[1] for point in points[place + 1 :]]
    loss = min(1, max(*unseen, 3 / len(chosen.run.rows))) if unseen else 0
    too_small = loss > _TOLERABLE_LOSS
    without = _point(off, best_run) if off else None
    return Sweep(points, without, best, chosen, too_small, _verdict(best, chosen, loss))


def _paired(a: Run, b: Run) -> Line:
    _, line = paired_lines(a, b)
    assert line, "a chat battery always has a composite"
    return line


def _point(run: Run, best: Run) -> Point:
    line, budget = _paired(best, run), run.setup.thinking_budget
    counts = [row.generated_tokens for row in run.rows if row.generated_tokens is not None]
    return Point(
        run,
        name="off" if not run.thinks else "none" if budget is None else str(budget),
        budget=budget,
        score=line.b,
        ci=run.scores.composite.ci if run.scores.composite else [line.b, line.b],
        mean_tokens=statistics.fmean(counts) if counts else None,
        share_cut=statistics.fmean(bool(row.thought_cut) for row in run.rows) if run.thinks else None,
        difference=line.difference,
        difference_ci=line.ci,
        clearly_worse=line.is_clear and line.difference < 0,
    )


def _verdict(best: Point, chosen: Point, loss: float) -> str:
    if chosen.budget is None:
        return "Every budget is clearly worse than none."
    which = "it is the best itself" if chosen is best else f"the best is {best.name}"
    said = f"The smallest budget that is not clearly worse than the best is {chosen.name} ({which})."
    if loss > _TOLERABLE_LOSS:
        return (
            f"{said} But this run is too small to tell: with {counted(len(best.run.rows), 'item')}, a larger budget "
            f"could be {100 * loss:.0f} points better. Run more items."
        )
    return f"{said} No larger budget is likely to be more than {100 * loss:.1f} points better." if loss else said


def sweep_table(sweep: Sweep) -> Table:
    tests = list(sweep.best.run.scores.tests)

    def row(point: Point) -> list[str]:
        low, high = point.difference_ci
        gap = (
            "best" if point is sweep.best else f"{100 * point.difference:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"
        )
        return [
            "thinking off" if point is sweep.off else point.name,
            *(percent(point.run.scores.tests[test].acc) for test in tests),
            percent(point.score),
            span(point.ci),
            gap,
            whole(point.mean_tokens),
            percent(point.share_cut, 0),
        ]

    header = ["budget", *map(title, tests), "composite", "95% interval", "less the best", "mean tokens", "thoughts cut"]
    return [header, *map(row, filter(None, [sweep.off, *sweep.points]))]
