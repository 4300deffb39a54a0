"""A GGUF file, on a llama-server that we start and stop."""

import re
from collections.abc import Sequence
from functools import cached_property

from devicemark.chat.template import Vocabulary
from devicemark.core.events import Events
from devicemark.core.request import TokenRequest
from devicemark.core.sampling import SETTINGS
from devicemark.runtimes.http.endpoint import Endpoint
from devicemark.runtimes.llama_cpp.client import Props
from devicemark.runtimes.llama_cpp.gguf_file import GgufFile
from devicemark.runtimes.llama_cpp.program import LocalProgram, Program
from devicemark.runtimes.llama_cpp.server import LlamaServer
from devicemark.runtimes.local import BackendArguments, LocalBackend
from devicemark.runtimes.trial import Trial
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, counted
from devicemark.support.machine import available_memory

_BUILD = re.compile(r"b\d+-[0-9a-f]+")


class GgufBackend(LocalBackend):
    sampling_settings, has_own_sampler = SETTINGS, True

    def __init__(self, arguments: BackendArguments) -> None:
        super().__init__(arguments)
        runtime = arguments.runtime
        if runtime.device not in (None, "auto", "cpu"):
            raise DevicemarkError("llama-server picks its own GPU. With a GGUF, use --device cpu or leave it out.")
        self._program = self._open_program()
        self._file = file = GgufFile(arguments.model)
        self.vocabulary, self.context, self.weight_files = file.vocabulary, file.context, file.shards
        self._running: LlamaServer | None = None
        self.encode = lambda text: self._server().client.encode(text)
        self.decode = lambda ids: self._server().client.decode(ids)
        self.info = file.info()

    @staticmethod
    def read_vocabulary(arguments: BackendArguments) -> Vocabulary:
        return GgufFile(arguments.model).vocabulary

    def start_token(self) -> int | None:
        return self._server().client.start_token()

    def load(self) -> None:
        self._server()

    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        server = self._server(max(request.max_length for request in requests), len(requests))
        return server.client.generate(requests)

    def trial(self, prompt: list[int], decoded: int) -> Trial:
        trial = self._server(len(prompt) + decoded + 1).client.trial(prompt, decoded)
        return trial._replace(memory_bytes=self.memory_in_use())

    def describe(self) -> Json:
        server = self._server()
        props = server.endpoint.get("/props", Props.model_validate)
        build = props.build_info if props and _BUILD.fullmatch(props.build_info) else None
        settings = {"slots": server.slots, "context_per_slot": server.context, "flags": self._flags}
        # Older builds use a GPU only when told to, and log that they did not.
        gpus = [] if "offloaded 0/" in server.process.log() else [name for name, _ in self._program.gpus]
        return {"llama_cpp": build, "device": ", ".join(gpus) or "cpu", **settings}

    def memory_in_use(self) -> int:
        return self._server().process.memory_in_use()

    def endpoint(self, longest: int) -> Endpoint:
        """The endpoint of a server whose context holds `longest` tokens."""
        return self._server(longest).endpoint

    def close(self) -> None:
        self._stop()

    def _open_program(self) -> Program:
        program = LocalProgram(self.arguments.runtime.llama_server, cpu_only=self.arguments.runtime.device == "cpu")
        if gpu := program.unused_gpu:
            self.reporter.say(f"This run is on the CPU. To use the {gpu}, install a CUDA or Vulkan build of llama.cpp.")
        return program

    @cached_property
    def _flags(self) -> list[str]:
        # Checking a draft is a batch too, and rounds as one.
        drafts = self.arguments.drafts and self.arguments.runtime.batch_size != 1
        return self._file.shape.fast_flags(not self._program.gpus, drafts, self._program.usage)

    @cached_property
    def _free_bytes(self) -> int:
        """Measured when a server is about to start, since another model of the command may be loaded by then."""
        vars(self._program).pop("gpus", None)
        free = sum(free for _, free in gpus) if (gpus := self._program.gpus) else available_memory()
        return int((free - self.bytes_on_disk()) * self.memory_share)

    def _server(self, longest: int = 0, prompts: int = 1) -> LlamaServer:
        """It first starts with one slot, to tokenize, and is restarted when a job needs more slots or context."""
        needed = max(longest, min(self.arguments.first_context, self.context or 2**31))
        context = (needed // 256 + 1) * 256
        slots = min(self.arguments.runtime.batch_size or self._fitting_slots(context), prompts)
        if self._running is None or self._running.context <= longest or self._running.slots < slots:
            self._stop()
            self._running = self._start(slots, context)
        return self._running

    def _fitting_slots(self, context: int) -> int:
        return self._file.shape.slots(context, self._free_bytes, on_cpu=not self._program.gpus)

    def _start(self, slots: int, context: int) -> LlamaServer:
        self.reporter.say(f"Starting llama-server on {self._file.path.name}, with {counted(slots, 'slot')}.")
        return LlamaServer(self._program, self.weight_files[0], slots, context, self._flags, self.reporter)

    def _stop(self) -> None:
        if self._running:
            self._running.close()
            self._running = None
            vars(self).pop("_free_bytes", None)
