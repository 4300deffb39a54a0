"""The ways in which a request to a server fails."""

from devicemark.support.errors import DevicemarkError, RunStopped


class Transient(RunStopped):
    """A failure that is worth retrying."""

    def __init__(self, why: str, retry_after: float = 0.0) -> None:
        super().__init__(
            f"The server keeps failing ({why}). Every finished reply is kept, and nothing was scored as wrong. "
            "Once the server is healthy, give the same command again."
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

    def __init__(self, why: str, remedy: str) -> None:
        super().__init__(f"The server refused the request ({why}). {remedy}")
        self.why = why


class ContextFull(Rejected):
    """The requests in flight have filled the context that they share."""
