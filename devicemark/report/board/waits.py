"""A table's runs under time limits. Every figure is `compare --within`'s, so the page offers a fixed set of limits."""

import math
import statistics
from functools import partial
from itertools import combinations

import numpy as np

from devicemark.batteries.order import grouped
from devicemark.report.board.cells import cell, pair_of, scores_of
from devicemark.report.board.ranking import Group
from devicemark.report.board.rows import Row
from devicemark.report.compared import basis_words, estimate_cautions
from devicemark.report.formats import decimal
from devicemark.stats.latency import Times
from devicemark.stats.within import in_time, limited
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.support.data import Json

WAITS = (2, 5, 10, 20, 30, 60, 120, 300, 600)
_CURVE_SECONDS = sorted({*WAITS, *np.geomspace(1, WAITS[-1], 80).round(2).tolist()})


def times_of(row: Row, device: str) -> Json | None:
    if not (row.run and (times := row.times.get(device))):
        return None
    median = cell(statistics.median(times.seconds), partial(decimal, places=1)) or {}
    return {"median": median | {"note": times.basis}, "basis": basis_words(times), "curve": _curve(row.run, times)}


def times_caution(rows: list[Row], device: str) -> str:
    return " ".join(estimate_cautions([(row.label(), row.times[device]) for row in rows if device in row.times]))


def under_limits(groups: list[Group], device: str, tests: list[str]) -> list[Json]:
    """For each limit: the runs that have times on the device, and those of their pairs that the limit changes."""
    timed = [[row for row in group.rows if device in row.times] for group in groups]
    whole = {row.id: row for rows in timed for row in rows}
    views = []
    for seconds in WAITS if whole else ():
        blocks = [Group([_limited_row(row, device, seconds) for row in rows]).rows for rows in timed if rows]
        rows = [row for block in blocks for row in block]
        runs = [(row.id, row.run, row.run is not whole[row.id].run) for row in rows if row.run]
        within = ["--within", str(seconds), "--on", next(iter(whole.values())).speeds[device].device]
        pairs = (pair_of(*a[:2], *b[:2], within) for a, b in combinations(runs, 2) if a[2] or b[2])
        scores = [
            {"id": row.id, "in_time": _share(whole[row.id], device, seconds)} | scores_of(row, tests) for row in rows
        ]
        views.append({"seconds": seconds, "runs": scores, "pairs": list(filter(None, pairs))})
    return views


def _limited_row(row: Row, device: str, seconds: float) -> Row:
    assert row.run
    run = limited(row.run, row.times[device], seconds)
    return Row(row.id, row.config, run.metrics, run)


def _share(row: Row, device: str, seconds: float) -> Json | None:
    assert row.run
    return cell(in_time(row.run, row.times[device], seconds) / len(row.run.results))


def _curve(run: RunFolder, times: Times) -> list[tuple[float, float]]:
    """The composite at many limits, up to the first that no reply exceeds."""
    tests, curve = grouped(zip(run.results, times.seconds, strict=True), lambda pair: pair[0].test).values(), []
    for limit in _CURVE_SECONDS:
        kept = ([one.tally if time <= limit else (0, 0, 0, 0, one.tally[4]) for one, time in test] for test in tests)
        curve.append((limit, round(math.fsum(map(recompute.accuracy, kept)) / len(tests), 4)))
        if limit >= max(times.seconds):
            break
    return curve
