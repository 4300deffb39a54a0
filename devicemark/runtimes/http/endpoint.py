"""HTTP with a server: its answers as JSON, whole or streamed, and its failures sorted by kind."""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx
from pydantic import ValidationError

from devicemark.runtimes.http.errors import Busy, ContextFull, Malformed, Rejected, Transient, Unreachable
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, RunStopped, first_line
from devicemark.support.retry import retry

T = TypeVar("T")
# No other variable is read: a key that was set for another program is not meant for whatever host --server names.
KEY_VARIABLE = "DEVICEMARK_API_KEY"
_RETRY_VARIABLE = "DEVICEMARK_RETRY_SECONDS"
# A closed port is more often a wrong address than a late server, so it gets less than the whole retry time.
_START_SECONDS = 10
_PAGE_TIMEOUT, _POST_TIMEOUT, _LONGEST_RETRY_AFTER = 10, 120, 600.0
# A stream spends some hundreds of bytes on each token.
_MOST_BYTES = 128 * 2**20
_REDIRECT_REMEDY = "Redirects are not followed. If you trust that address, give it to --server."


class Endpoint:
    def __init__(self, url: str, key: str | None = None, is_alive: Callable[[], bool] = lambda: True) -> None:
        """`url` may come with or without `/v1`."""
        url = re.sub(r"/(chat/)?completions$", "", (url if "://" in url else f"http://{url}").strip().rstrip("/"))
        try:
            parsed = httpx.URL(url)
            if parsed.scheme not in ("http", "https") or not parsed.host:
                raise httpx.InvalidURL("no http or https host")
        except httpx.InvalidURL as error:
            # What follows the colon quotes the URL, which may hold a password.
            why = str(error).partition(":")[0]
            raise DevicemarkError(f"--server is not a URL ({why}). Write it as http://HOST:PORT.") from None
        if parsed.query:
            raise DevicemarkError(f"--server cannot have a `?` part. Leave it out, and put a key in {KEY_VARIABLE}.")
        self.address, self._password = f"{parsed.scheme}://{parsed.netloc.decode()}", parsed.password
        self.root = url.removesuffix("/v1")
        self.api = "" if re.search(r"/v\d", httpx.URL(self.root).path) else "/v1"
        self._retry_seconds, self._is_alive = seconds_in(_RETRY_VARIABLE, 60), is_alive
        # How many requests have failed in a way that a restart would explain.
        self.interruptions = 0
        self._key = (key or os.environ.get(KEY_VARIABLE, "")).strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise DevicemarkError(f"The API key holds characters that no key has. Set {KEY_VARIABLE} again.")
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            follow_redirects=False,
            limits=httpx.Limits(max_connections=None),
            # A proxy from the environment cannot reach this machine's loopback.
            trust_env=parsed.host not in ("127.0.0.1", "localhost", "::1"),
        )

    def close(self) -> None:
        self._client.close()

    def wait_until_up(self, say: Callable[[str], None]) -> None:
        """A forwarded port takes connections before its server has started, and a server answers 503 as it loads."""
        page, tries = f"{self.api}/models", itertools.count()
        deadline = time.monotonic() + min(self._retry_seconds, _START_SECONDS)

        def attempt() -> None:
            try:
                self._page(page, lambda listing: None)
            except Transient as failure:
                if isinstance(failure, Unreachable) and time.monotonic() >= deadline:
                    raise DevicemarkError(
                        f"No server answers at {self.address} ({failure.why}). Start it, or correct --server."
                    ) from failure
                if next(tries) == 0:
                    say(f"Waiting for the server at {self.address} ({failure.why}).")
                raise

        self._until_answered(page, attempt)

    def look_up(self, path: str, read: Callable[[Any], T]) -> T | None:
        """A page that only some servers have. None means that the server lacks it, never that a request failed."""
        return self._until_answered(path, lambda: self._page(path, read))

    def peek(self, path: str, read: Callable[[Any], T]) -> T | None:
        """One try, for a caller that polls. None may be a failure."""
        with contextlib.suppress(Transient):
            return self._page(path, read)
        return None

    def post(self, path: str, body: Json, read: Callable[[Any], T]) -> T:
        """For what a server answers at once. A generation goes through a `Pool`."""
        return self.retry(lambda: self.exchange(path, body, lambda events: read(next(events)), _POST_TIMEOUT))

    def retry(self, attempt: Callable[[], T], gives_up: Callable[[int], bool] = lambda _: False, pause: int = 8) -> T:
        """Retries each `Transient` failure. `gives_up` gets the number of tries so far. `pause` is the longest."""

        def should_retry(error: Exception, tries: int) -> bool:
            return isinstance(error, Transient) and self._is_alive() and not gives_up(tries)

        return retry(attempt, self._retry_seconds, should_retry, pause)

    def exchange(
        self, path: str, body: Json | None, read: Callable[[Iterator[Any]], T], timeout: float | None = None
    ) -> T:
        """One try. `read` gets each event of a stream as it comes, or the one whole answer."""
        try:
            return self._exchange(path, body, read, timeout)
        except Transient as failure:
            self.interruptions += body is not None and not isinstance(failure, Busy)
            raise

    def _exchange(self, path: str, body: Json | None, read: Callable[[Iterator[Any]], T], timeout: float | None) -> T:
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        headers, limit = {"Content-Type": "application/json"}, httpx.Timeout(timeout, connect=_PAGE_TIMEOUT)
        try:
            with self._client.stream(method, self.root + path, content=content, headers=headers, timeout=limit) as got:
                if got.has_redirect_location:
                    raise Rejected(f"a redirect to {self._quote(got.headers['Location'])}", _REDIRECT_REMEDY)
                if got.status_code != 200:
                    text = b"\n".join(_lines(got)).decode(errors="replace")
                    raise self._failure(got.status_code, text, got.headers.get("Retry-After", "0"))
                return read(self._events(got))
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(first_line(error)) from error
        except httpx.HTTPError as error:
            raise Transient(self._quote(first_line(error))) from error
        except ValidationError as error:
            fault = error.errors()[0]
            field = self._quote(".".join(map(str, fault["loc"])))
            raise Malformed(f"an answer that is not in the API's form, at {field!r}: {fault['msg']}") from error
        except (ValueError, TypeError, StopIteration, RecursionError) as error:
            is_cut_short = isinstance(error, json.JSONDecodeError) and error.doc.lstrip().startswith("{")
            kind = Transient if is_cut_short else Malformed
            raise kind(f"an answer that is not in the API's form: {first_line(error)}") from error

    def _page(self, path: str, read: Callable[[Any], T]) -> T | None:
        # Some servers answer 200 to any path: LM Studio with an error, and others with their web page.
        with contextlib.suppress(Rejected, Malformed):
            return self.exchange(path, None, lambda events: read(next(events)), _PAGE_TIMEOUT)
        return None

    def _until_answered(self, path: str, attempt: Callable[[], T]) -> T:
        try:
            return self.retry(attempt, pause=1)
        except Transient as failure:
            raise RunStopped(
                f"The server at {self.address} keeps failing on {path} ({failure.why}). Give the same command once it "
                f"is ready, or raise {_RETRY_VARIABLE} to wait longer."
            ) from failure

    def _events(self, response: httpx.Response) -> Iterator[Any]:
        kind, texts = response.headers.get("Content-Type", ""), _lines(response)
        if "event-stream" in kind:
            texts = (line.removeprefix(b"data:") for line in texts if line.startswith(b"data:"))
        elif "ndjson" not in kind:
            texts = iter([b"\n".join(texts)])
        for text in texts:
            if text.strip() not in (b"", b"[DONE]"):
                event = json.loads(text.decode(errors="replace"))
                if isinstance(event, dict) and event.get("error"):
                    # It is too late for a status, so some servers put one in the error.
                    code = event["error"].get("code") if isinstance(event["error"], dict) else None
                    failure = self._failure(code if isinstance(code, int) else 500, json.dumps(event["error"]))
                    raise Malformed(failure.why) if code is None and isinstance(failure, Transient) else failure
                yield event

    def _failure(self, status: int, text: str, wait: str = "0") -> DevicemarkError:
        why = f"HTTP {status}: {self._quote(text)}"
        remedy = "Give the server room for the prompt plus the cap, or lower --max-tokens."
        if "Context size has been exceeded" in why:
            return ContextFull(why, remedy)
        if status in (408, 409, 425, 429) or (status >= 500 and status != 501):
            return (Busy if status == 429 else Transient)(why, _retry_after(wait))
        if status in (401, 403):
            return Rejected(why, f"Set {KEY_VARIABLE} to its key.")
        if re.search(r"context|max_model_len|max_tokens", why):
            return Rejected(why, remedy)
        return Rejected(why, "Check --server, and that --model is a name which the server knows.")

    def _quote(self, text: str) -> str:
        for secret in filter(None, (self._key, json.dumps(self._key)[1:-1], self._password)):
            text = text.replace(secret, "<key>")
        line = " ".join(text.split())[:300]
        return "".join(filter(str.isprintable, line))


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """httpx's own lines also end at characters that a reply may hold, such as U+2028."""
    pending: list[bytes] = []
    size = 0
    for chunk in response.iter_bytes():
        if (size := size + len(chunk)) > _MOST_BYTES:
            raise Rejected(f"an answer of more than {_MOST_BYTES >> 20} MiB", "Check that it heeds the cap.")
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*pending, end])
            pending = []
        pending.append(rest)
    yield b"".join(pending)


def _retry_after(header: str) -> float:
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
        except (ValueError, TypeError):
            return 0.0
    return min(seconds, _LONGEST_RETRY_AFTER) if seconds > 0 else 0.0


def seconds_in(variable: str, default: float) -> float:
    try:
        return float(os.environ.get(variable) or default)
    except ValueError as error:
        raise DevicemarkError(f"{variable} is not a number. Set it to a number of seconds.") from error
