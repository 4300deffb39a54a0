"""Counting tokens while llama-server writes them. Its streams leave out the ids inside a character, so it is polled."""

from collections.abc import Callable

from pydantic import BaseModel, TypeAdapter

from devicemark.runtimes.http.endpoint import Endpoint


class _State(BaseModel):
    n_decoded: int


class _Slot(BaseModel):
    is_processing: bool
    # Newer builds wrap the state in a list.
    next_token: list[_State] | _State = []


_SLOTS = TypeAdapter(list[_Slot])


class LiveCount:
    """For the progress line only. A reply's own count comes from its token ids."""

    def __init__(self, endpoint: Endpoint, page: str, on_tokens: Callable[[int], None]) -> None:
        self._endpoint, self._page, self._on_tokens = endpoint, page, on_tokens
        self._in_ended_replies = self._in_flight = self._told = 0

    def reply_ended(self, tokens: int) -> None:
        self._in_ended_replies += tokens
        self._tell(self._in_ended_replies)

    def poll(self) -> bool:
        """Whether the server has moved on."""
        slots = self._endpoint.peek(self._page, _SLOTS.validate_python)
        if slots is None:
            return False
        before, self._in_flight = self._in_flight, sum(_decoded(slot) for slot in slots if slot.is_processing)
        self._tell(self._in_ended_replies + self._in_flight)
        return self._in_flight != before

    def _tell(self, total: int) -> None:
        # The total dips between a slot's end and its reply's arrival.
        self._on_tokens(max(total - self._told, 0))
        self._told = max(total, self._told)


def _decoded(slot: _Slot) -> int:
    states = slot.next_token if isinstance(slot.next_token, list) else [slot.next_token]
    return sum(state.n_decoded for state in states)
