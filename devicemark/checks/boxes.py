"""Finding each complete \\boxed{} in one pass."""

import re
from collections.abc import Iterator

_BRACES = re.compile(r"(?P<box>\\(?:boxed|fbox)\s*\{)|\\[\\{}](?!boxed|fbox)|(?P<open>\{)|(?P<close>\})")


def boxes(text: str) -> Iterator[tuple[int, int]]:
    """The span of each box's content."""
    open_braces: list[int | None] = []
    for brace in _BRACES.finditer(text):
        if brace["box"] or brace["open"]:
            open_braces.append(brace.end() if brace["box"] else None)
        elif brace["close"] and open_braces and (start := open_braces.pop()) is not None:
            yield start, brace.start()


def last_box(text: str) -> str | None:
    """The last box's content, or None if no box is closed. Of nested boxes, the inner one counts as last."""
    last = max(boxes(text), default=None)
    return text[slice(*last)].strip() if last else None
