"""A GGUF on a phone or a board. It runs as an app would run it, one request at a time, and each is timed."""

import shlex
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from devicemark.core.events import Events, Finished
from devicemark.core.request import TokenRequest
from devicemark.devices.connection import connect
from devicemark.devices.device import SERVER_PORT, Device, DeviceServer
from devicemark.devices.facts import Facts, read_facts
from devicemark.devices.sensors import energy
from devicemark.devices.shell import ScriptFailed, Shell
from devicemark.runtimes.http.errors import Rejected, Transient
from devicemark.runtimes.http.own_server import ServerProcess
from devicemark.runtimes.llama_cpp.backend import GgufBackend
from devicemark.runtimes.llama_cpp.device_build import PROGRAM, DeviceBuild, how_to_get_one
from devicemark.runtimes.llama_cpp.program import Program, hardware_settings
from devicemark.runtimes.llama_cpp.server import LlamaServer
from devicemark.runtimes.local import BackendArguments
from devicemark.runtimes.trial import Trial
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.reporter import Reporter

_RUNTIME = "runtime"
_WARM_UP_PROMPT, _WARM_UP_TOKENS = "Count from one to twenty, in words. " * 4, 4
# `backend` is the one that holds a device. A command's models take turns, since each needs the device to itself.
_holder = threading.local()


class DeviceProgram(Program):
    def __init__(self, device: Callable[[], Device], facts: Facts, arguments: BackendArguments) -> None:
        given = arguments.runtime.llama_server
        self._device, self._facts, self._reporter = device, facts, arguments.reporter
        self._build = DeviceBuild(given, facts) if given else None
        self.cpu_only = arguments.runtime.device == "cpu"

    def serve(self, model: Path, arguments: list[str], key: str) -> tuple[ServerProcess, int]:
        path = f"{self._device().folder}/{model.as_posix()}"
        command = self._command(["--model", path, "--port", str(SERVER_PORT), *arguments], {"LLAMA_API_KEY": key})
        server = DeviceServer(self._device(), command)
        return server, server.port

    def _output_of(self, flag: str) -> str:
        command = self._command([flag], {})
        try:
            return self._device().shell.run(f"({command})", 120)
        except ScriptFailed as error:
            if flag != "--help":
                return ""
            raise DevicemarkError(
                f"This llama-server does not start on the device ({error.why}). {how_to_get_one(self._facts)}"
            ) from None

    def _command(self, arguments: list[str], variables: dict[str, str]) -> str:
        settings = [f"{name}={shlex.quote(value)}" for name, value in (hardware_settings() | variables).items()]
        steps = ["for name in $(env | sed -n 's/^\\(LLAMA_ARG_[A-Z0-9_]*\\)=.*/\\1/p'); do unset $name; done"]
        if self._is_copied:
            folder = f'"$PWD/{_RUNTIME}"'
            settings += [f'LD_LIBRARY_PATH={folder}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"']
            settings += [f"ADSP_LIBRARY_PATH={folder}"]
        steps += (f"export {setting}" for setting in settings)
        program = f"./{_RUNTIME}/{PROGRAM}" if self._is_copied else PROGRAM
        return "; ".join([*steps, f"exec {shlex.join([program, *arguments])}"])

    @cached_property
    def _is_copied(self) -> bool:
        """The build that was given comes first, then the one that was last copied, then the device's own."""
        device, build = self._device(), self._build
        if build and device.stamp_of(_RUNTIME) != build.sha256:
            with tempfile.TemporaryDirectory(prefix="devicemark-") as scratch:
                build.write_archive(archive := Path(scratch, "runtime.tar"))
                self._reporter.say(f"Copying {PROGRAM} to the device ({archive.stat().st_size / 1e6:,.0f} MB).")
                device.unpack(archive, _RUNTIME, build.sha256)
        if device.stamp_of(_RUNTIME):
            return True
        if device.shell.run(f"command -v {PROGRAM}; :"):
            return False
        raise DevicemarkError(f"{self._facts.name} has no {PROGRAM} yet. {how_to_get_one(self._facts)}")


class DeviceGgufBackend(GgufBackend):
    def __init__(self, arguments: BackendArguments) -> None:
        if (arguments.runtime.batch_size or 1) > 1:
            raise DevicemarkError("With --on, items run one at a time, so that each is timed. Leave out --batch-size.")
        self._connection = connect(arguments.runtime.on or "")
        self._held: Device | None = None
        with closing(Shell(self._connection)) as shell:
            self._facts = read_facts(shell)
        super().__init__(replace(arguments, runtime=replace(arguments.runtime, batch_size=1)))
        self.encode, self.decode = self._explained()(self.encode), self._explained()(self.decode)
        flags = self.info.flags | {"on": self._connection.public_address}
        suffixes = (*self.info.suffixes, f"on-{'-'.join(self._facts.name.replace('/', ' ').split())}")
        self.info = replace(self.info, device=self._facts.name, suffixes=suffixes, flags=flags)

    @property
    def device(self) -> Device:
        if not self._held:
            if other := getattr(_holder, "backend", None):
                other.close()
            self._held = Device(self._connection, self.reporter)
            _holder.backend = self
        return self._held

    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        with self._explained():
            client = self._server(max(request.max_length for request in requests)).client
            with closing(client.generate(requests, take_readings=self.device.readings)) as events:
                for event in events:
                    yield event
                    # A request over a dead connection may never end.
                    if not isinstance(event, Finished):
                        self.device.lease.check()

    def trial(self, prompt: list[int], decoded: int) -> Trial:
        with self._explained():
            return super().trial(prompt, decoded)

    def describe(self) -> Json:
        with self._explained():
            described, drawn = super().describe(), energy(self.device.samples)
        return described | ({"energy": drawn} if drawn else {})

    def hardware(self) -> Json:
        return self._facts.hardware

    def resident_bytes(self) -> int:
        return self._held.lease.peak_bytes if self._held else 0

    def close(self) -> None:
        super().close()
        held, self._held = self._held, None
        if held:
            held.close()
        if getattr(_holder, "backend", None) is self:
            _holder.backend = None

    def _open_program(self) -> Program:
        return DeviceProgram(lambda: self.device, self._facts, self.arguments)

    def _start(self, slots: int, context: int) -> LlamaServer:
        self._check_memory(context)
        flags, folder = self._flags, f"models/{str(self.info.sha256)[:16]}"
        # llama.cpp finds a split model's parts by the ends of their names.
        parts = [f"-{nth:05}-of-{len(self.weight_files):05}" for nth in range(1, len(self.weight_files) + 1)]
        names = [f"{folder}/model{part if len(parts) > 1 else ''}.gguf" for part in parts]
        self.device.install(dict(zip(names, self.weight_files, strict=True)))
        self.reporter.say(f"Starting llama-server on {self._facts.name}, with {self._file.path.name}.")
        server = LlamaServer(self._program, Path(names[0]), slots, context, flags, self.reporter)
        try:
            # The first request builds caches, and would be slower than the rest.
            server.client.trial(server.client.encode(_WARM_UP_PROMPT), _WARM_UP_TOKENS)
            _warn_if_asleep(self.device, self.reporter)
        except BaseException:
            server.close()
            raise
        return server

    def _check_memory(self, context: int) -> None:
        shape, total = self._file.shape, self._facts.memory_bytes
        # For other models the size of the cache is only an upper bound.
        needed = self.bytes_on_disk() + shape.token_bytes * context * shape.full_attention
        need = f"The model and its cache for {context:,} tokens need {needed / 1e6:,.0f} MB or more"
        if total and needed > total:
            raise DevicemarkError(
                f"{need}, and {self._facts.name} has {total / 1e6:,.0f}. Use a smaller model or quantization, or "
                "lower --max-tokens."
            )
        if (free := self.device.available_memory()) and needed > free:
            self.reporter.warn(f"{need}, and {free / 1e6:,.0f} are free. The system may slow or kill the server.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """A request that fails says only that nothing answered. The device knows why."""
        try:
            yield
        except (Transient, Rejected) as error:
            if self.device.lease.server_is_running():
                raise
            raise RunStopped(
                "llama-server has ended on the device, where the system may have killed it for its memory. Every "
                "finished reply is kept, and nothing was scored as wrong. Close other apps, and give the same command."
            ) from error


def _warn_if_asleep(device: Device, reporter: Reporter) -> None:
    if device.sample().readings.awake is False:
        reporter.warn("The phone is asleep, which slows it. To time it as it is used, wake it and keep its screen on.")
