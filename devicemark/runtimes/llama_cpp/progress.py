"""Counting tokens while llama-server writes them. Its streams leave out the ids inside a character, so it is polled."""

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

    def __init__(self, endpoint: Endpoint, page: str) -> None:
        self._endpoint, self._page = endpoint, page
        self._in_ended_replies = self._in_flight = self._reported = 0

    def reply_ended(self, tokens: int) -> int:
        """Returns the tokens that have not been reported yet."""
        self._in_ended_replies += tokens
        return self._new(self._in_ended_replies)

    def poll(self) -> int | None:
        """The tokens that have not been reported yet, or None if the server has made no progress."""
        slots = self._endpoint.peek(self._page, _SLOTS.validate_python)
        if slots is None:
            return None
        before, self._in_flight = self._in_flight, sum(_decoded(slot) for slot in slots if slot.is_processing)
        return None if self._in_flight == before else self._new(self._in_ended_replies + self._in_flight)

    def _new(self, total: int) -> int:
        # The total dips between a slot's end and its reply's arrival.
        before, self._reported = self._reported, max(total, self._reported)
        return self._reported - before


def _decoded(slot: _Slot) -> int:
    states = slot.next_token if isinstance(slot.next_token, list) else [slot.next_token]
    return sum(state.n_decoded for state in states)
