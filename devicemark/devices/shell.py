"""A shell on a device that stays open. Scripts keep to what mksh, dash, toybox and macOS all have."""

import secrets
import threading

from devicemark.devices.connection import Connection, DeviceLost, last_line
from devicemark.support.errors import DevicemarkError
from devicemark.support.process import Process

_SECONDS = 30


class ScriptFailed(DevicemarkError):
    def __init__(self, output: str) -> None:
        self.why = last_line(output) or "no message"
        super().__init__(f"A command failed on the device ({self.why}). Check its free space and permissions.")


class Shell:
    def __init__(self, connection: Connection) -> None:
        self._process, self._turn = Process(connection.shell_command(), piped=True), threading.Lock()
        # Why it can no longer be used.
        self._lost: str | None = None
        try:
            # This also passes over whatever the user's profile prints.
            self.run(":")
        except DeviceLost as error:
            raise DevicemarkError(f"Cannot reach the device ({error.why}). {connection.remedy}") from None

    def run(self, script: str, seconds: float = _SECONDS) -> str:
        """Returns all that it printed."""
        with self._turn:
            if self._lost:
                raise DeviceLost(self._lost)
            try:
                output, status = self._exchange(script, seconds)
            except (EOFError, TimeoutError) as error:
                silence = f"no answer in {seconds:g} seconds" if isinstance(error, TimeoutError) else ""
                self._end(silence or last_line(self._process.log()) or "it was closed")
                raise DeviceLost(str(self._lost)) from None
            except BaseException:
                # The rest of this output would be taken for the next script's.
                self._end("it was interrupted")
                raise
        if status != "0":
            raise ScriptFailed(output)
        return output

    def ask(self, commands: dict[str, str]) -> dict[str, str]:
        """What each command prints, in one exchange. One that the device lacks prints nothing."""
        mark = secrets.token_hex(8)
        output = self.run("".join(f"({command}) 2>/dev/null; echo {mark}\n" for command in commands.values()))
        return dict(zip(commands, map(str.strip, output.split(mark)), strict=False))

    def close(self) -> None:
        self._end("it was closed")

    def _end(self, why: str) -> None:
        self._lost = self._lost or why
        self._process.close()

    def _exchange(self, script: str, seconds: float) -> tuple[str, str]:
        mark, lines = secrets.token_hex(8), []
        self._process.write_line(f"{{ {script}\n}} </dev/null 2>&1; printf '\\n%s %s\\n' {mark} $?")
        while not (line := self._process.read_line(seconds)).startswith(mark):
            lines.append(line)
        return "\n".join(lines).strip(), line.split()[-1]
