"""How figures are written, the same on the terminal, in Markdown and on the board. An unknown one is a dash."""

from collections.abc import Callable
from contextvars import ContextVar
from decimal import ROUND_HALF_UP, Decimal

from devicemark.core.metrics import Figure

# Set only to check the README of an earlier release, in which a half went whichever way its binary form leaned.
BINARY_ROUNDING = ContextVar("binary_rounding", default=False)


def _rounded(number: float, places: int) -> Decimal | float:
    """A half rounds away from zero, as in a spreadsheet."""
    if BINARY_ROUNDING.get():
        return number
    return Decimal(f"{number:.9f}").quantize(Decimal(10) ** -places, ROUND_HALF_UP)


def percent(share: float | None, places: int = 1) -> str:
    return "-" if share is None else f"{_rounded(100 * share, places):.{places}f}%"


def points(share: float) -> str:
    return f"{_rounded(100 * share, 1):.1f}"


def signed(difference: float) -> str:
    return f"{_rounded(100 * difference, 1):+.1f}"


def span(ci: list[float], write: Callable[[float], str] = points) -> str:
    return " to ".join(map(write, ci))


def with_interval(figure: Figure | None) -> str:
    return f"{percent(figure.value)} ({span(figure.ci)})" if figure else "-"


def whole(number: float | None) -> str:
    return "-" if number is None else f"{(number + 0.5) // 1:,.0f}"


def decimal(number: float | None, places: int = 1) -> str:
    return "-" if number is None else f"{_rounded(number, places):,.{places}f}"


def rate(tokens_per_second: float | None) -> str:
    return f"{_rounded(tokens_per_second, 1):.1f}" if tokens_per_second else "-"
