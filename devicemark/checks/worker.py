"""A process for checks that may never end. It is timed from outside, since signals fail in threads and on Windows."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from devicemark.support.data import Json
from devicemark.support.errors import RunStopped
from devicemark.support.process import Process

_MAX_EXTRA_BYTES = 2**30
_STALLED_SECONDS, _POLLS_A_SECOND = 300, 20
# The exit statuses of a stack overflow: signals, and two codes on Windows. A kill is none of these.
_CRASHES = {-getattr(signal, name) for name in ("SIGSEGV", "SIGBUS", "SIGILL", "SIGABRT") if hasattr(signal, name)}
_CRASHES |= {0xC00000FD, 0xC0000005}
_ROOT = str(Path(__file__).parents[2])
_SERVE = f"import sys; sys.path.append({_ROOT!r}); from {__package__}.serving import serve; serve(sys.argv[1])"
# A function's name and its arguments.
Call = tuple[str, list[Any]]


class OverLimit(Exception):
    """The check used up its processor time, its memory or its stack."""


class CheckRaised(Exception):
    """The check raised on this input, in a process that still passes its self-tests."""


class Worker:
    """Calls functions of one module in `checks`. Each new process must first return true for all of `self_tests`."""

    def __init__(self, module: str, self_tests: list[Call]) -> None:
        self._module, self._self_tests = module, self_tests
        self._process: Process | None = None

    def call(self, function: str, arguments: list[Any], seconds: float = _STALLED_SECONDS) -> Any:
        """`seconds` is processor time, so a busy machine does not turn a right answer into a timeout."""
        return self._with_restart(lambda: self._value(self._exchange((function, arguments), seconds)))

    def self_test(self, *more: Call) -> None:
        """Runs the self-tests. Every later process must pass the added ones too."""
        self._self_tests = [*self._self_tests, *(test for test in more if test not in self._self_tests)]
        self._with_restart(self._run_self_tests)

    def close(self) -> int | None:
        """Returns the exit status of the process, if there was one."""
        process, self._process = self._process, None
        return process.stop() if process else None

    def _with_restart(self, work: Callable[[], Any]) -> Any:
        """Only an input that crashes two healthy processes is to blame. Any other death is the machine's failure."""
        crashes = 0
        for _ in range(2):
            was_healthy = False
            try:
                if self._process is None:
                    command = [sys.executable, "-P", "-c", _SERVE, self._module]
                    self._process = Process(command, piped=True, keep_log=False)
                    self._run_self_tests()
                was_healthy = True
                return work()
            except (EOFError, OSError, psutil.Error):
                if self.close() in _CRASHES and was_healthy:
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

    def _run_self_tests(self) -> None:
        for test in self._self_tests:
            outcome = self._exchange(test, None)
            if outcome.get("cause") == "memory":
                raise EOFError
            if not outcome.get("value"):
                raise self._broken(outcome.get("error", "a wrong verdict on a known case"))

    def _value(self, outcome: Json) -> Any:
        if "value" in outcome:
            return outcome["value"]
        if outcome["cause"] == "machine":
            raise self._broken(outcome["error"])
        self._run_self_tests()
        raise OverLimit if outcome["cause"] == "memory" else CheckRaised(outcome["error"])

    def _broken(self, symptom: str) -> RunStopped:
        return RunStopped(
            f"The {self._module} scorer failed with {symptom}. No reply is lost. Free some memory if it is short, "
            "or else reinstall devicemark with its dependencies, then run this again."
        )

    def _exchange(self, call: Call, seconds: float | None) -> Json:
        """A self-test has no `seconds` and no limits, since no answer is to blame for what it uses."""
        assert self._process
        usage = psutil.Process(self._process.pid)
        if os.name == "nt":
            # A virtual environment's python is a launcher, and its child does the work.
            usage = next(iter(usage.children()), usage)
        cpu_limit = sum(usage.cpu_times()[:2]) + (seconds or 0)
        memory_limit = usage.memory_info().rss + _MAX_EXTRA_BYTES
        self._process.send(call)
        for _ in range(_STALLED_SECONDS * _POLLS_A_SECOND):
            with contextlib.suppress(TimeoutError):
                return self._process.receive(1 / _POLLS_A_SECOND)
            if seconds and (sum(usage.cpu_times()[:2]) > cpu_limit or usage.memory_info().rss > memory_limit):
                raise OverLimit
        raise TimeoutError
