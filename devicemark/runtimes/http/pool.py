"""Concurrent requests to a server. A request that fails is reported, and a server that fails stops the run."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from devicemark.core.events import Events, Failed, Finished, Generated, R
from devicemark.core.reply import Reply
from devicemark.runtimes.http.endpoint import Endpoint, seconds_in
from devicemark.runtimes.http.errors import ContextFull, Rejected, Transient
from devicemark.support.errors import RunStopped
from devicemark.support.reporter import Reporter

T = TypeVar("T")
# Takes the number of tokens that have come since it was last called.
OnTokens = Callable[[int], None]
_TIMEOUT_VARIABLE, _TIMEOUT_SECONDS, _NOTICES_BEFORE_TIMEOUT = "DEVICEMARK_SILENCE_SECONDS", 900, 15
_TRIES_AFTER_A_FAILED_REQUEST = 3


@dataclass
class Pool:
    endpoint: Endpoint
    reporter: Reporter
    concurrency: int = 1
    # How long the server may send nothing.
    timeout: float = field(default_factory=lambda: seconds_in(_TIMEOUT_VARIABLE, _TIMEOUT_SECONDS))
    # Shared by all batches, since a nested batch may wait for a slot while the outer one's replies stream.
    last_activity: float = 0.0

    def require(self, attempt: Callable[[OnTokens], T]) -> T:
        """One request that the run cannot do without, so its failure is raised."""
        results: list[T] = []

        def keep_result(request: None, on_tokens: OnTokens) -> Reply:
            results.append(attempt(on_tokens))
            return Reply()

        list(Batch(self, [None], keep_result).run())
        return results[0]


@dataclass(frozen=True)
class _Failure:
    error: Transient | Rejected
    server_is_healthy: bool


class _Cancelled(Exception):
    """The batch was closed, or this request timed out."""


@dataclass
class Batch(Generic[R]):
    pool: Pool
    requests: Sequence[R]
    # One attempt at one request. It runs on a thread of its own.
    attempt: Callable[[R, OnTokens], Reply]
    # A health check, to tell a bad request from a bad server. Without one, the first failure is raised.
    ping: Callable[[], object] | None = None
    # For replies that are not streamed: the new tokens, or None if the server has made no progress.
    poll: Callable[[], int | None] = lambda: None
    # How many of these requests fit in the context, if the server's slots turn out to share one.
    fitting: int = 1

    def __post_init__(self) -> None:
        self._waiting = deque(range(len(self.requests)))
        # The index of each running request, with the pool's concurrency when it was sent.
        self._running: dict[int, int] = {}
        # From the requests' threads. A number counts new tokens.
        self._updates: queue.SimpleQueue[tuple[int, int | Reply | _Failure | Exception]] = queue.SimpleQueue()
        self._fatal: Exception | None = None
        self._a_request_failed = self._timed_out = False

    def run(self) -> Events[R]:
        """After a fatal error no more requests are sent, but the running ones finish and are kept."""
        self.pool.last_activity = self._last_notice = time.monotonic()
        try:
            while self._send_waiting():
                try:
                    index, update = self._updates.get(timeout=1)
                except queue.Empty:
                    if (tokens := self.poll()) is None:
                        yield from self._check_timeout()
                        # So that the caller can keep to a time limit.
                        yield Generated(0)
                        continue
                    yield Generated(tokens)
                else:
                    if index in self._running:
                        yield from [Generated(update)] if isinstance(update, int) else self._end(index, update)
                self.pool.last_activity = time.monotonic()
        finally:
            self._running.clear()
        if self._fatal:
            raise self._fatal

    def _send_waiting(self) -> bool:
        """Returns whether any request is running."""
        while self._waiting and not self._fatal and len(self._running) < self.pool.concurrency:
            index = self._waiting.popleft()
            self._running[index] = self.pool.concurrency
            # Daemon threads, so that Ctrl-C does not wait for a long reply.
            threading.Thread(target=self._send, args=(index,), daemon=True).start()
        return bool(self._running)

    def _end(self, index: int, outcome: Reply | _Failure | Exception) -> Events[R]:
        pool, concurrency, self._timed_out = self.pool, self._running.pop(index), False
        if isinstance(outcome, Exception):
            self._fatal = self._fatal or outcome
        elif isinstance(outcome, Reply):
            self._send_waiting()
            yield Finished(self.requests[index], outcome)
        elif isinstance(outcome.error, ContextFull) and concurrency > 1:
            self._waiting.appendleft(index)
            if concurrency == pool.concurrency:
                pool.concurrency = max(1, min(self.fitting, concurrency - 1))
                pool.reporter.say(f"The server's slots share one context, so {pool.concurrency} at a time now.")
        else:
            yield Failed(self.requests[index], outcome.error.why)
            if not (self.ping and outcome.server_is_healthy):
                self._fatal = self._fatal or (Transient(outcome.error.why) if self.ping else outcome.error)

    def _check_timeout(self) -> Events[R]:
        now, pool = time.monotonic(), self.pool
        silence = f"nothing for {now - pool.last_activity:.0f} seconds"
        if now - pool.last_activity >= pool.timeout:
            for index in self._running:
                yield Failed(self.requests[index], f"the server sent {silence}")
            self._running.clear()
            # One request may cause the first timeout. A second with no reply between is the server's fault.
            if self._timed_out or not self.ping:
                self._fatal = self._fatal or RunStopped(
                    f"The server has sent {silence}. Every finished reply is kept. Restart it, or raise "
                    f"{_TIMEOUT_VARIABLE} if it is only slow, then give the same command again."
                )
            self._timed_out, pool.last_activity = True, now
        elif now - max(self._last_notice, pool.last_activity) >= pool.timeout / _NOTICES_BEFORE_TIMEOUT:
            pool.reporter.say(f"The server has sent {silence}. It is given {pool.timeout:.0f}.")
            self._last_notice = now

    def _send(self, index: int) -> None:
        def on_tokens(count: int) -> None:
            if index not in self._running:
                raise _Cancelled
            if count:
                self.pool.last_activity = time.monotonic()
            self._updates.put((index, count))

        def attempt() -> Reply:
            on_tokens(0)
            return self.attempt(self.requests[index], on_tokens)

        try:
            try:
                self._updates.put((index, self.pool.endpoint.retry(attempt, self._should_give_up)))
            except (Transient, Rejected) as error:
                is_healthy = isinstance(error, ContextFull) or self._server_is_healthy()
                self._a_request_failed |= is_healthy and isinstance(error, Transient)
                self._updates.put((index, _Failure(error, is_healthy)))
        except Exception as error:
            self._updates.put((index, error))

    def _should_give_up(self, tries: int) -> bool:
        # Once a request has used all the retry time on a healthy server, later ones get only a few tries.
        has_had_enough = self._a_request_failed and tries >= _TRIES_AFTER_A_FAILED_REQUEST
        return bool(self._fatal) or (has_had_enough and self._server_is_healthy())

    def _server_is_healthy(self) -> bool:
        with suppress(Transient, Rejected):
            if self.ping:
                self.ping()
                return True
        return False
