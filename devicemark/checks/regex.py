"""The `regex` check. A match may never end, so it runs in the worker."""

import re
import warnings


def matches(pattern: str, texts: list[tuple[str, int, int]]) -> bool:
    """Whether a match in any of the texts touches that text's span, from `start` to `end`."""
    return any(
        found.start() <= end and found.end() >= start and (found.end() > start or not found[0])
        for text, start, end in texts
        for found in re.finditer(pattern, text)
    )


def forbids_something(pattern: str) -> bool:
    """A pattern such as `^(?!.*sorry)` applies to the whole unmodified reply."""
    return re.search(r"\(\?<?[!=]|\[\^", pattern) is not None


def pattern_problem(pattern: str) -> str | None:
    try:
        with warnings.catch_warnings(action="error"):
            re.compile(pattern)
    # Python only warns about syntax that means something else in other dialects, such as [[:alpha:]].
    except (re.error, Warning, OverflowError, RecursionError, ValueError) as error:
        return str(error)
    return None
