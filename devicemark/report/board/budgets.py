"""Sweeps of thinking budgets, as the page draws them."""

from dataclasses import dataclass

from devicemark.report.board.cells import Cell, difference_cell, score_cell, share_cell, whole_cell
from devicemark.report.board.entries import Entry
from devicemark.stats.sweep import Point, Sweep, sweeps


@dataclass
class ShownPoint:
    # `off`, a number, or `none`.
    name: str
    thinks: bool
    score: Cell
    difference: Cell
    tokens: Cell | None
    cut: Cell | None


@dataclass
class ShownSweep:
    title: str
    verdict: str
    points: list[ShownPoint]


def sweeps_of(rows: list[Entry]) -> list[ShownSweep]:
    shown = []
    for sweep in sweeps([row.run for row in rows if row.run]):
        called = next(row.called for row in rows if row.run is sweep.best.run)
        points = [_point(point, sweep) for point in (sweep.off, *sweep.points) if point]
        shown.append(ShownSweep(called.artifact, sweep.verdict, points))
    return shown


def _point(point: Point, sweep: Sweep) -> ShownPoint:
    return ShownPoint(
        name=point.name,
        thinks=point is not sweep.off,
        score=score_cell(point.score, point.ci),
        difference=Cell("best", 0) if point is sweep.best else difference_cell(point.difference, point.difference_ci),
        tokens=whole_cell(point.mean_tokens),
        cut=share_cell(point.share_cut),
    )
