"""Child processes that never outlive this one, even after `kill -9`."""

import json
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from subprocess import DEVNULL, PIPE
from typing import IO

from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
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


def find_python(given: str | None, variable: str, purpose: str) -> str:
    """Accepts a virtual environment's folder too. Symlinks are not resolved, as they point outside the environment."""
    named = os.path.expanduser(given or os.environ.get(variable) or sys.executable)
    for path in (f"{named}/bin/python", f"{named}/Scripts/python.exe", named):
        if python := shutil.which(path):
            return python
    raise DevicemarkError(f"There is no Python at {named}, {purpose}")


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


class Process(subprocess.Popen[bytes]):
    """Runs in a new process group, so that Ctrl-C does not reach it and its own children are stopped with it."""

    def __init__(
        self, command: list[str], env: dict[str, str] | None = None, piped: bool = False, keep_log: bool = True
    ) -> None:
        """If `piped`, lines are written to it and read from it, and only its stderr is logged."""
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
                stdin=PIPE if piped else DEVNULL,
                stdout=PIPE if piped else log,
                stderr=log,
                env=env,
                process_group=watchdog.pid,
                creationflags=_WINDOWS_GROUP,
            )
            stack.enter_context(self)
            stack.callback(self._kill_group, watchdog)
            assert watchdog.stdin
            os.write(watchdog.stdin.fileno(), b"%d" % self.pid)
            if piped:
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

    def write_line(self, line: str) -> None:
        """If the process has ended, the next `read_line` says so."""
        assert self.stdin
        with suppress(OSError):
            self.stdin.write(line.encode() + b"\n")
            self.stdin.flush()

    def read_line(self, seconds: float | None = None) -> str:
        """Raises TimeoutError after `seconds`, and EOFError if the process has closed its output."""
        try:
            line = self._lines.get(timeout=seconds)
        except queue.Empty:
            raise TimeoutError from None
        if not line.endswith(b"\n"):
            self._lines.put(b"")
            raise EOFError
        return line.decode(errors="replace").rstrip("\r\n")

    def send(self, message: object) -> None:
        self.write_line(json.dumps(message))

    def receive(self, seconds: float | None = None) -> Json:
        message: Json = json.loads(self.read_line(seconds))
        return message

    def is_running(self) -> bool:
        return self.poll() is None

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

    def close(self) -> None:
        """For one that has nothing to save. A server's clean shutdown would wait for its running requests."""
        self.stop(grace_seconds=0)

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
