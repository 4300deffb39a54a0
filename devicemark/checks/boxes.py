"""Finding the last complete \\boxed{} in one pass."""

import re

_BRACES = re.compile(r"(?P<box>\\(?:boxed|fbox)\s*\{)|\\[\\{}](?!boxed|fbox)|(?P<open>\{)|(?P<close>\})")


def last_box(text: str) -> str | None:
    """What the box holds, or None where no box is closed. Of nested boxes, the inner is the later."""
    open_braces: list[int | None] = []
    start, end = -1, -1
    for brace in _BRACES.finditer(text):
        if brace["box"] or brace["open"]:
            open_braces.append(brace.end() if brace["box"] else None)
        elif brace["close"] and open_braces:
            opened = open_braces.pop()
            if opened is not None and opened > start:
                start, end = opened, brace.start()
    return text[start:end].strip() if start >= 0 else None
