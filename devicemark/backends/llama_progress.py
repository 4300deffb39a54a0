"""Counting tokens while llama-server writes them. On a slow machine a reply takes many minutes to arrive."""

from collections.abc import Callable
from typing import Any

from devicemark.backends.endpoint import Endpoint


class LiveCount:
    """For the progress line only. A reply's own count comes from its token ids."""

    def __init__(self, endpoint: Endpoint, on_tokens: Callable[[int], None]) -> None:
        self._endpoint, self._on_tokens = endpoint, on_tokens
        self._in_ended_replies = self._told = 0

    def reply_ended(self, tokens: int) -> None:
        self._in_ended_replies += tokens
        self._tell(self._in_ended_replies)

    def poll(self) -> None:
        self._tell(self._in_ended_replies + (self._endpoint.peek_as("/slots", _in_flight) or 0))

    def _tell(self, total: int) -> None:
        # The total dips between a slot's end and its reply's arrival.
        self._on_tokens(max(total - self._told, 0))
        self._told = max(total, self._told)


def _in_flight(slots: Any) -> int:
    states = (slot["next_token"] for slot in slots if slot["is_processing"])
    # Newer builds wrap the state in a list.
    return sum(int((state[0] if isinstance(state, list) else state)["n_decoded"]) for state in states)
