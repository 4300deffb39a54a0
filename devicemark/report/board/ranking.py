"""Which rows are ranked together. DeviceMark's own published rows are a group apart."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from devicemark.core.config import RunConfig
from devicemark.core.metrics import Accuracy, Figure, Frontier, Metrics
from devicemark.core.record import Interval, Number, first_fault
from devicemark.core.wording import listed
from devicemark.report.board.rows import Row, Speed, best_first, rows_of
from devicemark.report.summary import loop_caution, replies_caution, scoring_caution
from devicemark.store.deviations import Conditions
from devicemark.store.folder import RunFolder
from devicemark.support.errors import DevicemarkError, some
from devicemark.support.files import read_rows

T = TypeVar("T")
_TITLE = "DeviceMark's published board"
_CREDIT = (
    "Published by DeviceMark (Daisuke Majima, devicemark.github.io) under CC-BY-4.0. Measured there, on its own "
    "battery and runtime, so these rows are not ranked with the others."
)


class Group:
    """Runs with the same items, prompts and deviations, or else the published rows."""

    def __init__(self, rows: list[Row]) -> None:
        run, self.title = rows[0].run, rows[0].config.battery_title
        if run and run.conditions.own_cap:
            self.title += f", at a cap of {run.conditions.own_cap} tokens"
        self.partial, self.credit = (listed(run.deviations), "") if run else ("", _CREDIT)
        self.conditions = run.conditions.without_budget() if run else None
        self.rows, self.caution = best_first(rows), cautions(rows)
        intervals = [row.metrics.composite.ci for row in self.rows if row.metrics.composite]
        if not (self.conditions and self.conditions.deviations) and len(intervals) == len(rows):
            ranks = [1 + sum(other[0] > own[1] for other in intervals) for own in intervals]
            for row, rank in zip(self.rows, ranks, strict=True):
                row.rank, row.tied = rank, ranks.count(rank) > 1


def groups(runs: list[RunFolder]) -> list[Group]:
    """Full runs come first."""
    found = map(Group, _matching(zip(rows_of(runs), (run.conditions for run in runs), strict=True)))
    return sorted(found, key=lambda group: (bool(group.partial), group.title != "replica-v1", group.title))


def across_budgets(found: list[Group]) -> list[list[Group]]:
    """Groups that differ only in their thinking budget, the protocol's own first. They share a table of the page."""
    return [
        sorted(table, key=lambda group: -1 if (budget := group.rows[0].config.thinking_budget) is None else budget)
        for table in _matching((group, group.conditions) for group in found)
    ]


def _matching(members: Iterable[tuple[T, Conditions | None]]) -> list[list[T]]:
    sets: list[tuple[Conditions | None, list[T]]] = []
    for member, conditions in members:
        if home := next((found for first, found in sets if first and conditions and first.match(conditions)), None):
            home.append(member)
        else:
            sets.append((conditions, [member]))
    return [found for _, found in sets]


def cautions(rows: list[Row]) -> str:
    """Each is given once, with the runs that it concerns unless that is all of them."""
    runs = [(row.label(), row.run) for row in rows if row.run]
    concerned: dict[str, list[str]] = {}
    for name, run in runs:
        for caution in scoring_caution(run, "The run") + loop_caution(run.results):
            concerned.setdefault(caution, []).append(name)
    lines = [text if len(names) == len(runs) else f"{some(names)}: {text}" for text, names in concerned.items()]
    if reported := [name for name, run in runs if replies_caution(run)]:
        lines.append(f"From replies made elsewhere, with model and decoding on their owner's word: {some(reported)}.")
    return " ".join(lines)


class _Quality(BaseModel):
    ifeval_mean4: Number
    ifeval_ci: Interval
    mmlu_acc: Number
    mmlu_ci: Interval
    math_acc: Number
    math_ci: Interval
    gen_tokens_median: Number | None = None
    time_frontier: Frontier | None = None


class _Published(BaseModel):
    model: str
    quant: str | None = None
    composite: Figure
    quality: _Quality
    iphone_tok_s: Number | None = None
    mem_mb: Number | None = None


def published_group(path: Path) -> Group:
    rows: list[Row] = []
    for place, line in read_rows(path):
        try:
            rows.append(_published_row(_Published.model_validate(line), len(rows)))
        except ValidationError as error:
            raise DevicemarkError(
                f"{place}: not a row of DeviceMark's board ({first_fault(error)}). "
                "Give --reference its site/board.json."
            ) from error
    if not rows:
        raise DevicemarkError(f"{path} holds no rows. Give --reference DeviceMark's site/board.json.")
    return Group(rows)


def _published_row(entry: _Published, place: int) -> Row:
    quality = entry.quality
    # The board shows no count of their items.
    tests = {
        "ifeval": Accuracy(n=0, acc=quality.ifeval_mean4, ci=quality.ifeval_ci),
        "mmlu_pro": Accuracy(n=0, acc=quality.mmlu_acc, ci=quality.mmlu_ci),
        "math": Accuracy(n=0, acc=quality.math_acc, ci=quality.math_ci),
    }
    metrics = Metrics(version="published", n=0, composite=entry.composite, tests=tests)
    metrics.median_tokens, metrics.time_frontier = quality.gen_tokens_median, quality.time_frontier
    config = RunConfig(model=entry.model, thinking="", battery="", battery_version="", battery_title=_TITLE)
    # No folder's name holds a slash.
    row = Row(f"published/{place}", config.model_copy(update={"quantization": entry.quant}), metrics)
    if entry.iphone_tok_s or entry.mem_mb:
        row.speeds["iphone"] = Speed("iPhone", "reported", entry.iphone_tok_s, entry.mem_mb)
    return row
