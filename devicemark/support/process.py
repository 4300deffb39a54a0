"""Child processes that never outlive this one, even after `kill -9`."""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from subprocess import DEVNULL, PIPE
from typing import IO

from devicemark.support.data import Json
from devicemark.support.machine import resident_bytes

# The watchdog's input closes when our process ends in any way. It then kills its own process group, which the child
# joined as it started. Windows cannot kill a group, so there it kills the child by its pid.
_WATCHDOG = """
import os, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
pid = sys.stdin.read()
os.kill(int(pid), 9) if os.name == "nt" else os.killpg(0, 9)
"""
_WINDOWS_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


class Process(subprocess.Popen[bytes]):
    """Runs in a new process group, so that Ctrl-C does not reach it and its own children are stopped with it."""

    def __init__(
        self, command: list[str], env: dict[str, str] | None = None, json_lines: bool = False, keep_log: bool = True
    ) -> None:
        """With `json_lines`, its input and output are for `send` and `receive`, and only its stderr is logged."""
        self._lines = queue.SimpleQueue[bytes]()
        with ExitStack() as stack:
            self._log = log = tempfile.TemporaryFile() if keep_log else open(os.devnull, "r+b")  # noqa: SIM115
            stack.enter_context(log)
            watch = [sys.executable, "-I", "-S", "-c", _WATCHDOG]
            watchdog = subprocess.Popen(
                watch, stdin=PIPE, stdout=log, stderr=log, process_group=0, creationflags=_WINDOWS_GROUP
            )
            stack.enter_context(watchdog)
            super().__init__(
                command,
                stdin=PIPE if json_lines else DEVNULL,
                stdout=PIPE if json_lines else log,
                stderr=log,
                env=env,
                process_group=watchdog.pid,
                creationflags=_WINDOWS_GROUP,
            )
            stack.enter_context(self)
            stack.callback(self._kill_group, watchdog)
            assert watchdog.stdin
            os.write(watchdog.stdin.fileno(), b"%d" % self.pid)
            if json_lines:
                # Only a thread can wait on a pipe with a timeout on Windows.
                try:
                    threading.Thread(target=self._read_lines, args=[self.stdout], daemon=True).start()
                except RuntimeError as error:
                    raise OSError("no memory for a thread") from error
                self.stdout = None
            self.wait_until_ready()
            self._cleanup = stack.pop_all()

    def wait_until_ready(self) -> None:
        """The last step of starting. If a subclass raises here, the process is killed."""

    def send(self, message: object) -> None:
        """If the process has ended, the next `receive` says so."""
        assert self.stdin
        with suppress(OSError):
            self.stdin.write(json.dumps(message).encode() + b"\n")
            self.stdin.flush()

    def receive(self, seconds: float | None = None) -> Json:
        """Raises TimeoutError after `seconds`, and EOFError if the process has closed its output."""
        try:
            line = self._lines.get(timeout=seconds)
        except queue.Empty:
            raise TimeoutError from None
        if not line.endswith(b"\n"):
            self._lines.put(b"")
            raise EOFError
        message: Json = json.loads(line)
        return message

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def memory_in_use(self) -> int:
        return resident_bytes(self.pid)

    def describe_exit(self) -> str:
        status = self.wait()
        return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"

    def stop(self, grace_seconds: float = 2) -> int:
        """Terminates it, then kills whatever is left of its group. Returns its exit status."""
        with suppress(OSError, subprocess.TimeoutExpired), self._cleanup:
            self.terminate()
            self.wait(grace_seconds)
        return self.wait()

    def _kill_group(self, watchdog: subprocess.Popen[bytes]) -> None:
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(watchdog.pid, signal.SIGKILL)
        self.kill()
        watchdog.kill()

    def _read_lines(self, output: IO[bytes]) -> None:
        with suppress(OSError), output:
            for line in output:
                self._lines.put(line)
        self._lines.put(b"")
