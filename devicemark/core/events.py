"""What a runtime yields while it generates. Requests end in any order. Closing the generator stops the rest."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from devicemark.core.reply import Reply
from devicemark.support.errors import RunStopped

# The kind of request.
R = TypeVar("R")


@dataclass(frozen=True)
class Generated:
    """For the progress line: more tokens were generated."""

    tokens: int


@dataclass(frozen=True)
class Finished(Generic[R]):
    request: R
    reply: Reply


@dataclass(frozen=True)
class Failed(Generic[R]):
    """The runtime gave up on this request, which says nothing of the model's answer."""

    request: R
    # It may quote a server, so it is never written to a folder.
    reason: str


@dataclass(frozen=True)
class Partial(Generic[R]):
    """The reply so far to a request with `branch_points`, from a runtime that can copy its KV cache.

    The consumer may add requests that begin as this reply does to `branches`, and the runtime generates those too.
    """

    request: R
    token_ids: list[int]
    branches: list[R] = field(default_factory=list)


Event = Generated | Finished[R] | Failed[R] | Partial[R]
Events = Generator[Event[R], None, None]


def all_replies(requests: Iterable[R], events: Events[R]) -> list[Reply]:
    """In the order of the requests, for a caller that needs every one."""
    replies = {}
    for event in events:
        if isinstance(event, Failed):
            events.close()
            raise RunStopped(f"The runtime gave no reply: {event.reason}")
        if isinstance(event, Finished):
            replies[event.request] = event.reply
    return [replies[request] for request in requests]
