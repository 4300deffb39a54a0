"""Timing one request, for `speed`."""

import time
from contextlib import closing
from typing import NamedTuple

from devicemark.core.events import Events, Failed, Finished, Generated, R
from devicemark.support.errors import DevicemarkError, RunStopped


class Trial(NamedTuple):
    prompt_tokens: int
    # Up to the first token.
    prefill_seconds: float
    # After the first token.
    decoded_tokens: int
    decode_seconds: float
    # None where the model is in another program's memory.
    memory_bytes: int | None = None


def time_reply(events: Events[R], prompt_tokens: int = 0) -> Trial:
    """From when one request's tokens arrive. A server's own count of its prompt comes before `prompt_tokens`."""
    start, arrivals, total = time.perf_counter(), list[tuple[float, int]](), 0
    with closing(events):
        for event in events:
            if isinstance(event, Failed):
                raise RunStopped(f"The runtime gave no reply: {event.reason}")
            if isinstance(event, Generated) and event.tokens:
                arrivals.append((time.perf_counter(), total := total + event.tokens))
            elif isinstance(event, Finished):
                prompt_tokens = event.reply.prompt_tokens or prompt_tokens
    # A reply that comes whole is counted as one token, and then as the rest.
    if len(arrivals) < 3:
        raise DevicemarkError("The reply did not come token by token, so it cannot be timed. Let the server stream.")
    (first, at_first), (last, _) = arrivals[0], arrivals[-1]
    return Trial(prompt_tokens, first - start, total - at_first, max(last - first, 1e-6))
