"""`compare`'s paired result for every two runs that have one. The page only looks them up."""

from dataclasses import dataclass
from itertools import combinations

from devicemark.report.board.cells import Cell, chance, difference_cell, points
from devicemark.report.board.entries import Entry, best_first
from devicemark.stats.compare import paired_lines
from devicemark.stats.comparison import Line
from devicemark.stats.prompting import prompting_differences
from devicemark.store.folder import RunFolder
from devicemark.support.errors import DevicemarkError
from devicemark.support.shell import pasteable
from devicemark.tasks import title


@dataclass
class PairedLine:
    title: str
    a: str
    b: str
    difference: Cell
    only_a: int
    only_b: int
    p: str
    is_clear: bool


@dataclass
class Pair:
    """A is the run with the higher composite."""

    a: str
    b: str
    items: int
    overall: PairedLine | None
    tests: list[PairedLine]
    verdict: str
    is_clear: bool
    cautions: list[str]
    command: str


def pairs_of(entries: list[Entry]) -> list[Pair]:
    runs = [(entry.called.id, entry.run) for entry in best_first(entries) if entry.run]
    return [pair for one, other in combinations(runs, 2) if (pair := _pair(*one, *other))]


def _pair(a_id: str, a: RunFolder, b_id: str, b: RunFolder) -> Pair | None:
    try:
        tests, composite = paired_lines(a, b)
    except DevicemarkError:
        # They were not asked the same things.
        return None
    return Pair(
        a=a_id,
        b=b_id,
        items=sum(line.n for line in tests.values()),
        overall=_line("Composite", composite) if composite else None,
        tests=[_line(title(name), line) for name, line in tests.items()],
        verdict=composite.verdict if composite else "These runs have no composite: see each test.",
        is_clear=composite is not None and composite.is_clear,
        cautions=prompting_differences(a, b),
        command=pasteable(["devicemark", "compare", a.name, b.name]),
    )


def _line(name: str, line: Line) -> PairedLine:
    flips, difference = line.mcnemar, difference_cell(line.difference, line.ci)
    a, b = points(line.a), points(line.b)
    return PairedLine(name, a, b, difference, flips.only_a, flips.only_b, chance(flips.p), line.is_clear)
