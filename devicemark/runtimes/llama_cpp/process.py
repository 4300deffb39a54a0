"""A private llama-server on a free loopback port."""

import os
import re
import secrets
import socket
from pathlib import Path

from devicemark.runtimes.http.endpoint import Endpoint
from devicemark.runtimes.http.errors import Rejected, Transient
from devicemark.runtimes.http.pool import Pool
from devicemark.runtimes.llama_cpp.client import LlamaClient, Props
from devicemark.runtimes.llama_cpp.program import Program
from devicemark.support.errors import DevicemarkError
from devicemark.support.process import Process
from devicemark.support.reporter import Reporter
from devicemark.support.retry import retry

_START_SECONDS = 900
# llama-server reads settings, including sampling, from these variables. Only the hardware settings are passed on.
_HIDDEN_SETTING = re.compile(r"LLAMA_ARG_(?!(THREADS|N_GPU_LAYERS|DEVICE)$)")
# Given if the build supports them: no silent shrinking of the context, and no copies of old prompts in memory.
_OPTIONAL_FLAGS = (["--fit", "off"], ["--cache-ram", "0"], ["--no-context-shift"], ["--no-webui"], ["--no-kv-unified"])
# Even with no layers on a GPU, llama.cpp runs the prefill there unless it is given no device.
_CPU_FLAGS = (["--n-gpu-layers", "0"], ["--device", "none"])


class LlamaProcess(Process):
    def __init__(
        self, program: Program, model: Path, slots: int, context: int, extra: list[str], reporter: Reporter
    ) -> None:
        """Each slot gets `context` tokens."""
        self.slots, self.context, self._model_name = slots, context, model.name
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            port = listener.getsockname()[1]
        key = secrets.token_hex(16)
        self.endpoint = Endpoint(f"http://127.0.0.1:{port}", key, is_alive=lambda: self.poll() is None)
        self.client = LlamaClient(Pool(self.endpoint, reporter, slots), Props())
        command = [program.path, "--model", str(model), "--host", "127.0.0.1", "--port", str(port)]
        command += ["--parallel", str(slots), "--ctx-size", str(slots * context), *extra]
        flags = (*_OPTIONAL_FLAGS, *_CPU_FLAGS) if program.cpu_only else _OPTIONAL_FLAGS
        command += [word for flag in flags if flag[0] in program.usage for word in flag]
        environment = {name: value for name, value in os.environ.items() if not _HIDDEN_SETTING.match(name)}
        super().__init__(command, environment | {"LLAMA_API_KEY": key})

    def wait_until_ready(self) -> None:
        def is_running(error: Exception, tries: int) -> bool:
            return self.poll() is None

        try:
            retry(lambda: self.endpoint.request("/health", None, dict, timeout=10), _START_SECONDS, is_running, 0.1)
        except (Transient, Rejected):
            lines = self.log().splitlines()
            why = next((line for line in lines if "error" in line.lower()), lines[-1] if lines else "no output")
            raise DevicemarkError(
                f"llama-server could not load {self._model_name} ({why.strip()[:300]}). Check that the file is "
                "complete, update llama.cpp, or lower --batch-size if memory is short."
            ) from None

    def close(self) -> None:
        # It has nothing to save, and a clean shutdown would wait for the running requests.
        self.stop(grace_seconds=0)
        self.endpoint.close()
