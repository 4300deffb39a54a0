"""Several runs in one table: each against the first, or by thinking budget. Two runs get `comparison.py`'s report."""

import contextlib

from devicemark.core.metrics import Measurement
from devicemark.core.wording import listed
from devicemark.report.comparison import (
    gate_remarks,
    gate_verdict,
    pair_json,
    pair_report,
    prompting_differences,
    stopping_caution,
)
from devicemark.report.formats import decimal, percent, points, rate, signed, span, whole, with_interval
from devicemark.report.markdown import Block, Heading, Lines, Table, table_of
from devicemark.report.summary import headline, median_seconds, replies_caution, scoring_caution
from devicemark.stats.compare import Comparison, distinct_names
from devicemark.stats.difference import Difference
from devicemark.stats.sweep import Sweep
from devicemark.store.folder import RunFolder
from devicemark.store.speeds import device_key, read_speeds, size_on_disk_mb
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, counted, some
from devicemark.tasks import title

# A sweep that cannot rule out a loss of this size is too small to choose a budget by.
_TOLERABLE_LOSS = 0.05
_SPEED_FIELDS = {"device", "decode_tokens_per_second", "peak_memory_mb"}
# A run's name, the run, and its comparison with the first, which the first lacks.
_Rows = list[tuple[str, RunFolder, Comparison | None]]


def compare_report(comparisons: list[Comparison], for_markdown: bool = False) -> list[Block]:
    return (
        pair_report(comparisons[0], for_markdown) if len(comparisons) == 1 else table_report(comparisons, for_markdown)
    )


def table_report(comparisons: list[Comparison], for_markdown: bool = False) -> list[Block]:
    rows = _rows(comparisons)
    remarks = [f"Each difference is from {rows[0][0]}, paired on the same items.", *_notes(rows)]
    for name, _, one in rows:
        if one and one.gate:
            remarks.append(" ".join([f"With {name} as B:", gate_verdict(one, one.gate), *gate_remarks(one, one.gate)]))
    decision, table = Heading(_gate_verdict(rows) if comparisons[0].gate else ""), _table(rows)
    return [decision, table, Lines(remarks)] if for_markdown else [table, Lines(remarks), decision]


def compare_json(comparisons: list[Comparison]) -> Json:
    return pair_json(comparisons[0]) if len(comparisons) == 1 else table_json(comparisons)


def table_json(comparisons: list[Comparison]) -> Json:
    rows, gates = _rows(comparisons), [one.gate for one in comparisons if one.gate]
    runs = [
        {
            "name": name,
            "model": run.config.model,
            "quantization": run.config.quantization,
            "thinking": run.config.thinking,
            "n": run.metrics.n,
            "score": run.metrics.composite and run.metrics.composite.value,
            "tests": {test: headline(scores).value for test, scores in run.metrics.tests.items()},
            "size_on_disk_mb": size_on_disk_mb(run),
            "median_seconds": median_seconds(run.results),
            "speeds": [speed.model_dump(include=_SPEED_FIELDS) for speed in _speeds(run).values()],
            "against_first": comparison and pair_json(comparison),
        }
        for name, run, comparison in rows
    ]
    gate = {"failed": any(gate.failed for gate in gates), "verdict": _gate_verdict(rows)} if gates else None
    return {"battery": comparisons[0].a.config.battery, "runs": runs, "notes": _notes(rows), "gate": gate}


def _rows(comparisons: list[Comparison]) -> _Rows:
    runs = [comparisons[0].a, *(one.b for one in comparisons)]
    return list(zip(distinct_names(runs), runs, [None, *comparisons], strict=True))


def _gate_verdict(rows: _Rows) -> str:
    failed = [name for name, _, one in rows if one and one.gate and one.gate.failed]
    return f"FAIL: against {rows[0][0]}, the gate fails {some(failed)}." if failed else "PASS: every run passes."


def _speeds(run: RunFolder) -> dict[str, Measurement]:
    """The latest of each figure, by device."""
    speeds: dict[str, Measurement] = {}
    for entry in read_speeds(run.path):
        speed = speeds.setdefault(device_key(entry.device), Measurement(device=entry.device, source=entry.source))
        speed.decode_tokens_per_second = entry.decode_tokens_per_second or speed.decode_tokens_per_second
        speed.peak_memory_mb = entry.peak_memory_mb or speed.peak_memory_mb
    return speeds


def _table(rows: _Rows) -> Table:
    devices = {key: speed.device for _, run, _ in reversed(rows) for key, speed in _speeds(run).items()}
    # A suite of which only some tests were run has no overall figure.
    tests = rows[0][1].metrics.tests if any(one and not one.composite for _, _, one in rows) else {}
    table = []
    for name, run, comparison in rows:
        cells, speeds = [("run", name), ("disk MB", whole(size_on_disk_mb(run)))], _speeds(run)
        for key, device in sorted(devices.items()):
            speed = speeds.get(key, Measurement(device=device, source=""))
            cells.append((f"tok/s on {device}", rate(speed.decode_tokens_per_second)))
            cells.append((f"peak MB on {device}", whole(speed.peak_memory_mb)))
        one = comparison.composite if comparison else None
        cells += [
            ("median seconds", decimal(median_seconds(run.results), 2)),
            ("items", str(run.metrics.n)),
            ("score", percent(run.metrics.composite.value) if run.metrics.composite else "-"),
            ("difference", signed(one.difference) if one else "-"),
            ("95% interval", span(one.ci, signed) if one else "-"),
            ("retention", percent(one.retention) if one else "-"),
            ("is it real?", _in_a_word(one) if one else "-"),
        ]
        for test in tests:
            score = percent(headline(run.metrics.tests[test]).value) if test in run.metrics.tests else "-"
            one = comparison.tests.get(test) if comparison else None
            cells.append((title(test), f"{score} ({signed(one.difference)}, {_in_a_word(one)})" if one else score))
        table.append(cells)
    return table_of(table, always=1)


def _in_a_word(one: Difference) -> str:
    return "not clear" if not one.is_clear else "better" if one.difference > 0 else "worse"


def _notes(rows: _Rows) -> list[str]:
    partial: dict[str, list[str]] = {}
    (first, base, _), notes = rows[0], []
    for name, run, comparison in rows:
        if run.deviations:
            partial.setdefault(listed(run.deviations), []).append(name)
        notes += scoring_caution(run, name) + replies_caution(run)
        if comparison and comparison.n < max(run.metrics.n, base.metrics.n):
            notes.append(f"{name} is set against {first} on only the {comparison.n} items that they share.")
        if comparison and comparison.other_system_prompt():
            notes.append(f"{name} had another system prompt than {first}.")
        notes += prompting_differences(base, run, (first, name)) + (stopping_caution(comparison) if comparison else [])
    opening = [
        f"Partial runs ({how}): {'all' if len(who) == len(rows) else some(who)}." for how, who in partial.items()
    ]
    return list(dict.fromkeys(opening + notes))


def plan_report(runs_by_model: dict[str, list[RunFolder]]) -> list[Block]:
    """Each model's later rows are paired with its first."""
    table, notes = [], []
    for first, *others in runs_by_model.values():
        for run in (first, *others):
            one = None
            # A model's rows may be of different batteries.
            with contextlib.suppress(DevicemarkError):
                if run is not first:
                    one = (comparison := Comparison(first, run, len(others))).composite
                    notes += stopping_caution(comparison)
            table.append(
                [
                    ("run", run.name),
                    ("thinking", run.config.thinking),
                    ("items", str(run.metrics.n)),
                    ("composite", with_interval(run.metrics.composite)),
                    (
                        "from the model's first row",
                        f"{signed(one.difference)} ({span(one.ci, signed)})" if one else "-",
                    ),
                    ("is it real?", _in_a_word(one) if one else "-"),
                ]
            )
    return [table_of(table, always=4), Lines(dict.fromkeys(notes))]


def sweep_report(sweep: Sweep) -> list[Block]:
    config, tests = sweep.best.run.config, sweep.best.run.metrics.tests
    header = ["budget", *map(title, tests), "composite", "95% interval", "less the best", "mean tokens", "thoughts cut"]
    table = [header]
    for point in sweep.points:
        name, gap = point.name if point.run.config.thinks else "thinking off", point.from_best
        scores = [*(percent(point.run.metrics.tests[test].acc) for test in tests), percent(point.score), span(point.ci)]
        less = "best" if point is sweep.best else f"{signed(gap.difference)} ({span(gap.ci, signed)})"
        table.append([name, *scores, less, whole(point.mean_tokens), percent(point.share_cut, 0)])
    return [Heading(f"{config.model}, {config.battery_title}, by thinking budget"), table, sweep_verdict(sweep)]


def sweep_verdict(sweep: Sweep) -> str:
    best, chosen, gain = sweep.best, sweep.chosen, sweep.possible_gain
    if chosen.budget is None:
        return "Every budget is clearly worse than unlimited thinking."
    name = "unlimited thinking" if best.budget is None else best.name
    which = "it is the best itself" if chosen is best else f"the best is {name}"
    choice = f"The smallest budget that is not clearly worse than the best is {chosen.name} ({which})."
    if gain > _TOLERABLE_LOSS:
        return (
            f"{choice} But this run is too small to tell: with {counted(best.run.metrics.n, 'item')}, a larger "
            f"budget could be {100 * gain:.0f} points better. Run more items."
        )
    return f"{choice} No larger budget is likely to be more than {points(gain)} points better." if gain else choice
