"""Figures as they are shown. The page and board.md both take this text, so neither rounds anything itself."""

from dataclasses import dataclass

import numpy as np

from devicemark.core.record import Interval
from devicemark.report.summary import percent, span, whole

_SMALLEST_P_SHOWN = 1e-6


@dataclass
class Cell:
    text: str
    # For sorting and drawing.
    value: float | str
    note: str = ""
    ci: Interval | None = None


def points(share: float) -> str:
    return percent(share).removesuffix("%")


def score_cell(value: float, ci: Interval) -> Cell:
    return Cell(points(value), value, span(ci), ci)


def difference_cell(value: float, ci: Interval) -> Cell:
    return Cell(f"{100 * value:+.1f}", value, f"{100 * ci[0]:+.1f} to {100 * ci[1]:+.1f}", ci)


def share_cell(share: float | None) -> Cell | None:
    return None if share is None else Cell(points(share), share)


def whole_cell(number: float | None) -> Cell | None:
    return None if number is None else Cell(whole(number), number)


def decimal_cell(number: float | None, places: int) -> Cell | None:
    return None if number is None else Cell(f"{number:,.{places}f}", number)


def chance(p: float) -> str:
    if p < _SMALLEST_P_SHOWN:
        return f"< {_SMALLEST_P_SHOWN:f}"
    return np.format_float_positional(p, precision=2, fractional=False, trim="-")
