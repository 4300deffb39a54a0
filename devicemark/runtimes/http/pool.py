"""Generations in flight on a server. This is where a failing item is told from a failing server."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from devicemark.runtimes.http.endpoint import Endpoint
from devicemark.runtimes.http.retry import Crowded, Rejected, Transient, persist, seconds_in
from devicemark.support.errors import RunStopped
from devicemark.support.reporter import Reporter

T = TypeVar("T")
# Takes the number of tokens that have come since it was last called.
Tell = Callable[[int], None]
_SILENCE_VARIABLE, _SILENCE_SECONDS, _NOTICES_IN_A_SILENCE = "DEVICEMARK_SILENCE_SECONDS", 900, 15
_TRIES_ONCE_AN_ITEM_HAS_FAILED = 3


@dataclass(frozen=True)
class Batch(Generic[T]):
    count: int
    # One try at one request, on a thread of its own. All the rest but `ping` are called on the caller's.
    attempt: Callable[[int, Tell], T]
    on_result: Callable[[int, T], None]
    on_failure: Callable[[int, str], None] = lambda index, why: None
    on_tokens: Tell = lambda count: None
    # The smallest request, which any server that is well answers. With none, the first failure is raised.
    ping: Callable[[], object] | None = None
    # For replies that are not streamed: looks at the server, and says whether it has moved on.
    poll: Callable[[], bool] = lambda: False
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

    def run(self, batch: Batch[T]) -> None:
        _Flight(self, batch).run()

    def one(self, attempt: Callable[[Tell], T]) -> T:
        """A request that the run cannot do without."""
        results: list[T] = []
        self.run(Batch(1, lambda index, tell: attempt(tell), lambda index, result: results.append(result)))
        return results[0]


class _Flight(Generic[T]):
    def __init__(self, pool: Pool, batch: Batch[T]) -> None:
        self._pool, self._batch = pool, batch
        self._waiting = deque(range(batch.count))
        # Each request in flight, with the pool's width when it set out.
        self._running: dict[int, int] = {}
        self._events: queue.SimpleQueue[tuple[int, int | tuple[T] | _Failure | Exception]] = queue.SimpleQueue()
        self._stop: Exception | None = None
        self._an_item_has_failed = self._went_silent = False
        pool.heard = self._noticed = time.monotonic()

    def run(self) -> None:
        """Once the server has failed no more requests set out, but those in flight still end and are kept."""
        try:
            while self._set_out():
                try:
                    self._receive(*self._events.get(timeout=1))
                except queue.Empty:
                    if not self._batch.poll():
                        self._bear_silence()
                        continue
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

    def _receive(self, index: int, event: int | tuple[T] | _Failure | Exception) -> None:
        if index not in self._running:
            return
        if isinstance(event, int):
            self._batch.on_tokens(event)
            return
        width, self._went_silent = self._running.pop(index), False
        if isinstance(event, Exception):
            self._stop = self._stop or event
        elif isinstance(event, tuple):
            self._set_out()
            self._batch.on_result(index, event[0])
        elif isinstance(event.error, Crowded) and width > 1:
            self._waiting.appendleft(index)
            if width == self._pool.width:
                self._pool.width = max(1, min(self._batch.fitting, width - 1))
                self._pool.reporter.say(f"The server's slots share one context, so {self._pool.width} at a time now.")
        else:
            self._batch.on_failure(index, event.error.why)
            if not event.server_is_well:
                self._stop = self._stop or (Transient(event.error.why) if self._batch.ping else event.error)

    def _bear_silence(self) -> None:
        now, limit = time.monotonic(), self._pool.longest_silence
        silence = f"nothing for {now - self._pool.heard:.0f} seconds"
        if now - self._pool.heard >= limit:
            for index in self._running:
                self._batch.on_failure(index, f"the server sent {silence}")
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
        def tell(count: int) -> None:
            if index not in self._running:
                raise _Abandoned
            if count:
                self._pool.heard = time.monotonic()
            self._events.put((index, count))

        def attempt() -> T:
            tell(0)
            return self._batch.attempt(index, tell)

        try:
            try:
                self._events.put((index, (persist(attempt, self._pool.endpoint.patience, self._is_hopeless),)))
            except (Transient, Rejected) as error:
                is_well = isinstance(error, Crowded) or self._server_is_well()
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
