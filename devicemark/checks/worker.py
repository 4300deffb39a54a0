"""A process for checks that may never end. It is timed from outside, since signals fail in threads and on Windows."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from devicemark.support.data import Json
from devicemark.support.errors import RunStopped

MAX_EXTRA_BYTES = 2**30
_STALLED_SECONDS = 300
# How a process ends whose stack overflowed: by a signal, or on Windows with a status. A kill is none of these.
_CRASHES = {-getattr(signal, name) for name in ("SIGSEGV", "SIGBUS", "SIGILL", "SIGABRT") if hasattr(signal, name)}
_CRASHES |= {0xC00000FD, 0xC0000005}
# A check can hold the interpreter's lock for ever, so only another process can end the worker when we are killed.
_WATCH = """
import os, signal, sys
for name in {"SIGINT", "SIGHUP"} & set(dir(signal)):
    signal.signal(getattr(signal, name), signal.SIG_IGN)
sys.stdin.buffer.read()
os.kill(int(sys.argv[1]), 9)
"""
Call = tuple[str, list[Any]]


class OverLimit(Exception):
    """The check used up its processor time, its memory or its stack."""


class CheckRaised(Exception):
    """The check raised on this input, in a process that still gets its known cases right."""


class Worker:
    """Calls functions of one scoring module. A process is trusted only once each of `trials` has returned true."""

    def __init__(self, module: str, trials: list[Call]) -> None:
        self._module, self._trials = module, trials
        self._process: subprocess.Popen[bytes] | None = None
        self._watcher: subprocess.Popen[bytes] | None = None
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def call(self, function: str, arguments: list[Any], seconds: float = _STALLED_SECONDS) -> Any:
        """`seconds` is processor time, so a busy machine does not turn a right answer into a timeout."""
        return self._with_process(lambda: self._value(self._exchange((function, arguments), seconds)))

    def prove(self, *more_trials: Call) -> None:
        """Run the trials now. Every later process must pass the added ones too."""
        self._trials = [*self._trials, *(trial for trial in more_trials if trial not in self._trials)]
        self._with_process(self._run_trials)

    def _with_process(self, work: Callable[[], Any]) -> Any:
        crashes = 0
        for _ in range(2):
            proven = False
            try:
                if self._process is None:
                    self._start()
                    self._run_trials()
                proven = True
                return work()
            except (EOFError, OSError, psutil.Error):
                if self.close() in _CRASHES and proven:
                    crashes += 1
            except CheckRaised:
                raise
            except BaseException:
                self.close()
                raise
        if crashes == 2:
            raise OverLimit
        raise RunStopped(
            f"The {self._module} scorer's process is short of memory, or keeps being killed. No reply is lost. "
            "Free some memory or raise its limit, then run this again."
        )

    def close(self) -> int | None:
        """Returns the exit status of the process, if there was one."""
        if self._watcher:
            with self._watcher:
                self._watcher.kill()
        if self._process:
            with contextlib.suppress(OSError, psutil.Error), self._process:
                for process in self._family():
                    process.kill()
        status = self._process.wait() if self._process else None
        self._process = self._watcher = None
        return status

    def _family(self) -> list[psutil.Process]:
        # On Windows a virtual environment's python is a launcher, and its child does the work.
        assert self._process
        process = psutil.Process(self._process.pid)
        return [*(process.children() if os.name == "nt" else []), process]

    def _start(self) -> None:
        home = str(Path(__file__).parents[2])
        boot = f"import sys; sys.path.append({home!r}); from {__package__}.serving import serve; serve(sys.argv[1])"
        self._process = process = _python("-P", "-c", boot, self._module, stdout=subprocess.PIPE)
        self._watcher = _python("-I", "-S", "-c", _WATCH, str(process.pid), stdout=subprocess.DEVNULL)
        self._lines = lines = queue.SimpleQueue[bytes]()

        def read() -> None:
            with contextlib.suppress(ValueError, OSError):
                for line in process.stdout or ():
                    lines.put(line)
            lines.put(b"")

        try:
            threading.Thread(target=read, daemon=True).start()
        except RuntimeError as error:
            raise OSError("no room for a thread") from error

    def _run_trials(self) -> None:
        for trial in self._trials:
            outcome = self._exchange(trial, None)
            if outcome.get("cause") == "memory":
                raise EOFError
            if not outcome.get("value"):
                raise self._broken(outcome.get("error", "a wrong verdict on a known case"))

    def _value(self, outcome: Json) -> Any:
        if "value" in outcome:
            return outcome["value"]
        if outcome["cause"] == "machine":
            raise self._broken(outcome["error"])
        self._run_trials()
        raise OverLimit if outcome["cause"] == "memory" else CheckRaised(outcome["error"])

    def _broken(self, symptom: str) -> RunStopped:
        return RunStopped(
            f"The {self._module} scorer failed with {symptom}. No reply is lost. Free some memory if it is short, "
            "or else reinstall devicemark with its dependencies, then run this again."
        )

    def _exchange(self, call: Call, seconds: float | None) -> Json:
        """A trial has no `seconds`, and no limits: what it uses is not an answer's doing."""
        assert self._process and self._process.stdin
        process = self._family()[0]
        deadline = sum(process.cpu_times()[:2]) + (seconds or 0)
        ceiling = process.memory_info().rss + MAX_EXTRA_BYTES
        self._process.stdin.write(json.dumps(call).encode() + b"\n")
        self._process.stdin.flush()
        for _ in range(_STALLED_SECONDS * 20):
            try:
                line = self._lines.get(timeout=0.05)
            except queue.Empty:
                if seconds and (sum(process.cpu_times()[:2]) > deadline or process.memory_info().rss > ceiling):
                    raise OverLimit from None
                continue
            if not line.endswith(b"\n"):
                break
            outcome: Json = json.loads(line)
            return outcome
        raise EOFError


def _python(*words: str, stdout: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, *words], stdin=subprocess.PIPE, stdout=stdout, stderr=subprocess.DEVNULL)
