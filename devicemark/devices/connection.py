"""The two ways to reach a device. Each can run a shell, copy a file and forward a port."""

import os
import re
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from devicemark.support.errors import DevicemarkError, RunStopped, some
from devicemark.support.process import Process, free_port

# The name that a copied file arrives under, in the connection's folder.
INCOMING = "incoming"
_ADB_SECONDS = 30
_SSH_ADDRESS = re.compile(r"ssh://(?P<host>(?:\w[\w.@+-]*@)?(?:\w[\w.-]*|\[[\w:.%]+\]))(?::(?P<port>\d{1,5}))?/?", re.I)
# It never prompts, gives the device no agent, and notices within 20 seconds that a cable was pulled.
_SSH_SETTINGS = (
    *("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=5", "ServerAliveCountMax=3", "ControlPath=none"),
    *("RequestTTY=no", "RemoteCommand=none", "ForwardAgent=no", "ForwardX11=no"),
)


class DeviceLost(RunStopped):
    def __init__(self, why: str) -> None:
        super().__init__(
            f"The connection to the device was lost ({why}). Every finished reply is kept, and nothing was scored as "
            "wrong. Connect it again, then give the same command."
        )
        self.why = why


class Connection(ABC):
    # Where our files are kept on the device, from where its shell starts. It needs no quotes.
    folder: str
    # For `--on` in a folder's command, with no serial or address.
    public_address: str
    # For messages: what to check if the shell cannot be started, and the start of a command that runs on the device.
    remedy: str
    typed_shell: str

    @abstractmethod
    def shell_command(self) -> list[str]:
        """It runs `sh` on the device. Scripts go to its input, so no other shell parses them."""

    @abstractmethod
    def copy(self, file: Path) -> None:
        """To `INCOMING`."""

    @abstractmethod
    def forward(self, port: int) -> AbstractContextManager[int]:
        """Gives a port of this machine's loopback that leads to that one of the device's."""

    def check_forward(self) -> None:  # noqa: B027
        """Raises if the device has refused to forward. A refusal looks like a server that is still starting."""


def connect(address: str) -> Connection:
    kind, _, serial = address.strip().partition(":")
    if kind.lower() == "adb":
        return Adb(serial or os.environ.get("ANDROID_SERIAL", ""))
    if parts := _SSH_ADDRESS.fullmatch(address.strip()):
        return Ssh(parts["host"], parts["port"])
    # The address is not quoted, since it may hold a password.
    raise DevicemarkError("--on takes adb, adb:SERIAL or ssh://HOST, which may be ssh://USER@HOST:PORT. Give one.")


class Adb(Connection):
    folder, public_address = "/data/local/tmp/devicemark", "adb"
    remedy = "Check that `adb shell` works."

    def __init__(self, serial: str) -> None:
        self._program = _find("adb", "Install Android's platform tools")
        listing = _output([self._program, "devices"], _ADB_SECONDS)
        states = dict(re.findall(r"^(.+?)\t(.+?)\r?$", listing, re.MULTILINE))
        if not serial and len(states) > 1:
            raise DevicemarkError(f"adb sees several devices: {some(list(states))}. Choose one with --on adb:SERIAL.")
        self._serial = serial = serial or next(iter(states), "")
        if serial not in states:
            others = f" {serial}, but it sees {some(list(states))}" if states else ""
            raise DevicemarkError(
                f"adb sees no device{others}. Plug the phone in with USB debugging on, or use `adb connect`."
            )
        if states[serial] != "device":
            raise DevicemarkError(
                f"adb says that the device is {states[serial]}. Unlock it and allow USB debugging, or connect it again."
            )
        self._adb, self.typed_shell = [self._program, "-s", serial], "adb shell"

    def shell_command(self) -> list[str]:
        return [*self._adb, "shell", "sh"]

    def copy(self, file: Path) -> None:
        _output([*self._adb, "push", str(file.resolve()), f"{self.folder}/{INCOMING}"])

    @contextmanager
    def forward(self, port: int) -> Iterator[int]:
        # A command that was killed leaves its forward in adb's server.
        self._remove_forwards(port)
        try:
            yield int(_output([*self._adb, "forward", "tcp:0", f"tcp:{port}"], _ADB_SECONDS))
        finally:
            with suppress(DeviceLost):
                self._remove_forwards(port)

    def _remove_forwards(self, port: int) -> None:
        listing = _output([*self._adb, "forward", "--list"], _ADB_SECONDS)
        for ours in re.findall(rf"^{re.escape(self._serial)} (\S+) tcp:{port}\b", listing, re.MULTILINE):
            _output([*self._adb, "forward", "--remove", ours], _ADB_SECONDS)


class Ssh(Connection):
    folder, public_address = ".cache/devicemark", "ssh://HOST"

    def __init__(self, host: str, port: str | None) -> None:
        destination = [*(["-p", port] if port else []), re.sub(r"[\[\]]", "", host)]
        self._ssh = [_find("ssh", "Install OpenSSH's client"), *(f"-o{setting}" for setting in _SSH_SETTINGS)]
        self._destination, self.typed_shell = destination, " ".join(["ssh", *destination])
        self.remedy = f"Check that `{self.typed_shell}` gives a Unix shell with no question or password: use a key."

    def shell_command(self) -> list[str]:
        return self._command("sh")

    def copy(self, file: Path) -> None:
        with file.open("rb") as content:
            _output(self._command(f"cat > {self.folder}/{INCOMING}"), stdin=content)

    @contextmanager
    def forward(self, port: int) -> Iterator[int]:
        ours = free_port()
        route = f"127.0.0.1:{ours}:127.0.0.1:{port}"
        with closing(Process([*self._ssh, "-oLogLevel=INFO", "-N", "-L", route, *self._destination])) as self._tunnel:
            yield ours

    def check_forward(self) -> None:
        if "administratively prohibited" in (log := self._tunnel.log()):
            raise DevicemarkError("The device's sshd refuses to forward a port. Set `AllowTcpForwarding yes` there.")
        if not self._tunnel.is_running():
            raise DeviceLost(last_line(log) or "ssh ended")

    def _command(self, remote: str) -> list[str]:
        return [*self._ssh, "-oClearAllForwardings=yes", *self._destination, remote]


def last_line(text: str) -> str:
    return "".join(filter(str.isprintable, text.strip().rpartition("\n")[2]))[:300]


def _find(name: str, remedy: str) -> str:
    if program := shutil.which(name):
        return program
    raise DevicemarkError(f"--on needs `{name}`, which is not on PATH. {remedy}.")


def _output(command: list[str], seconds: float | None = None, stdin: IO[bytes] | int = subprocess.DEVNULL) -> str:
    try:
        done = subprocess.run(command, stdin=stdin, capture_output=True, text=True, errors="replace", timeout=seconds)
    except subprocess.TimeoutExpired:
        raise DeviceLost(f"no answer in {seconds} seconds") from None
    if done.returncode:
        raise DeviceLost(last_line(done.stdout + done.stderr) or f"exit status {done.returncode}")
    return done.stdout
