"""The `regex` check. A match can take for ever, so it runs in the worker."""

import re
import warnings


def matches(pattern: str, answer: str) -> bool:
    return re.search(pattern, answer) is not None


def pattern_problem(pattern: str) -> str | None:
    try:
        with warnings.catch_warnings(action="error"):
            re.compile(pattern)
    # Python only warns of what other dialects mean otherwise, such as [[:alpha:]].
    except (re.error, Warning, OverflowError, RecursionError, ValueError) as error:
        return str(error)
    return None
