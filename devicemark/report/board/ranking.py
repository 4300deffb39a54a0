"""Which runs are ranked together, and which stand in one table of the page."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from devicemark.core.wording import listed
from devicemark.report.board.entries import Entry, best_first, entry_of
from devicemark.report.board.naming import names_of
from devicemark.report.summary import loop_caution, scoring_caution, whose_word
from devicemark.store.deviations import Conditions
from devicemark.store.folder import RunFolder
from devicemark.support.errors import some
from devicemark.tasks import title

T = TypeVar("T")


@dataclass
class Group:
    """Runs with the same items, prompts and deviations."""

    title: str
    rows: list[Entry]
    partial: str = ""
    caution: str = ""
    credit: str = ""
    # Apart from a thinking budget.
    conditions: Conditions | None = None
    tests: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.rows = best_first(self.rows)
        self.tests = {name: title(name) for row in self.rows for name in row.tests}
        intervals = [row.composite.ci for row in self.rows if row.composite]
        if not (self.conditions and self.conditions.deviations) and len(intervals) == len(self.rows):
            ranks = [1 + sum(other[0] > own[1] for other in intervals) for own in intervals]
            for row, rank in zip(self.rows, ranks, strict=True):
                row.rank, row.tied = rank, ranks.count(rank) > 1

    @property
    def budget(self) -> int | None:
        return self.rows[0].thinking_budget


def groups(runs: list[RunFolder]) -> list[Group]:
    """Full runs come first."""
    found = []
    for members in _alike(list(zip(runs, names_of(runs), strict=True)), lambda member: member[0].conditions):
        first, entries = members[0][0], [entry_of(*member) for member in members]
        conditions = first.conditions.without_budget()
        cap = f", at a cap of {conditions.own_cap} tokens" if conditions.own_cap else ""
        partial = listed(first.deviations)
        found.append(
            Group(first.config.battery_title + cap, entries, partial, cautions(entries), conditions=conditions)
        )
    return sorted(found, key=lambda group: (bool(group.partial), group.title != "replica-v1", group.title))


def across_budgets(found: list[Group]) -> list[list[Group]]:
    """Groups that differ only in their thinking budget, the protocol's own first."""
    tables = _alike(found, lambda group: group.conditions)
    return [sorted(table, key=lambda group: -1 if group.budget is None else group.budget) for table in tables]


def _alike(members: list[T], conditions_of: Callable[[T], Conditions | None]) -> list[list[T]]:
    def belong_together(one: T, other: T) -> bool:
        first, second = conditions_of(one), conditions_of(other)
        return first is not None and second is not None and first.match(second)

    sets: list[list[T]] = []
    for member in members:
        if home := next((found for found in sets if belong_together(found[0], member)), None):
            home.append(member)
        else:
            sets.append([member])
    return sets


def cautions(entries: list[Entry]) -> str:
    """Each is said once, with the runs that it concerns unless that is all of them."""
    runs = [(entry.called.label, entry.run) for entry in entries if entry.run]
    concerned: dict[str, list[str]] = {}
    for name, run in runs:
        for caution in scoring_caution(run, "The run") + loop_caution(run.results):
            concerned.setdefault(caution, []).append(name)
    said = [caution if len(names) == len(runs) else f"{some(names)}: {caution}" for caution, names in concerned.items()]
    if reported := [name for name, run in runs if whose_word(run)]:
        said.append(f"From replies made elsewhere, with model and decoding on their owner's word: {some(reported)}.")
    return " ".join(said)
