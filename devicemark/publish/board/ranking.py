"""Runs as entries of the board, in tables within which they may be ranked. The page reads these fields."""

from dataclasses import dataclass, field

from devicemark.batteries.sampling import grouped
from devicemark.folder import recompute
from devicemark.folder.reader import Run, read_speed
from devicemark.folder.scores import Figure, Frontier
from devicemark.folder.summary import composite_caution, whose_word
from devicemark.records import Row, SuiteVerdict
from devicemark.support.errors import some
from devicemark.tasks import title


@dataclass
class Speed:
    device: str
    decode: float
    memory: float | None


@dataclass
class Entry:
    name: str
    model: str
    runtime: str
    composite: Figure | None
    tests: dict[str, Figure]
    median_tokens: float | None
    frontier: list[tuple[float, float]]
    speeds: list[Speed]
    # The run's place among those given, which names its file of items.
    index: int | None = None
    thinking: str | None = None
    n: int | None = None
    answered: float | None = None
    # Each one's score and number of items.
    categories: dict[str, tuple[float, int]] = field(default_factory=dict)
    rank: int | None = None
    tied: bool = False


@dataclass
class Group:
    title: str
    rows: list[Entry]
    partial: str = ""
    caution: str = ""
    credit: str = ""
    tests: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.rows.sort(key=lambda row: -row.composite.value if row.composite else 0)
        self.tests = {name: title(name) for row in self.rows for name in row.tests}
        intervals = [row.composite.ci for row in self.rows if row.composite]
        if not self.partial and len(intervals) == len(self.rows):
            ranks = [1 + sum(other[0] > own[1] for other in intervals) for own in intervals]
            for row, rank in zip(self.rows, ranks, strict=True):
                row.rank, row.tied = rank, ranks.count(rank) > 1


def groups(runs: list[Run]) -> list[Group]:
    """Full runs come first."""
    tables: dict[int, list[int]] = {}
    for index, run in enumerate(runs):
        first = next((other for other in tables if runs[other].standing.shares_a_table_with(run.standing)), index)
        tables.setdefault(first, []).append(index)
    found = [
        Group(
            runs[first].setup.battery_title,
            [_entry(index, runs[index]) for index in indices],
            partial="; ".join(runs[first].deviations),
            caution=" ".join(_cautions([runs[index] for index in indices])),
        )
        for first, indices in tables.items()
    ]
    return sorted(found, key=lambda group: (bool(group.partial), group.title != "replica-v1", group.title))


def _cautions(runs: list[Run]) -> list[str]:
    """Each is said once, with the runs that it concerns unless that is all of them."""
    concerned: dict[str, list[str]] = {}
    for run in runs:
        for caution in composite_caution(run) + run.standing.scoring_caution("The run"):
            concerned.setdefault(caution, []).append(run.name)
    said = [caution if len(names) == len(runs) else f"{some(names)}: {caution}" for caution, names in concerned.items()]
    if reported := [run.name for run in runs if whose_word(run)]:
        said.append(f"From replies made elsewhere, with model and decoding on their owner's word: {some(reported)}.")
    return said


def _entry(index: int, run: Run) -> Entry:
    setup, scores = run.setup, run.scores
    headline = ("score", "score_ci") if run.is_likelihood else ("acc", "ci")
    return Entry(
        index=index,
        name=run.name,
        model=setup.model,
        thinking=setup.thinking,
        runtime=" ".join(filter(None, (setup.backend, setup.quantization, setup.dtype))),
        n=len(run.rows),
        composite=scores.composite,
        tests={
            name: Figure(value=getattr(test, headline[0]), ci=getattr(test, headline[1]))
            for name, test in scores.tests.items()
        },
        answered=scores.answered_pct,
        median_tokens=scores.median_tokens,
        frontier=points_of(scores.time_frontier),
        speeds=[
            Speed(f"{entry.device}, {entry.source}", entry.decode_tokens_per_second, entry.peak_memory_mb)
            for entry in read_speed(run.path)
            if entry.decode_tokens_per_second
        ],
        categories={
            name: (round(recompute.accuracy([row.tally for row in rows]), 4), len(rows))
            for name, rows in grouped(run.rows, _category).items()
        },
    )


def points_of(curve: Frontier | None) -> list[tuple[float, float]]:
    return [(budget, share) for budget, share in zip(curve.b, curve.acc, strict=False) if budget] if curve else []


def _category(row: Row) -> str:
    facets = row.verdict.facets if isinstance(row.verdict, SuiteVerdict) else {}
    group = row.group or facets.get("topic") or next(reversed(facets.values()), "")
    return f"{title(row.test)}: {group.replace('_', ' ') or 'all'}"
