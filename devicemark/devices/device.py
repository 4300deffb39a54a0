"""A device that this command holds: its files, the one server that runs there, and its readings."""

import re
import shlex
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from devicemark.core.timing import Readings
from devicemark.devices.connection import INCOMING, Connection
from devicemark.devices.facts import bytes_in
from devicemark.devices.lease import Lease
from devicemark.devices.sensors import Sample, take_sample
from devicemark.devices.shell import Shell
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter

# Only one server runs on a device, so its port can be fixed, and a forward that was left behind can be recognised.
SERVER_PORT = 28734
# Writing gigabytes out to a memory card takes minutes.
_WRITE_SECONDS = 900
_SPARE_BYTES = 50 * 10**6


class Device:
    def __init__(self, connection: Connection, reporter: Reporter) -> None:
        """Takes the lock, and clears what an earlier command left behind."""
        self.connection, self._reporter = connection, reporter
        # Since the server started.
        self.samples: list[Sample] = []
        with ExitStack() as stack:
            self.lease = stack.enter_context(closing(Lease(connection)))
            self.shell = stack.enter_context(closing(Shell(connection)))
            self.folder = self.shell.run(f"cd {connection.folder} && pwd")
            self._cleanup = stack.pop_all()

    def install(self, files: dict[str, Path]) -> None:
        """Copies those that it lacks. The keys are paths in its folder, which must name their contents."""
        sizes = self.shell.ask({name: f"wc -c <{shlex.quote(name)}" for name in files})
        missing = {name: file for name, file in files.items() if sizes[name] != str(file.stat().st_size)}
        self._check_space(sum(file.stat().st_size for file in missing.values()))
        for name, file in missing.items():
            self._reporter.say(f"Copying {file.name} to the device ({file.stat().st_size / 1e6:,.0f} MB).")
            path = shlex.quote(name)
            self._receive(file, f'mkdir -p "$(dirname {path})" && mv -f {INCOMING} {path}')

    def unpack(self, archive: Path, folder: str, stamp: str) -> None:
        """Replaces that folder. `stamp_of` then gives the stamp, but only if all of it arrived."""
        self._check_space(2 * archive.stat().st_size)
        steps = [f"rm -rf {folder}", f"mkdir {folder}", f"tar -xf {INCOMING} -C {folder}", f"rm {INCOMING}", "sync"]
        self._receive(archive, " && ".join([*steps, f"echo {stamp} >{folder}/.stamp"]))

    def stamp_of(self, folder: str) -> str:
        return self.shell.run(f"cat {folder}/.stamp 2>/dev/null; :")

    def available_memory(self) -> int | None:
        return bytes_in(self.shell.run("grep MemAvailable /proc/meminfo 2>/dev/null; :"))

    def sample(self) -> Sample:
        self.samples.append(take_sample(self.shell))
        return self.samples[-1]

    def readings(self) -> Readings:
        """None is worth a reply, so a connection that is lost here is left for the next request to find."""
        readings = Readings()
        with suppress(DevicemarkError):
            readings = self.sample().readings.model_copy()
            self.lease.measure_memory()
        if self.lease.peak_bytes:
            readings.peak_memory_mb = round(self.lease.peak_bytes / 1e6)
        return readings

    def close(self) -> None:
        self._cleanup.close()

    def _receive(self, file: Path, then: str) -> None:
        self.connection.copy(file)
        # Without `sync`, a reboot could leave a file of the right size and the wrong contents.
        self.shell.run(f"sync && [ $(wc -c <{INCOMING}) = {file.stat().st_size} ] && {then}", _WRITE_SECONDS)

    def _check_space(self, needed: int) -> None:
        free = re.search(r"(\d+)\s+\d+%", self.shell.run("df -Pk . 2>/dev/null; :")) if needed else None
        if free and int(free[1]) * 1024 < needed + _SPARE_BYTES:
            raise DevicemarkError(
                f"The device has {int(free[1]) * 1024 / 1e6:,.0f} MB free, and this needs "
                f"{(needed + _SPARE_BYTES) / 1e6:,.0f}. Free some space. To remove the models of earlier runs: "
                f"{self.connection.typed_shell} rm -r {self.connection.folder}/models"
            )


class DeviceServer:
    """A `ServerProcess` on a device. `port` leads to it from this machine."""

    def __init__(self, device: Device, command: str) -> None:
        """`command` is a script that ends in `exec`, with a path in the device's `models` among its arguments."""
        self._device, self._cleanup = device, ExitStack()
        device.samples.clear()
        # The pause lets `exec` happen before anything looks at the command line.
        device.shell.run(f"({command}) >server.log 2>&1 & echo $! >server.pid; sleep 0.2")
        self._cleanup.callback(device.lease.stop_server)
        self.port = self._cleanup.enter_context(device.connection.forward(SERVER_PORT))

    def is_running(self) -> bool:
        self._device.connection.check_forward()
        with suppress(DevicemarkError):
            return self._device.lease.server_is_running()
        return False

    def log(self) -> str:
        return self._device.shell.run("head -n 2000 server.log")

    def memory_in_use(self) -> int:
        return self._device.lease.measure_memory()

    def close(self) -> None:
        with suppress(DevicemarkError):
            self._cleanup.close()
