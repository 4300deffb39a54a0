"""A process for checks that may never end. It is timed from outside, since signals fail in threads and on Windows."""

import contextlib
import importlib
import json
import logging
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import psutil

from devicemark.errors import RunStopped

MAX_EXTRA_BYTES = 2**30
_STALLED_SECONDS = 300
Call = tuple[str, list[Any]]


class OverLimit(Exception):
    """The check used up its processor time or its memory."""


class Worker:
    """Calls functions of one scoring module. `warm_up` is run, untimed, each time the process starts."""

    def __init__(self, module: str, warm_up: list[Call]) -> None:
        self._module, self._warm_up = module, warm_up
        self._process: subprocess.Popen[bytes] | None = None
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def call(self, function: str, arguments: list[Any], seconds: float = _STALLED_SECONDS) -> Any:
        """`seconds` is processor time, so a busy machine does not turn a right answer into a timeout."""
        for _ in range(2):
            try:
                if self._process is None:
                    self._start()
                return self._exchange((function, arguments), seconds)
            except (EOFError, OSError, psutil.Error):
                self.close()
            except BaseException:
                self.close()
                raise
        raise RunStopped(f"The {self._module} scorer's process keeps dying. Free some memory, then run this again.")

    def close(self) -> None:
        if self._process:
            with contextlib.suppress(OSError, psutil.Error), self._process:
                for process in self._family():
                    process.kill()
            self._process = None

    def _family(self) -> list[psutil.Process]:
        # On Windows a virtual environment's python is a launcher, and its child does the work.
        assert self._process
        process = psutil.Process(self._process.pid)
        return [*(process.children() if os.name == "nt" else []), process]

    def _start(self) -> None:
        home = str(Path(__file__).parents[2])
        boot = f"import sys; sys.path.append({home!r}); from {__name__} import serve; serve({self._module!r})"
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-c", boot], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self._lines = lines = queue.SimpleQueue[bytes]()

        def read() -> None:
            with contextlib.suppress(ValueError, OSError):
                for line in process.stdout or ():
                    lines.put(line)
            lines.put(b"")

        threading.Thread(target=read, daemon=True).start()
        for call in self._warm_up:
            self._exchange(call, float("inf"))

    def _exchange(self, call: Call, seconds: float) -> Any:
        assert self._process and self._process.stdin
        process = self._family()[0]
        deadline = sum(process.cpu_times()[:2]) + seconds
        ceiling = process.memory_info().rss + MAX_EXTRA_BYTES
        self._process.stdin.write(json.dumps(call).encode() + b"\n")
        self._process.stdin.flush()
        for _ in range(_STALLED_SECONDS * 20):
            try:
                line = self._lines.get(timeout=0.05)
            except queue.Empty:
                if sum(process.cpu_times()[:2]) > deadline or process.memory_info().rss > ceiling:
                    raise OverLimit from None
                continue
            if not line.endswith(b"\n"):
                break
            outcome = json.loads(line)
            if "error" in outcome:
                raise RunStopped(
                    f"The {self._module} scorer failed with {outcome['error']}. No reply is lost. "
                    "Reinstall devicemark with its dependencies, then run this again."
                )
            return outcome["value"]
        raise EOFError


def serve(module: str) -> None:
    results, sys.stdout = sys.stdout, sys.stderr
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable()
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    for line in sys.stdin.buffer:
        function, arguments = json.loads(line)
        try:
            outcome = {"value": getattr(importlib.import_module(f"devicemark.scoring.{module}"), function)(*arguments)}
        except Exception as error:
            outcome = {"error": f"{type(error).__name__}: {error}"[:300]}
        print(json.dumps(outcome), file=results, flush=True)


def _leave_with_parent() -> None:
    parent = psutil.Process().parent()
    while parent and parent.is_running():
        time.sleep(1)
    os._exit(1)
