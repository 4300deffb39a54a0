"""A private llama-server on a free loopback port."""

import functools
import os
import re
import secrets
import socket
import time
from pathlib import Path

from devicemark.runtimes.http.endpoint import Endpoint
from devicemark.runtimes.llama_cpp.program import Program
from devicemark.support.errors import DevicemarkError
from devicemark.support.process import Process

_START_SECONDS = 900
# llama-server reads settings, including sampling, from these variables. Only the hardware settings are passed on.
_HIDDEN_SETTING = re.compile(r"LLAMA_ARG_(?!(THREADS|N_GPU_LAYERS|DEVICE)$)")
# Given if the build supports them: no silent shrinking of the context, and no copies of old prompts in memory.
_OPTIONAL_FLAGS = (["--fit", "off"], ["--cache-ram", "0"], ["--no-context-shift"], ["--no-webui"], ["--no-kv-unified"])
# With no layers on a GPU, llama.cpp still sends it the prompts unless it has no device at all.
_CPU_FLAGS = (["--n-gpu-layers", "0"], ["--device", "none"])


class LlamaProcess(Process):
    def __init__(self, program: Program, model: Path, slots: int, context: int, extra: list[str]) -> None:
        """Each of the slots gets `context` tokens."""
        self.slots, self.context, self._program = slots, context, program
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            port = listener.getsockname()[1]
        key = secrets.token_hex(16)
        self.endpoint = Endpoint(f"http://127.0.0.1:{port}", key, is_alive=lambda: self.poll() is None)
        command = [program.path, "--model", str(model), "--host", "127.0.0.1", "--port", str(port)]
        command += ["--parallel", str(slots), "--ctx-size", str(slots * context), *extra]
        flags = (*_OPTIONAL_FLAGS, *_CPU_FLAGS) if program.cpu_only else _OPTIONAL_FLAGS
        command += [word for flag in flags if flag[0] in program.usage for word in flag]
        environment = {name: value for name, value in os.environ.items() if not _HIDDEN_SETTING.match(name)}
        super().__init__(command, environment | {"LLAMA_API_KEY": key})
        try:
            self._wait_until_ready(model)
        except BaseException:
            self.close()
            raise

    @functools.cached_property
    def device(self) -> str:
        """`cpu`, or the GPUs that hold the model."""
        # Older builds use a GPU only when they are told to, and say so.
        if "offloaded 0/" in self.log():
            return "cpu"
        return ", ".join(name for name, _ in self._program.gpus) or "cpu"

    def close(self) -> None:
        # It has nothing to save, and a clean shutdown would wait for the running requests.
        self.stop(grace_seconds=0)
        self.endpoint.close()

    def _wait_until_ready(self, model: Path) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self.endpoint.peek("/health", dict) is None:
            if self.poll() is not None or time.monotonic() > deadline:
                lines = self.log().splitlines()
                why = next((line for line in lines if "error" in line.lower()), lines[-1] if lines else "no output")
                raise DevicemarkError(
                    f"llama-server could not load {model.name} ({why.strip()[:300]}). Check that the file is whole, "
                    "update llama.cpp, or lower --batch-size if memory is short."
                )
            time.sleep(0.1)
