"""How figures are written, the same on the terminal, in Markdown and on the board. An unknown one is a dash."""

from collections.abc import Callable

from devicemark.core.metrics import Figure


def percent(share: float | None, places: int = 1) -> str:
    return "-" if share is None else f"{100 * share:.{places}f}%"


def points(share: float) -> str:
    return f"{100 * share:.1f}"


def signed(difference: float) -> str:
    return f"{100 * difference:+.1f}"


def span(ci: list[float], write: Callable[[float], str] = points) -> str:
    return " to ".join(map(write, ci))


def with_interval(figure: Figure | None) -> str:
    return f"{percent(figure.value)} ({span(figure.ci)})" if figure else "-"


def whole(number: float | None) -> str:
    """A median's half rounds up."""
    return "-" if number is None else f"{(number + 0.5) // 1:,.0f}"


def decimal(number: float | None, places: int = 1) -> str:
    return "-" if number is None else f"{number:,.{places}f}"


def rate(tokens_per_second: float | None) -> str:
    return f"{tokens_per_second:.1f}" if tokens_per_second else "-"
