"""The llama-server program: its path, its flags, and the GPUs that it can use."""

import os
import re
import shutil
import subprocess
from functools import cached_property

from devicemark.support.errors import DevicemarkError
from devicemark.support.machine import nvidia_gpu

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


class Program:
    def __init__(self, given: str | None, cpu_only: bool) -> None:
        self.path, self.cpu_only = find_program(given), cpu_only

    @cached_property
    def usage(self) -> str:
        return self._output_of("--help")

    @property
    def unused_gpu(self) -> str | None:
        """An NVIDIA GPU that this build cannot use, unless the user chose the devices."""
        is_chosen = self.cpu_only or {"LLAMA_ARG_N_GPU_LAYERS", "LLAMA_ARG_DEVICE"} & os.environ.keys()
        return None if is_chosen or self.gpus else nvidia_gpu()

    @cached_property
    def gpus(self) -> list[tuple[str, int]]:
        """The name of each, and its free bytes before the model is loaded."""
        if self.cpu_only or os.environ.get("LLAMA_ARG_N_GPU_LAYERS") == "0":
            return []
        chosen = os.environ.get("LLAMA_ARG_DEVICE")
        listed = _GPU.findall(self._output_of("--list-devices"))
        return [(gpu, int(free or 0) << 20) for name, gpu, free in listed if not chosen or name in chosen.split(",")]

    def _output_of(self, flag: str) -> str:
        return subprocess.run([self.path, flag], capture_output=True, text=True, errors="replace").stdout
