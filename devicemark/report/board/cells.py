"""The parts of the page's data that stand both for whole runs and for runs under a time limit."""

from collections.abc import Callable, Sequence

import numpy as np

from devicemark.core.metrics import Figure
from devicemark.report.board.rows import Row
from devicemark.report.comparison import prompting_differences, stopping_caution, verdict
from devicemark.report.formats import points, signed, span
from devicemark.stats.compare import Comparison
from devicemark.stats.difference import Difference
from devicemark.store.folder import RunFolder
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.shell import pasteable
from devicemark.tasks import title

_SMALLEST_P = 1e-6


def cell(value: float | None, write: Callable[[float], str] = points, ci: list[float] | None = None) -> Json | None:
    """The page rounds nothing itself: it shows the text, and sorts and draws by the value."""
    return None if value is None else {"text": write(value), "value": value, "note": span(ci or [], write), "ci": ci}


def figure_cell(figure: Figure | None) -> Json | None:
    return cell(figure.value, ci=figure.ci) if figure else None


def scores_of(row: Row, tests: list[str]) -> Json:
    return {
        "rank": row.rank_text,
        "score": figure_cell(row.metrics.composite),
        "tests": [figure_cell(row.tests.get(test)) for test in tests],
        "answered": cell(row.metrics.answered_pct),
        "losses": [
            {"text": str(one.items), "value": one.points, "note": points(one.points), "ci": None} if one.items else None
            for one in row.losses.values()
        ],
    }


def pair_of(a_id: str, a: RunFolder, b_id: str, b: RunFolder, options: Sequence[str] = ()) -> Json | None:
    """`compare`'s result, which the page only looks up. A is the run with the higher composite."""
    if a.metrics.composite and b.metrics.composite and a.metrics.composite.value < b.metrics.composite.value:
        return pair_of(b_id, b, a_id, a, options)
    try:
        comparison = Comparison(a, b)
    except DevicemarkError:
        # They were not asked the same things.
        return None
    composite = comparison.composite
    return {
        "a": a_id,
        "b": b_id,
        "items": comparison.n,
        "overall": composite and _difference("Composite", composite),
        "tests": [_difference(title(name), test) for name, test in comparison.tests.items()],
        "verdict": verdict(composite) if composite else "These runs have no composite: see each test.",
        "is_clear": composite is not None and composite.is_clear,
        "cautions": prompting_differences(a, b) + stopping_caution(comparison),
        "command": pasteable(["devicemark", "compare", a.name, b.name, *options]),
    }


def _difference(name: str, one: Difference) -> Json:
    return {
        "title": name,
        "a": points(one.a),
        "b": points(one.b),
        "difference": cell(one.difference, signed, one.ci),
        "only_a": len(one.only_a),
        "only_b": len(one.only_b),
        "p": "-" if one.mcnemar_p is None else _p_text(one.mcnemar_p),
        "is_clear": one.is_clear,
    }


def _p_text(p: float) -> str:
    return f"< {_SMALLEST_P:f}" if p < _SMALLEST_P else np.format_float_positional(p, 2, fractional=False, trim="-")
