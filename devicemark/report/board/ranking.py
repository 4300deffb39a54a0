"""Which runs are ranked together, and which stand in one table of the page."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from devicemark.report.board.entries import Entry, best_first, entry_of
from devicemark.report.board.naming import names_of
from devicemark.report.summary import loop_caution, whose_word
from devicemark.store.reader import Run
from devicemark.store.standing import Standing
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
    # How its runs stand, a thinking budget aside.
    standing: Standing | None = None
    tests: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.rows = best_first(self.rows)
        self.tests = {name: title(name) for row in self.rows for name in row.tests}
        intervals = [row.composite.ci for row in self.rows if row.composite]
        if not (self.standing and self.standing.deviations) and len(intervals) == len(self.rows):
            ranks = [1 + sum(other[0] > own[1] for other in intervals) for own in intervals]
            for row, rank in zip(self.rows, ranks, strict=True):
                row.rank, row.tied = rank, ranks.count(rank) > 1

    @property
    def budget(self) -> int | None:
        return self.rows[0].thinking_budget


def groups(runs: list[Run]) -> list[Group]:
    """Full runs come first."""
    found = []
    for members in _alike(list(zip(runs, names_of(runs), strict=True)), lambda member: member[0].standing):
        first, entries = members[0][0], [entry_of(*member) for member in members]
        standing = replace(first.standing, deviations=first.standing.other_deviations)
        partial = "; ".join(first.deviations)
        found.append(Group(first.setup.battery_title, entries, partial, cautions(entries), standing=standing))
    return sorted(found, key=lambda group: (bool(group.partial), group.title != "replica-v1", group.title))


def across_budgets(found: list[Group]) -> list[list[Group]]:
    """Groups that differ only in their thinking budget, the protocol's own first."""
    tables = _alike(found, lambda group: group.standing)
    return [sorted(table, key=lambda group: -1 if group.budget is None else group.budget) for table in tables]


def _alike(members: list[T], standing_of: Callable[[T], Standing | None]) -> list[list[T]]:
    def belong_together(one: T, other: T) -> bool:
        first, second = standing_of(one), standing_of(other)
        return first is not None and second is not None and first.shares_a_table_with(second)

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
        for caution in run.standing.scoring_caution("The run") + loop_caution(run.rows):
            concerned.setdefault(caution, []).append(name)
    said = [caution if len(names) == len(runs) else f"{some(names)}: {caution}" for caution, names in concerned.items()]
    if reported := [name for name, run in runs if whose_word(run)]:
        said.append(f"From replies made elsewhere, with model and decoding on their owner's word: {some(reported)}.")
    return " ".join(said)
