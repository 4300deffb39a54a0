"""One model under several thinking budgets: what each scores and spends, and how long it should think."""

import statistics

from devicemark.stats.compare import Comparison
from devicemark.stats.difference import Difference
from devicemark.store.folder import RunFolder


class Point:
    def __init__(self, run: RunFolder, best: RunFolder) -> None:
        self.run, self.budget, thinks = run, run.config.thinking_budget, run.config.thinks
        self.name = "off" if not thinks else "none" if self.budget is None else str(self.budget)
        self.from_best = _difference(best, run)
        self.score = self.from_best.b
        self.ci = run.metrics.composite.ci if run.metrics.composite else [self.score, self.score]
        counts = [result.generated_tokens for result in run.results if result.generated_tokens is not None]
        self.mean_tokens = statistics.fmean(counts) if counts else None
        self.share_cut = statistics.fmean(bool(result.thought_cut) for result in run.results) if thinks else None


class Sweep:
    """`runs` go from the smallest budget to none. Thinking `off` is no budget, so it is never the best or chosen."""

    def __init__(self, runs: list[RunFolder], off: RunFolder | None) -> None:
        best = max(runs, key=lambda run: run.metrics.composite.value if run.metrics.composite else 0)
        points = [Point(run, best) for run in runs]
        self.points = [Point(off, best), *points] if off else points
        self.best = next(point for point in points if point.run is best)
        # The smallest budget that is not clearly worse than the best.
        self.chosen = next(one for one in points if not (one.from_best.is_clear and one.from_best.difference < 0))
        gains = [_difference(self.chosen.run, run).ci[1] for run in runs[points.index(self.chosen) + 1 :]]
        # Of a larger budget. Even where no item differs, one in n/3 could: the rule of three.
        self.possible_gain = min(1, max(*gains, 3 / self.chosen.run.metrics.n)) if gains else 0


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
    return [Sweep(group, next(iter(off), None)) for group in ordered if len(group) > 1]


def _difference(a: RunFolder, b: RunFolder) -> Difference:
    composite = Comparison(a, b).composite
    assert composite, "a chat battery always has a composite"
    return composite
