"""A private llama-server, here or on a device."""

from functools import partial
from pathlib import Path

from devicemark.runtimes.http.own_server import OwnServer
from devicemark.runtimes.http.pool import Pool
from devicemark.runtimes.llama_cpp.client import LlamaClient, Props
from devicemark.runtimes.llama_cpp.program import Program
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter

# Given if the build supports them: no silent shrinking of the context, and no copies of old prompts in memory.
_OPTIONAL_FLAGS = (["--fit", "off"], ["--cache-ram", "0"], ["--no-context-shift"], ["--no-webui"], ["--no-kv-unified"])
# Even with no layers on a GPU, llama.cpp runs the prefill there unless it is given no device.
_CPU_FLAGS = (["--n-gpu-layers", "0"], ["--device", "none"])


class LlamaServer(OwnServer):
    def __init__(
        self, program: Program, model: Path, slots: int, context: int, extra: list[str], reporter: Reporter
    ) -> None:
        """Each slot gets `context` tokens."""
        self.slots, self.context = slots, context
        arguments = ["--host", "127.0.0.1", "--parallel", str(slots), "--ctx-size", str(slots * context), *extra]
        flags = (*_OPTIONAL_FLAGS, *_CPU_FLAGS) if program.cpu_only else _OPTIONAL_FLAGS
        arguments += [word for flag in flags if flag[0] in program.usage for word in flag]
        super().__init__(partial(program.serve, model, arguments), partial(_failure, model))
        self.client = LlamaClient(Pool(self.endpoint, reporter, slots), Props())


def _failure(model: Path, log: str) -> DevicemarkError:
    lines = log.splitlines()
    why = next((line for line in lines if "error" in line.lower()), lines[-1] if lines else "no output")
    return DevicemarkError(
        f"llama-server could not load {model.name} ({why.strip()[:300]}). Check that the file is complete, update "
        "llama.cpp, or lower --batch-size if memory is short."
    )
