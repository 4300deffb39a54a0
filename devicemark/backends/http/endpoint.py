"""HTTP with a server: its answers as JSON, whole or streamed, and its failures sorted by kind."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import httpx
from pydantic import ValidationError

from devicemark.backends.http.retry import Crowded, Rejected, Transient, Unreachable, persist, retry_after, seconds_in
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, first_line

T = TypeVar("T")
# No other variable is read: a key that was set for another program is not meant for whatever host --server names.
KEY_VARIABLE = "DEVICEMARK_API_KEY"
_LOOK_UP_SECONDS, _PAGE_TIMEOUT, _POST_TIMEOUT = 2, 10, 120
# A stream spends some hundreds of bytes on each token.
_MOST_BYTES = 128 * 2**20
_REDIRECT_CURE = "Redirects are not followed. If you trust that address, give it to --server."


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
        self.patience, self.is_alive = seconds_in("DEVICEMARK_RETRY_SECONDS", 60), is_alive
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

    def check_listening(self) -> None:
        try:
            persist(lambda: self.exchange(f"{self.api}/models", None, list, _PAGE_TIMEOUT), _LOOK_UP_SECONDS)
        except Unreachable as error:
            raise DevicemarkError(
                f"No server answers at {self.address} ({error.why}). Start it, or correct --server."
            ) from error
        except (Transient, Rejected):
            return

    def peek(self, path: str, read: Callable[[Any], T], seconds: float = 0) -> T | None:
        """A page that only some servers have."""
        with contextlib.suppress(Transient, Rejected):
            return persist(lambda: self.exchange(path, None, lambda events: read(next(events)), _PAGE_TIMEOUT), seconds)
        return None

    def look_up(self, path: str, read: Callable[[Any], T]) -> T | None:
        """As `peek`, but a passing failure is not mistaken for absence."""
        return self.peek(path, read, _LOOK_UP_SECONDS)

    def post(self, path: str, body: Json, read: Callable[[Any], T]) -> T:
        """For what a server answers at once. A generation goes through a `Pool`."""
        return persist(
            lambda: self.exchange(path, body, lambda events: read(next(events)), _POST_TIMEOUT),
            self.patience,
            lambda tries: not self.is_alive(),
        )

    def exchange(
        self, path: str, body: Json | None, read: Callable[[Iterator[Any]], T], timeout: float | None = None
    ) -> T:
        """One try. `read` gets each event of a stream as it comes, or the one whole answer."""
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        headers, limit = {"Content-Type": "application/json"}, httpx.Timeout(timeout, connect=_PAGE_TIMEOUT)
        try:
            with self._client.stream(method, self.root + path, content=content, headers=headers, timeout=limit) as got:
                if got.has_redirect_location:
                    raise Rejected(f"a redirect to {self._quote(got.headers['Location'])}", _REDIRECT_CURE)
                if got.status_code != 200:
                    words = b"\n".join(_lines(got)).decode(errors="replace")
                    raise self._failure(got.status_code, words, got.headers.get("Retry-After", "0"))
                return read(self._events(got))
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(first_line(error)) from error
        except httpx.HTTPError as error:
            raise Transient(self._quote(first_line(error))) from error
        except ValidationError as error:
            fault = error.errors()[0]
            field = self._quote(".".join(map(str, fault["loc"])))
            raise Transient(f"an answer that is not in the API's form, at {field!r}: {fault['msg']}") from error
        except (ValueError, TypeError, StopIteration, RecursionError) as error:
            raise Transient(f"an answer that is not in the API's form: {first_line(error)}") from error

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
                    raise self._failure(code if isinstance(code, int) else 500, json.dumps(event["error"]))
                yield event

    def _failure(self, status: int, words: str, wait: str = "0") -> DevicemarkError:
        why = f"HTTP {status}: {self._quote(words)}"
        room = "Give the server room for the prompt plus the cap, or lower --max-tokens."
        if "Context size has been exceeded" in why:
            return Crowded(why, room)
        if status in (408, 409, 425, 429) or (status >= 500 and status != 501):
            return Transient(why, retry_after(wait))
        if status in (401, 403):
            return Rejected(why, f"Set {KEY_VARIABLE} to its key.")
        if re.search(r"context|max_model_len|max_tokens", why):
            return Rejected(why, room)
        return Rejected(why, "Check --server, and that --model is a name which the server knows.")

    def _quote(self, words: str) -> str:
        for secret in filter(None, (self._key, json.dumps(self._key)[1:-1], self._password)):
            words = words.replace(secret, "<key>")
        line = " ".join(words.split())[:300]
        return "".join(filter(str.isprintable, line))


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """httpx's own lines also end at characters that a reply may hold, such as U+2028."""
    begun: list[bytes] = []
    size = 0
    for chunk in response.iter_bytes():
        if (size := size + len(chunk)) > _MOST_BYTES:
            raise Rejected(f"an answer of more than {_MOST_BYTES >> 20} MiB", "Check that it heeds the cap.")
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*begun, end])
            begun = []
        begun.append(rest)
    yield b"".join(begun)
