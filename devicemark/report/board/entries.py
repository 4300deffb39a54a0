"""One run as a row of the board."""

import statistics
from dataclasses import dataclass, field

from devicemark.batteries.sampling import grouped
from devicemark.core.metrics import Figure, Frontier
from devicemark.core.result import Result, SuiteVerdict
from devicemark.report.board.devices import Speed, speeds_of
from devicemark.report.board.naming import Name
from devicemark.stats.causes import Loss, losses
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.store.speeds import read_speeds, size_on_disk_mb
from devicemark.tasks import title


@dataclass
class Entry:
    called: Name
    name: str
    model: str
    runtime: str
    composite: Figure | None
    tests: dict[str, Figure]
    median_tokens: float | None
    frontier: list[tuple[float, float]]
    speeds: list[Speed]
    quantization: str | None = None
    # A row of the published board has no folder, and so none of these.
    run: RunFolder | None = None
    thinking: str | None = None
    thinking_budget: int | None = None
    n: int | None = None
    answered: float | None = None
    size_on_disk_mb: float | None = None
    median_seconds: float | None = None
    lost_to_thinking: float | None = None
    losses: dict[str, Loss] = field(default_factory=dict)
    # Each one's score and number of items.
    categories: dict[str, tuple[float, int]] = field(default_factory=dict)
    rank: int | None = None
    tied: bool = False

    @property
    def shown_rank(self) -> str:
        return f"={self.rank}" if self.tied else str(self.rank or "")

    def speed_on(self, device: str) -> Speed:
        return next((speed for speed in self.speeds if speed.key == device), Speed(device, "", None, None))


def best_first(entries: list[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: -entry.composite.value if entry.composite else 0)


def entry_of(run: RunFolder, called: Name) -> Entry:
    setup, scores = run.config, run.metrics
    headline = ("score", "score_ci") if run.is_likelihood else ("acc", "ci")
    seconds = [row.seconds for row in run.results if row.seconds is not None]
    lost = {} if run.is_likelihood else losses(run.results)
    return Entry(
        called=called,
        run=run,
        name=run.name,
        model=setup.model,
        quantization=setup.quantization,
        thinking=setup.thinking,
        thinking_budget=setup.thinking_budget,
        runtime=" ".join(filter(None, (setup.backend, setup.quantization, setup.dtype))),
        n=len(run.results),
        composite=scores.composite,
        tests={
            name: Figure(value=getattr(test, headline[0]), ci=getattr(test, headline[1]))
            for name, test in scores.tests.items()
        },
        answered=scores.answered_pct,
        median_tokens=scores.median_tokens,
        median_seconds=statistics.median(seconds) if seconds else None,
        frontier=points_of(scores.time_frontier),
        speeds=speeds_of(read_speeds(run.path)),
        size_on_disk_mb=size_on_disk_mb(run),
        losses=lost,
        lost_to_thinking=round(lost["thought_unclosed"].items / len(run.results), 4)
        if lost and run.config.thinks
        else None,
        categories={
            name: (round(recompute.accuracy([row.tally for row in rows]), 4), len(rows))
            for name, rows in grouped(run.results, _category).items()
        },
    )


def points_of(curve: Frontier | None) -> list[tuple[float, float]]:
    return [(budget, share) for budget, share in zip(curve.b, curve.acc, strict=False) if budget] if curve else []


def _category(row: Result) -> str:
    facets = row.verdict.facets if isinstance(row.verdict, SuiteVerdict) else {}
    group = row.group or facets.get("topic") or next(reversed(facets.values()), "")
    return f"{title(row.test)}: {group.replace('_', ' ') or 'all'}"
