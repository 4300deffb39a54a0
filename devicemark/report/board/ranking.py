"""Which rows are ranked together. DeviceMark's own published rows are a group apart."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from devicemark.core.metrics import Figure, Frontier
from devicemark.core.record import Interval, Number, first_fault
from devicemark.core.wording import listed
from devicemark.report.board.rows import Row, Speed, best_first, rows_of
from devicemark.report.summary import loop_caution, replies_caution, scoring_caution
from devicemark.store.deviations import Conditions
from devicemark.store.folder import RunFolder
from devicemark.support.errors import DevicemarkError, some
from devicemark.support.files import read_rows

T = TypeVar("T")
_CREDIT = (
    "Published by DeviceMark (Daisuke Majima, devicemark.github.io) under CC-BY-4.0. Measured there, on its own "
    "battery and runtime, so these rows are not ranked with the others."
)


class Group:
    """Runs with the same items, prompts and deviations, or else the published rows."""

    def __init__(self, rows: list[Row]) -> None:
        run = rows[0].run if rows else None
        self.title = run.config.battery_title if run else "DeviceMark's published board"
        if run and run.conditions.own_cap:
            self.title += f", at a cap of {run.conditions.own_cap} tokens"
        self.partial, self.credit = (listed(run.deviations), "") if run else ("", _CREDIT)
        self.conditions = run.conditions.without_budget() if run else None
        self.rows, self.caution = best_first(rows), cautions(rows)
        intervals = [row.composite.ci for row in self.rows if row.composite]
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
        sorted(table, key=lambda group: -1 if (budget := group.rows[0].thinking_budget) is None else budget)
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
    return Group(rows)


def _published_row(row: _Published, place: int) -> Row:
    quality, speed = row.quality, Speed("iPhone", "reported", row.iphone_tok_s, row.mem_mb)
    return Row(
        # No folder's name holds a slash.
        id=f"published/{place}",
        name=row.model,
        model=row.model,
        title=row.model,
        precision=row.quant,
        quantization=row.quant,
        runtime=row.quant or "",
        composite=row.composite,
        tests={
            "ifeval": Figure(value=quality.ifeval_mean4, ci=quality.ifeval_ci),
            "mmlu_pro": Figure(value=quality.mmlu_acc, ci=quality.mmlu_ci),
            "math": Figure(value=quality.math_acc, ci=quality.math_ci),
        },
        median_tokens=quality.gen_tokens_median,
        frontier=quality.time_frontier,
        speeds={"iphone": speed} if speed.decode or speed.memory else {},
    )
