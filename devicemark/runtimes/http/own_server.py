"""A server that we start and stop: on loopback, with a key that only this command knows."""

import secrets
from collections.abc import Callable
from typing import Protocol

from devicemark.runtimes.http.endpoint import Endpoint
from devicemark.runtimes.http.errors import Rejected, Transient
from devicemark.support.errors import DevicemarkError
from devicemark.support.retry import retry

_START_SECONDS = 900


class ServerProcess(Protocol):
    def is_running(self) -> bool: ...

    def log(self) -> str: ...

    def memory_in_use(self) -> int: ...

    def close(self) -> None: ...


class OwnServer:
    def __init__(
        self, start: Callable[[str], tuple[ServerProcess, int]], failure: Callable[[str], DevicemarkError]
    ) -> None:
        """`start` takes the key, and returns the process and its port. `failure` explains the log of a bad start."""
        key = secrets.token_hex(16)
        self.process, port = start(key)
        self.endpoint = Endpoint(f"http://127.0.0.1:{port}", key, is_alive=self.process.is_running)
        try:
            try:
                retry(self._ask_for_health, _START_SECONDS, lambda *_: self.process.is_running(), 0.1)
            except (Transient, Rejected):
                raise failure(self.process.log()) from None
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.process.close()
        self.endpoint.close()

    def _ask_for_health(self) -> None:
        self.endpoint.exchange("/health", None, lambda _: None, timeout=10)
