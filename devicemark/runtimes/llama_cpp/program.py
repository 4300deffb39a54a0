"""The llama-server program: its flags, the GPUs that it can use, and starting it."""

import os
import re
import shutil
import subprocess
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path

from devicemark.runtimes.http.own_server import ServerProcess
from devicemark.support.errors import DevicemarkError
from devicemark.support.machine import nvidia_gpu
from devicemark.support.process import Process, free_port

PROGRAM_VARIABLE = "DEVICEMARK_LLAMA_SERVER"
# A line of `--list-devices`. A CPU library, such as BLAS, is listed with no memory.
_GPU = re.compile(r"^\s*(\w+): ([\w ()+,.-]{1,80}?) \([1-9]\d* MiB(?:, (\d+) MiB free)?", re.MULTILINE)


def find_program(given: str | None) -> str:
    named = given or os.environ.get(PROGRAM_VARIABLE)
    if program := shutil.which(os.path.expanduser(named or "llama-server")):
        return program
    raise DevicemarkError(
        f"A GGUF needs llama.cpp's llama-server, and {f'{named} is not a program' if named else 'it is not on PATH'}. "
        "Install it (`brew install llama.cpp`, `winget install llama.cpp` or "
        f"`conda install -c conda-forge llama.cpp`), or give its path with --llama-server or {PROGRAM_VARIABLE}."
    )


def hardware_settings() -> dict[str, str]:
    """llama-server reads its settings, including sampling, from variables. Only these are passed on."""
    names = ("LLAMA_ARG_THREADS", "LLAMA_ARG_N_GPU_LAYERS", "LLAMA_ARG_DEVICE")
    return {name: os.environ[name] for name in names if name in os.environ}


class Program(ABC):
    cpu_only: bool

    @abstractmethod
    def serve(self, model: Path, arguments: list[str], key: str) -> tuple[ServerProcess, int]:
        """Returns the server and its port on this machine."""

    @cached_property
    def usage(self) -> str:
        return self._output_of("--help")

    @cached_property
    def gpus(self) -> list[tuple[str, int]]:
        """The name of each, and its free bytes before the model is loaded."""
        if self.cpu_only or os.environ.get("LLAMA_ARG_N_GPU_LAYERS") == "0":
            return []
        chosen = os.environ.get("LLAMA_ARG_DEVICE")
        listed = _GPU.findall(self._output_of("--list-devices"))
        return [(gpu, int(free or 0) << 20) for name, gpu, free in listed if not chosen or name in chosen.split(",")]

    @abstractmethod
    def _output_of(self, flag: str) -> str: ...


class LocalProgram(Program):
    def __init__(self, given: str | None, cpu_only: bool) -> None:
        self.path, self.cpu_only = find_program(given), cpu_only

    @property
    def unused_gpu(self) -> str | None:
        """An NVIDIA GPU that this build cannot use, unless the user chose the devices."""
        is_chosen = self.cpu_only or {"LLAMA_ARG_N_GPU_LAYERS", "LLAMA_ARG_DEVICE"} & os.environ.keys()
        return None if is_chosen or self.gpus else nvidia_gpu()

    def serve(self, model: Path, arguments: list[str], key: str) -> tuple[ServerProcess, int]:
        port, others = free_port(), {name: value for name, value in os.environ.items() if "LLAMA_ARG_" not in name}
        command = [self.path, "--model", str(model), "--port", str(port), *arguments]
        return Process(command, others | hardware_settings() | {"LLAMA_API_KEY": key}), port

    def _output_of(self, flag: str) -> str:
        return subprocess.run([self.path, flag], capture_output=True, text=True, errors="replace").stdout
