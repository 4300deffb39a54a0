"""The errors of a request to a server, and which of them are retried."""

import os
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar

from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.retry import retry

T = TypeVar("T")
_LONGEST_RETRY_AFTER = 600.0


class Transient(RunStopped):
    """A failure that is worth retrying."""

    def __init__(self, why: str, retry_after: float = 0.0) -> None:
        super().__init__(
            f"The server keeps failing ({why}). Every finished reply is kept, and nothing was scored as wrong. "
            "Once the server is well, give the same command again."
        )
        self.why, self.retry_after = why, retry_after


class Unreachable(Transient):
    """The connection failed."""


class Busy(Transient):
    """HTTP 429: the server is up, but rate-limited."""


class Malformed(Transient):
    """A complete response with status 200 that is not in the API's format."""


class Rejected(DevicemarkError):
    """The server understood the request and refuses it."""

    def __init__(self, why: str, cure: str) -> None:
        super().__init__(f"The server refused the request ({why}). {cure}")
        self.why = why


class ContextFull(Rejected):
    """The requests in flight have filled the context that they share."""


def persist(attempt: Callable[[], T], seconds: float, is_hopeless: Callable[[int], bool], longest_pause: int = 8) -> T:
    """Retries each `Transient` failure. `is_hopeless` gets the number of tries so far."""
    return retry(attempt, seconds, lambda error, n: isinstance(error, Transient) and not is_hopeless(n), longest_pause)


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
