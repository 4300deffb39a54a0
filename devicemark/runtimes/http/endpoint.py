"""An HTTP client for one server. It parses JSON responses and streams, and classifies failures."""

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
# No other variable is read, so that another program's key is never sent to the host that --server names.
KEY_VARIABLE = "DEVICEMARK_API_KEY"
_RETRY_VARIABLE = "DEVICEMARK_RETRY_SECONDS"
# A closed port is more often a wrong address than a slow start, so it gets less than the whole retry time.
_START_SECONDS = 10
_GET_TIMEOUT, _POST_TIMEOUT, _MAX_RETRY_AFTER = 10, 120, 600.0
# A stream takes a few hundred bytes for each token.
_MAX_BYTES = 128 * 2**20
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
            raise DevicemarkError(f"The API key has characters that are not printable ASCII. Set {KEY_VARIABLE} again.")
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
        """A forwarded port accepts connections before its server starts, and a loading server answers 503."""
        deadline, tries = time.monotonic() + min(self._retry_seconds, _START_SECONDS), itertools.count()

        def on_failure(failure: Transient) -> None:
            if isinstance(failure, Unreachable) and time.monotonic() >= deadline:
                raise DevicemarkError(
                    f"No server answers at {self.address} ({failure.why}). Start it, or correct --server."
                ) from failure
            if next(tries) == 0:
                say(f"Waiting for the server at {self.address} ({failure.why}).")

        self.get(f"{self.api}/models", lambda listing: None, on_failure)

    def get(
        self, path: str, parse: Callable[[Any], T], on_failure: Callable[[Transient], None] = lambda _: None
    ) -> T | None:
        """With retries. None means that the server has no such path, never that a request failed."""

        def attempt() -> T | None:
            try:
                return self.request(path, None, parse, _GET_TIMEOUT)
            except (Rejected, Malformed):
                # Some servers answer 200 to any path: LM Studio with an error, and others with their web page.
                return None
            except Transient as failure:
                on_failure(failure)
                raise

        try:
            return self.retry(attempt, pause=1)
        except Transient as failure:
            raise RunStopped(
                f"The server at {self.address} keeps failing on {path} ({failure.why}). Give the same command once it "
                f"is ready, or raise {_RETRY_VARIABLE} to wait longer."
            ) from failure

    def poll(self, path: str, parse: Callable[[Any], T]) -> T | None:
        """One GET, which returns None on any failure."""
        with contextlib.suppress(Transient, Rejected):
            return self.request(path, None, parse, _GET_TIMEOUT)
        return None

    def post(self, path: str, body: Json, parse: Callable[[Any], T]) -> T:
        """With retries, for a quick request. Generation goes through a `Pool`."""
        return self.retry(lambda: self.request(path, body, parse, _POST_TIMEOUT))

    def retry(self, attempt: Callable[[], T], give_up: Callable[[int], bool] = lambda _: False, pause: int = 8) -> T:
        """Retries `Transient` failures. `give_up` gets the number of tries so far, and `pause` is the longest."""

        def should_retry(error: Exception, tries: int) -> bool:
            return isinstance(error, Transient) and self._is_alive() and not give_up(tries)

        return retry(attempt, self._retry_seconds, should_retry, pause)

    def request(self, path: str, body: Json | None, parse: Callable[[Any], T], timeout: float | None = None) -> T:
        """One attempt, for a response that is not streamed. With no body it is a GET."""
        return self.exchange(path, body, lambda events: parse(next(events)), timeout)

    def exchange(
        self, path: str, body: Json | None, read: Callable[[Iterator[Any]], T], timeout: float | None = None
    ) -> T:
        """One attempt. `read` gets a stream's events as they arrive, or the whole response as one event."""
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        headers, limit = {"Content-Type": "application/json"}, httpx.Timeout(timeout, connect=_GET_TIMEOUT)
        try:
            with self._client.stream(method, self.root + path, content=content, headers=headers, timeout=limit) as got:
                if got.has_redirect_location:
                    raise Rejected(f"a redirect to {self._quote(got.headers['Location'])}", _REDIRECT_REMEDY)
                if got.status_code != 200:
                    text = b"\n".join(_lines(got)).decode(errors="replace")
                    raise self._failure(got.status_code, text, got.headers.get("Retry-After", "0"))
                return read(self._events(got))
        except (Transient, httpx.HTTPError, ValueError, TypeError, StopIteration, RecursionError) as error:
            self.interruptions += body is not None and not isinstance(error, Busy)
            if isinstance(error, Transient):
                raise
            raise self._classify(error) from error

    def _classify(self, error: Exception) -> Transient:
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return Unreachable(first_line(error))
        if isinstance(error, httpx.HTTPError):
            return Transient(self._quote(first_line(error)))
        if isinstance(error, ValidationError):
            fault = error.errors()[0]
            field = self._quote(".".join(map(str, fault["loc"])))
            return Malformed(f"an answer that is not in the API's form, at {field!r}: {fault['msg']}")
        is_truncated = isinstance(error, json.JSONDecodeError) and error.doc.lstrip().startswith("{")
        kind = Transient if is_truncated else Malformed
        return kind(f"an answer that is not in the API's form: {first_line(error)}")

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
                    # The status 200 is already sent, so some servers put the real one in the error.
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
    """httpx's `iter_lines` also splits at characters that a reply may contain, such as U+2028."""
    pending: list[bytes] = []
    size = 0
    for chunk in response.iter_bytes():
        if (size := size + len(chunk)) > _MAX_BYTES:
            raise Rejected(f"an answer of more than {_MAX_BYTES >> 20} MiB", "Check that it respects the cap.")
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
    return min(seconds, _MAX_RETRY_AFTER) if seconds > 0 else 0.0


def seconds_in(variable: str, default: float) -> float:
    try:
        return float(os.environ.get(variable) or default)
    except ValueError as error:
        raise DevicemarkError(f"{variable} is not a number. Set it to a number of seconds.") from error
