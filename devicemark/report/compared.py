"""`compare`'s whole output, with what a time limit adds to it."""

import statistics
from collections.abc import Callable

from devicemark.report.formats import decimal, percent, with_interval
from devicemark.report.markdown import Block, Heading, Lines, Table
from devicemark.report.several_runs import compare_json, compare_report, table_json
from devicemark.stats.compare import compare_runs, distinct_names
from devicemark.stats.latency import Times
from devicemark.stats.within import TimedRun, Within, in_time
from devicemark.store.folder import RunFolder
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, some


class Compared:
    def __init__(
        self, runs: list[RunFolder], gated: bool, margin: float | None, limit: float | str | None, device: str | None
    ) -> None:
        if device is not None and limit is None:
            raise DevicemarkError("--on names the device for --within. Give both, or neither.")
        # A gate must not pass a run that it left out.
        self._within = Within(runs, limit, device, needs_all=gated) if runs and limit is not None else None
        self._comparisons = compare_runs(self._within.compared if self._within else runs, gated, margin)
        self._is_table = len(runs) > 2

    @property
    def failed(self) -> bool:
        return any(one.gate and one.gate.failed for one in self._comparisons)

    def as_json(self) -> Json:
        fields = (table_json if self._is_table else compare_json)(self._comparisons)
        return fields | {"within": _within_json(self._within)} if self._within else fields

    def blocks(self, for_markdown: bool = False) -> list[Block]:
        report = compare_report(self._comparisons, for_markdown)
        if not (within := self._within):
            return report
        where = f" on {within.device}" if within.device else ""
        heading = Heading(f"Only replies that end within {within.seconds:g} seconds{where} count")
        is_alone = len(within.timed) == 1 and not self._comparisons[0].gate
        return [heading, _table(within), Lines(_notes(within)), *([] if is_alone else report)]


def basis_words(times: Times) -> str:
    if times.basis != "estimated":
        return "measured" if times.basis == "measured" else "stated with the replies"
    source = "server's" if times.speed_source == "server" else times.speed_source
    return f"estimated from {source} speeds"


def estimate_cautions(named: list[tuple[str, Times]]) -> list[str]:
    estimated = [(name, times) for name, times in named if times.basis == "estimated"]
    cautions: dict[str, Callable[[Times], bool]] = {
        "has no speeds at longer prompts, so its long replies are timed too favourably": lambda one: not one.by_depth,
        "has no prefill speed, so its prompts are timed as slowly as its replies": lambda one: not one.has_prefill,
        "has no counts of its prompts' tokens, so those are estimated from their characters": (
            lambda one: not one.has_prompt_tokens
        ),
    }
    concerned = {words: [name for name, times in estimated if holds(times)] for words, holds in cautions.items()}
    return [f"{_each(names, len(named))} {words}." for words, names in concerned.items() if names]


def _each(names: list[str], among: int) -> str:
    return names[0] if len(names) == 1 else "Each run" if len(names) == among else f"Each of {some(names)}"


def _named(within: Within) -> list[tuple[str, TimedRun]]:
    return list(zip(distinct_names([one.run for one in within.timed]), within.timed, strict=True))


def _table(within: Within) -> Table:
    table = [["run", "times", "median seconds", "in time", "score with no limit", "score within it"]]
    for name, one in _named(within):
        count, whole = in_time(one.run, one.times, within.seconds), one.run.metrics.composite
        cells = [basis_words(one.times), decimal(statistics.median(one.times.seconds), 2)]
        cells += [f"{count} of {len(one.run.results)}", percent(whole.value if whole else None)]
        table.append([name, *cells, with_interval(one.limited.metrics.composite)])
    return table


def _notes(within: Within) -> list[str]:
    notes = [f"Left out: {within.why_left_out(run)}" for run in within.left_out]
    return notes + estimate_cautions([(name, one.times) for name, one in _named(within)])


def _within_json(within: Within) -> Json:
    runs = [
        {
            "name": name,
            "times": one.times.basis,
            "speed_source": one.times.speed_source,
            "median_seconds": round(statistics.median(one.times.seconds), 3),
            "in_time": in_time(one.run, one.times, within.seconds),
            "score_with_no_limit": one.run.metrics.composite and one.run.metrics.composite.value,
            "score": one.limited.metrics.composite and one.limited.metrics.composite.value,
        }
        for name, one in _named(within)
    ]
    left_out = [run.name for run in within.left_out]
    return {
        "seconds": within.seconds,
        "device": within.device,
        "runs": runs,
        "left_out": left_out,
        "notes": _notes(within),
    }
