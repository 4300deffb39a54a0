"""Retrying with exponential backoff and jitter."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_FIRST_PAUSE = 0.25


def retry(
    attempt: Callable[[], T], seconds: float, should_retry: Callable[[Exception, int], bool], longest_pause: float = 8
) -> T:
    """Retries for `seconds` from the first failure. `should_retry` gets the error and the number of tries so far."""
    deadline, pause, tries = None, min(_FIRST_PAUSE, longest_pause), 1
    while True:
        try:
            return attempt()
        except Exception as error:
            deadline = deadline or time.monotonic() + seconds
            if time.monotonic() >= deadline or not should_retry(error, tries):
                raise
            time.sleep(max(getattr(error, "retry_after", 0), pause * random.uniform(0.75, 1.25)))
            pause, tries = min(2 * pause, longest_pause), tries + 1
