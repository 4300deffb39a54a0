"""The right to drive a device, which one command has at a time.

The lock is a file on the device, so it holds between computers too. Its shell can outlive a pulled cable by hours, so
the holder also proves that it is there, by a count that it keeps raising.
"""

import itertools
import secrets
import shlex
import threading
import time
from contextlib import suppress

from devicemark.devices.connection import INCOMING, Connection
from devicemark.devices.facts import bytes_in
from devicemark.devices.shell import ScriptFailed, Shell
from devicemark.support.errors import DevicemarkError, RunStopped

_BEAT_SECONDS, _BEATS_MISSED = 1.0, 10
_STATE = {"lock": "cat lock", "has_shell": "read owner shell <lock && kill -0 $shell && echo yes", "beat": "cat beat"}
# After a reboot the recorded pid may be another program's, so its command line is checked.
# The shell ends when its input does. A hang-up at that moment would cut `release` short.
_FUNCTIONS = r"""
is_running() {
  read pid 2>/dev/null <server.pid || return
  { xargs -0 echo </proc/$pid/cmdline || ps -ww -o args= -p $pid; } 2>/dev/null | grep -q /devicemark/models/
}
stop_server() {
  if is_running; then kill -9 $pid; fi
  for try in 1 2 3 4 5 6 7 8 9 10; do is_running || break; sleep 0.5; done
  rm -f server.pid
}
is_ours() { read owner shell 2>/dev/null <lock && [ "$owner" = "$token" ]; }
release() { if is_ours; then stop_server; rm -f lock beat; fi; }
memory() { is_running && { grep '^Vm' /proc/$pid/status || echo "VmRSS: $(ps -o rss= -p $pid) kB"; } 2>/dev/null; :; }
trap release EXIT
trap '' HUP PIPE
"""


class Lease:
    """If the connection closes in any way, the device's shell stops the server and removes the lock."""

    def __init__(self, connection: Connection) -> None:
        self._shell, self._ended = Shell(connection), threading.Event()
        self._failure: RunStopped | None = None
        # Of the server that is running, or that ran last.
        self.peak_bytes = 0
        try:
            self._shell.run(f"mkdir -p {connection.folder} && cd {connection.folder}")
            self._shell.run(f"token={secrets.token_hex(8)}{_FUNCTIONS}")
            self._acquire()
            threading.Thread(target=self._keep, daemon=True).start()
            self._run(f"stop_server; rm -f {INCOMING}")
        except BaseException:
            self.close()
            raise

    def check(self) -> None:
        """Raises if the connection or the lock has been lost."""
        if self._failure:
            raise self._failure

    def server_is_running(self) -> bool:
        return self._run("if is_running; then echo yes; fi") == "yes"

    def stop_server(self) -> None:
        self._run("stop_server")
        self.peak_bytes = 0

    def measure_memory(self) -> int:
        """Android compresses memory into swap, which the kernel's own peak leaves out."""
        lines = (line.partition(":") for line in self._run("memory").splitlines())
        sizes = {name: bytes_in(size) or 0 for name, _, size in lines}
        self.peak_bytes = max(self.peak_bytes, sizes.get("VmHWM", 0), sizes.get("VmRSS", 0) + sizes.get("VmSwap", 0))
        return self.peak_bytes

    def close(self) -> None:
        self._ended.set()
        with suppress(DevicemarkError):
            self._shell.run("release", 10)
        self._shell.close()

    def _run(self, script: str) -> str:
        try:
            return self._shell.run(f"is_ours && {{ {script}; }}")
        except ScriptFailed:
            raise RunStopped(
                "Another command has taken the device, or its files were removed. Every finished reply is kept. "
                "Give the same command again once the device is free."
            ) from None

    def _acquire(self) -> None:
        first = now = self._shell.ask(_STATE)
        for _ in range(_BEATS_MISSED):
            if not now["has_shell"] or now != first:
                break
            time.sleep(_BEAT_SECONDS)
            now = self._shell.ask(_STATE)
        if not now["has_shell"] or now == first:
            clear = f'[ "$(cat lock 2>/dev/null)" != {shlex.quote(now["lock"])} ] || rm -f lock'
            with suppress(ScriptFailed):
                # Of two commands that start together, only one can create the file.
                self._shell.run(f'{clear}; (set -C; echo "$token $$" >lock)')
                return
        raise DevicemarkError("Another command is driving this device, and two would spoil both. Wait for it to end.")

    def _keep(self) -> None:
        try:
            for beat in itertools.count():
                self._run(f"echo {beat} >beat")
                self.measure_memory()
                if self._ended.wait(_BEAT_SECONDS):
                    return
        except RunStopped as failure:
            self._failure = failure
