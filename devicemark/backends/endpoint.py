"""Talking to a server: what is transient is tried again, and a failure is never a reply."""

import os
import queue
import random
import re
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar

import httpx

from devicemark.errors import DevicemarkError, RunStopped, first_line
from devicemark.records import Json

T = TypeVar("T")
KEY_VARIABLES = ("DEVICEMARK_API_KEY", "OPENAI_API_KEY")
PATIENCE_VARIABLE = "DEVICEMARK_RETRY_SECONDS"
_PATIENCE, _LONGEST_RETRY_AFTER = 60.0, 600.0
# A whole reply arrives at once, and a slow machine takes most of an hour over a long one.
_TIMEOUT = httpx.Timeout(3 * 3600, connect=10)


class Transient(Exception):
    """An answer that may be better next time."""

    def __init__(self, what: str, retry_after: float = 0.0) -> None:
        super().__init__(what)
        self.retry_after = retry_after


class Rejected(DevicemarkError):
    """The server understood the request and refuses it."""


def context_ran_out(tokens: int, cap: int) -> DevicemarkError:
    return DevicemarkError(
        f"The server cut a reply at {tokens} tokens, short of the cap of {cap}, so its context is too small. "
        "That reply was not scored. Give the server room for the prompt plus the cap, or lower --max-tokens."
    )


class Endpoint:
    def __init__(self, url: str, key: str | None = None, is_alive: Callable[[], bool] = lambda: True) -> None:
        """`url` may come with or without `/v1`."""
        url = re.sub(r"/(chat/)?completions$", "", (url if "://" in url else f"http://{url}").strip().rstrip("/"))
        try:
            parsed = httpx.URL(url)
            if parsed.scheme not in ("http", "https") or not parsed.host:
                raise httpx.InvalidURL("no http or https host")
            self._patience = float(os.environ.get(PATIENCE_VARIABLE) or _PATIENCE)
        except httpx.InvalidURL as error:
            raise DevicemarkError(f"--server is not a URL ({error}). Write it as http://HOST:PORT.") from error
        except ValueError as error:
            raise DevicemarkError(f"{PATIENCE_VARIABLE} is not a number. Set it to a number of seconds.") from error
        self.root = url.removesuffix("/v1")
        self.api = "" if re.search(r"/v\d", httpx.URL(self.root).path) else "/v1"
        self._key = (key or next(filter(None, map(os.environ.get, KEY_VARIABLES)), "")).strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise DevicemarkError(f"The API key holds characters that no key has. Set {KEY_VARIABLES[0]} again.")
        self._is_alive = is_alive
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=_TIMEOUT,
            limits=httpx.Limits(max_connections=None),
            # A proxy from the environment cannot reach this machine's loopback.
            trust_env=parsed.host not in ("127.0.0.1", "localhost", "::1"),
        )

    def close(self) -> None:
        self._client.close()

    def check_listening(self) -> None:
        for pause in (1, 2, None):
            try:
                self._client.get(f"{self.root}{self.api}/models", timeout=10)
                return
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                if pause is None:
                    raise DevicemarkError(
                        f"No server answers at {self.root} ({first_line(error)}). Start it, or correct --server."
                    ) from error
                time.sleep(pause)
            except httpx.HTTPError:
                return

    def peek(self, path: str) -> Json | None:
        """One try at a page that only some servers have."""
        return self.peek_as(path, dict)

    def peek_as(self, path: str, read: Callable[[Json], T]) -> T | None:
        try:
            return self._exchange("GET", path, None, read)
        except (Transient, DevicemarkError):
            return None

    def look_up(self, path: str) -> Json | None:
        """As `peek`, but a passing failure is not mistaken for absence."""
        for pause in (0.25, 0.5, 1, 0):
            try:
                return self._exchange("GET", path, None, dict)
            except Rejected:
                break
            except Transient:
                time.sleep(pause)
        return None

    def post(self, path: str, body: Json, read: Callable[[Json], T]) -> T:
        waited, pause = 0.0, 0.25
        while True:
            try:
                return self._exchange("POST", path, body, read)
            except Transient as failure:
                if waited >= self._patience or not self._is_alive():
                    raise RunStopped(
                        f"The server keeps failing ({failure}). Every finished reply is kept, and nothing was scored "
                        "as wrong. Once the server is well, give the same command again."
                    ) from failure
                delay = max(failure.retry_after, pause * random.uniform(0.75, 1.25))
                time.sleep(delay)
                waited, pause = waited + delay, min(2 * pause, 8)

    def _exchange(self, method: str, path: str, body: Json | None, read: Callable[[Json], T]) -> T:
        try:
            response = self._client.request(method, self.root + path, json=body, timeout=_TIMEOUT if body else 10)
        except httpx.HTTPError as error:
            raise Transient(first_line(error)) from error
        status = response.status_code
        if status != 200:
            text = response.text.replace(self._key, "<key>") if self._key else response.text
            said = f"HTTP {status}: {' '.join(text.split())[:300]}"
            if status in (408, 409, 425, 429) or (status >= 500 and status != 501):
                raise Transient(said, _retry_after(response.headers.get("Retry-After", "0")))
            raise Rejected(f"The server refused the request ({said}). {_cure(status, said)}")
        try:
            return read(response.json())
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise Transient(f"an answer that is not in the API's form: {first_line(error)}") from error


def _cure(status: int, said: str) -> str:
    if status in (401, 403):
        return f"Set {KEY_VARIABLES[0]} to its key."
    if re.search(r"context|max_model_len|max_tokens", said):
        return "Give the server room for the prompt plus the cap, or lower --max-tokens."
    return "Check --server, and that --model is a name which the server knows."


def _retry_after(header: str) -> float:
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
        except (ValueError, TypeError):
            return 0.0
    return min(seconds, _LONGEST_RETRY_AFTER) if seconds > 0 else 0.0


def run_concurrently(
    work: Callable[[int], T],
    count: int,
    concurrency: int,
    deliver: Callable[[T], None],
    while_waiting: Callable[[], None] | None = None,
) -> None:
    """Results are delivered on the calling thread. After a failure, the requests in flight still end and are kept."""
    indices, stop = iter(range(count)), threading.Event()
    outcomes: queue.SimpleQueue[tuple[T] | Exception | None] = queue.SimpleQueue()

    def serve() -> None:
        try:
            while not stop.is_set() and (index := next(indices, None)) is not None:
                outcomes.put((work(index),))
        except Exception as error:
            stop.set()
            outcomes.put(error)
        outcomes.put(None)

    # Daemon threads, so that Ctrl-C does not wait for a long reply.
    workers, failures = min(concurrency, count), []
    for _ in range(workers):
        threading.Thread(target=serve, daemon=True).start()
    try:
        while workers:
            try:
                outcome = outcomes.get(timeout=1)
            except queue.Empty:
                if while_waiting:
                    while_waiting()
                continue
            if outcome is None:
                workers -= 1
            elif isinstance(outcome, Exception):
                failures.append(outcome)
            else:
                deliver(outcome[0])
    finally:
        stop.set()
    if failures:
        raise failures[0]
