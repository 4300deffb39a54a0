"""Generations in flight on a server. This is where a failing item is told from a failing server."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Generic, TypeVar

from devicemark.core.events import Events, Failed, Finished, Generated, R
from devicemark.core.reply import Reply
from devicemark.runtimes.http.endpoint import Endpoint
from devicemark.runtimes.http.retry import ContextFull, Rejected, Transient, persist, seconds_in
from devicemark.support.errors import RunStopped
from devicemark.support.reporter import Reporter

T = TypeVar("T")
# Takes the number of tokens that have come since it was last called.
OnTokens = Callable[[int], None]
_SILENCE_VARIABLE, _SILENCE_SECONDS, _NOTICES_IN_A_SILENCE = "DEVICEMARK_SILENCE_SECONDS", 900, 15
_TRIES_ONCE_AN_ITEM_HAS_FAILED = 3


@dataclass(frozen=True)
class Batch(Generic[R, T]):
    requests: Sequence[R]
    # One try at one request, on a thread of its own.
    attempt: Callable[[R, OnTokens], T]
    # The smallest request, which any healthy server answers. With none, the first failure is raised.
    ping: Callable[[], object] | None = None
    # For replies that are not streamed: the new tokens, or None if the server has made no progress.
    poll: Callable[[], int | None] = lambda: None
    # How many of these requests fit in the context, should they turn out to share it.
    fitting: int = 1


@dataclass(frozen=True)
class _Failure:
    error: Transient | Rejected
    server_is_well: bool


class _Abandoned(Exception):
    """Nobody waits for this reply any longer."""


class Pool:
    def __init__(self, endpoint: Endpoint, width: int, reporter: Reporter) -> None:
        self.endpoint, self.width, self.reporter = endpoint, width, reporter
        self.longest_silence = seconds_in(_SILENCE_VARIABLE, _SILENCE_SECONDS)
        # Shared by its batches: one that starts within another may wait for a slot while the other's replies stream.
        self.heard = time.monotonic()

    def generate(self, batch: Batch[R, Reply]) -> Events[R]:
        with closing(_Flight(self, batch).run()) as outcomes:
            for outcome in outcomes:
                yield Finished(*outcome) if isinstance(outcome, tuple) else outcome

    def one(self, attempt: Callable[[OnTokens], T]) -> T:
        """A request that the run cannot do without."""
        outcomes = list(_Flight(self, Batch([None], lambda _, on_tokens: attempt(on_tokens))).run())
        return next(outcome[1] for outcome in outcomes if isinstance(outcome, tuple))


class _Flight(Generic[R, T]):
    def __init__(self, pool: Pool, batch: Batch[R, T]) -> None:
        self._pool, self._batch = pool, batch
        self._waiting = deque(range(len(batch.requests)))
        # Each request in flight, with the pool's width when it set out.
        self._running: dict[int, int] = {}
        self._events: queue.SimpleQueue[tuple[int, int | tuple[T] | _Failure | Exception]] = queue.SimpleQueue()
        self._stop: Exception | None = None
        self._an_item_has_failed = self._went_silent = False
        pool.heard = self._noticed = time.monotonic()

    def run(self) -> Generator[Generated | Failed[R] | tuple[R, T], None, None]:
        """Once the server has failed no more requests set out, but those in flight still end and are kept."""
        try:
            while self._set_out():
                try:
                    yield from self._receive(*self._events.get(timeout=1))
                except queue.Empty:
                    if (tokens := self._batch.poll()) is None:
                        yield from self._bear_silence()
                        continue
                    yield Generated(tokens)
                self._pool.heard = self._noticed = time.monotonic()
        finally:
            self._running.clear()
        if self._stop:
            raise self._stop

    def _set_out(self) -> bool:
        while self._waiting and not self._stop and len(self._running) < self._pool.width:
            index = self._waiting.popleft()
            self._running[index] = self._pool.width
            # Daemon threads, so that Ctrl-C does not wait for a long reply.
            threading.Thread(target=self._obtain, args=(index,), daemon=True).start()
        return bool(self._running)

    def _receive(
        self, index: int, event: int | tuple[T] | _Failure | Exception
    ) -> Iterator[Generated | Failed[R] | tuple[R, T]]:
        if index not in self._running:
            return
        if isinstance(event, int):
            yield Generated(event)
            return
        width, self._went_silent = self._running.pop(index), False
        if isinstance(event, Exception):
            self._stop = self._stop or event
        elif isinstance(event, tuple):
            self._set_out()
            yield self._batch.requests[index], event[0]
        elif isinstance(event.error, ContextFull) and width > 1:
            self._waiting.appendleft(index)
            if width == self._pool.width:
                self._pool.width = max(1, min(self._batch.fitting, width - 1))
                self._pool.reporter.say(f"The server's slots share one context, so {self._pool.width} at a time now.")
        else:
            yield Failed(self._batch.requests[index], event.error.why)
            if not event.server_is_well:
                self._stop = self._stop or (Transient(event.error.why) if self._batch.ping else event.error)

    def _bear_silence(self) -> Iterator[Failed[R]]:
        now, limit = time.monotonic(), self._pool.longest_silence
        silence = f"nothing for {now - self._pool.heard:.0f} seconds"
        if now - self._pool.heard >= limit:
            for index in self._running:
                yield Failed(self._batch.requests[index], f"the server sent {silence}")
            self._running.clear()
            # The first silence may be one item's doing. A second with no reply between is the server's.
            if self._went_silent or not self._batch.ping:
                self._stop = self._stop or RunStopped(
                    f"The server has sent {silence}. Every finished reply is kept. Restart it, or raise "
                    f"{_SILENCE_VARIABLE} if it is only slow, then give the same command again."
                )
            self._went_silent, self._pool.heard, self._noticed = True, now, now
        elif now - max(self._noticed, self._pool.heard) >= limit / _NOTICES_IN_A_SILENCE:
            self._pool.reporter.say(f"The server has sent {silence}. It is given {limit:.0f}.")
            self._noticed = now

    def _obtain(self, index: int) -> None:
        def on_tokens(count: int) -> None:
            if index not in self._running:
                raise _Abandoned
            if count:
                self._pool.heard = time.monotonic()
            self._events.put((index, count))

        def attempt() -> T:
            on_tokens(0)
            return self._batch.attempt(self._batch.requests[index], on_tokens)

        try:
            try:
                self._events.put((index, (persist(attempt, self._pool.endpoint.patience, self._is_hopeless),)))
            except (Transient, Rejected) as error:
                is_well = isinstance(error, ContextFull) or self._server_is_well()
                self._an_item_has_failed |= is_well and isinstance(error, Transient)
                self._events.put((index, _Failure(error, is_well and self._batch.ping is not None)))
        except Exception as error:
            self._events.put((index, error))

    def _is_hopeless(self, tries: int) -> bool:
        if self._stop or not self._pool.endpoint.is_alive():
            return True
        # Where one item has had all the patience in vain, the next ones need less.
        return self._an_item_has_failed and tries >= _TRIES_ONCE_AN_ITEM_HAS_FAILED and self._server_is_well()

    def _server_is_well(self) -> bool:
        if self._batch.ping is None:
            return False
        try:
            self._batch.ping()
        except (Transient, Rejected):
            return False
        return True
