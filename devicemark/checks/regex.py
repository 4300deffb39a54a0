"""The `regex` check. A match can take for ever, so it runs in the worker."""

import re
import warnings


def matches(pattern: str, texts: list[tuple[str, int, int]]) -> bool:
    """Whether a match in any text touches the part of it that is given."""
    return any(
        found.start() <= end and found.end() >= start and (found.end() > start or not found[0])
        for text, start, end in texts
        for found in re.finditer(pattern, text)
    )


def forbids_something(pattern: str) -> bool:
    """Such a pattern, as `^(?!.*sorry)` is, speaks of the whole reply as it was written."""
    return re.search(r"\(\?<?[!=]|\[\^", pattern) is not None


def pattern_problem(pattern: str) -> str | None:
    try:
        with warnings.catch_warnings(action="error"):
            re.compile(pattern)
    # Python only warns of what other dialects mean otherwise, such as [[:alpha:]].
    except (re.error, Warning, OverflowError, RecursionError, ValueError) as error:
        return str(error)
    return None
