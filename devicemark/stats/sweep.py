"""One model under several thinking budgets: what each scores and spends, and how long it should think."""

import statistics
from dataclasses import dataclass

from devicemark.report.markdown import Table
from devicemark.report.summary import percent, span, whole
from devicemark.stats.compare import paired_lines
from devicemark.stats.comparison import Line
from devicemark.store.folder import RunFolder
from devicemark.support.errors import counted
from devicemark.tasks import title

# A run that cannot rule out a loss of this size is too small to choose a budget by.
_TOLERABLE_LOSS = 0.05


@dataclass(frozen=True)
class Point:
    run: RunFolder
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


def sweeps(runs: list[RunFolder]) -> list[Sweep]:
    """Runs that differ only in their budget make a sweep, if there are two or more."""
    groups: dict[str, list[RunFolder]] = {}
    for run in runs:
        if run.config.identity and run.config.chat:
            key = run.config.identity.without_budget().model_dump_json(exclude={"thinking_switched_on"})
            groups.setdefault(key, []).append(run)
    return [sweep for group in groups.values() for sweep in _by_message(group)]


def _by_message(runs: list[RunFolder]) -> list[Sweep]:
    unbudgeted = [run for run in runs if run.config.thinking_budget is None]
    free, off = ([run for run in unbudgeted if run.config.thinks == thinks][:1] for thinks in (True, False))
    by_message: dict[str | None, dict[int, RunFolder]] = {}
    for run in runs:
        if run.config.thinking_budget is not None and run.config.chat:
            by_message.setdefault(run.config.chat.budget_message, {})[run.config.thinking_budget] = run
    ordered = ([*(by_budget[budget] for budget in sorted(by_budget)), *free] for by_budget in by_message.values())
    return [_sweep(group, next(iter(off), None)) for group in ordered if len(group) > 1]


def _sweep(runs: list[RunFolder], off: RunFolder | None) -> Sweep:
    best_run = max(runs, key=lambda run: run.metrics.composite.value if run.metrics.composite else 0)
    points = [_point(run, best_run) for run in runs]
    best = next(point for point in points if point.run is best_run)
    place, chosen = next((place, point) for place, point in enumerate(points) if not point.clearly_worse)
    # Even where no item differs, one in n/3 could: the rule of three.
    unseen = [_paired(chosen.run, point.run).ci[1] for point in points[place + 1 :]]
    loss = min(1, max(*unseen, 3 / len(chosen.run.results))) if unseen else 0
    too_small = loss > _TOLERABLE_LOSS
    without = _point(off, best_run) if off else None
    return Sweep(points, without, best, chosen, too_small, _verdict(best, chosen, loss))


def _paired(a: RunFolder, b: RunFolder) -> Line:
    _, line = paired_lines(a, b)
    assert line, "a chat battery always has a composite"
    return line


def _point(run: RunFolder, best: RunFolder) -> Point:
    line, budget = _paired(best, run), run.config.thinking_budget
    counts = [row.generated_tokens for row in run.results if row.generated_tokens is not None]
    return Point(
        run,
        name="off" if not run.config.thinks else "none" if budget is None else str(budget),
        budget=budget,
        score=line.b,
        ci=run.metrics.composite.ci if run.metrics.composite else [line.b, line.b],
        mean_tokens=statistics.fmean(counts) if counts else None,
        share_cut=statistics.fmean(bool(row.thought_cut) for row in run.results) if run.config.thinks else None,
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
            f"{said} But this run is too small to tell: with {counted(len(best.run.results), 'item')}, a larger budget "
            f"could be {100 * loss:.0f} points better. Run more items."
        )
    return f"{said} No larger budget is likely to be more than {100 * loss:.1f} points better." if loss else said


def sweep_table(sweep: Sweep) -> Table:
    tests = list(sweep.best.run.metrics.tests)

    def row(point: Point) -> list[str]:
        low, high = point.difference_ci
        gap = (
            "best" if point is sweep.best else f"{100 * point.difference:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"
        )
        return [
            "thinking off" if point is sweep.off else point.name,
            *(percent(point.run.metrics.tests[test].acc) for test in tests),
            percent(point.score),
            span(point.ci),
            gap,
            whole(point.mean_tokens),
            percent(point.share_cut, 0),
        ]

    header = ["budget", *map(title, tests), "composite", "95% interval", "less the best", "mean tokens", "thoughts cut"]
    return [header, *map(row, filter(None, [sweep.off, *sweep.points]))]
