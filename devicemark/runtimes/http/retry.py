"""The ways in which a request fails, and the one policy for trying it again."""

import itertools
import os
import random
import time
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar

from devicemark.support.errors import DevicemarkError, RunStopped

T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_RETRY_AFTER = 0.25, 8.0, 600.0


class Transient(RunStopped):
    """An answer that may be better next time."""

    def __init__(self, why: str, retry_after: float = 0.0) -> None:
        super().__init__(
            f"The server keeps failing ({why}). Every finished reply is kept, and nothing was scored as wrong. "
            "Once the server is well, give the same command again."
        )
        self.why, self.retry_after = why, retry_after


class Unreachable(Transient):
    """Nothing takes the connection."""


class Busy(Transient):
    """The server is up, and asks for fewer requests."""


class Misshapen(Transient):
    """A whole answer with the status 200, which is not what was asked for."""


class Rejected(DevicemarkError):
    """The server understood the request and refuses it."""

    def __init__(self, why: str, cure: str) -> None:
        super().__init__(f"The server refused the request ({why}). {cure}")
        self.why = why


class Crowded(Rejected):
    """The requests in flight have filled a context that they share."""


def persist(
    attempt: Callable[[], T], seconds: float, is_hopeless: Callable[[int], bool], longest_pause: float = _LONGEST_PAUSE
) -> T:
    """Tries until `seconds` of real time have passed since the first failure."""
    deadline, pause, tries = None, _FIRST_PAUSE, itertools.count(1)
    while True:
        try:
            return attempt()
        except Transient as failure:
            deadline = deadline or time.monotonic() + seconds
            if time.monotonic() >= deadline or is_hopeless(next(tries)):
                raise
            time.sleep(max(failure.retry_after, pause * random.uniform(0.75, 1.25)))
            pause = min(2 * pause, longest_pause)


def retry_after(header: str) -> float:
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
        except (ValueError, TypeError):
            return 0.0
    return min(seconds, _LONGEST_RETRY_AFTER) if seconds > 0 else 0.0


def seconds_in(variable: str, default: float) -> float:
    try:
        return float(os.environ.get(variable) or default)
    except ValueError as error:
        raise DevicemarkError(f"{variable} is not a number. Set it to a number of seconds.") from error
