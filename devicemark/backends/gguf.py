"""A GGUF file, on a llama-server that we start and stop."""

from dataclasses import replace

from devicemark.backends.base import Identity
from devicemark.backends.gguf_file import GgufFile
from devicemark.backends.llama_client import LlamaClient
from devicemark.backends.llama_process import LlamaProcess, find_program
from devicemark.backends.llama_progress import LiveCount
from devicemark.errors import DevicemarkError
from devicemark.records import Json
from devicemark.reporter import Reporter
from devicemark.settings import Settings
from devicemark.tokens import Job

_SLOTS = 4
# Only the server can count a prompt's tokens, so it starts with this much room for one, and again if that is short.
_PROMPT_ROOM = 1280


class GgufBackend:
    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        if settings.device not in (None, "auto", "cpu"):
            raise DevicemarkError("llama-server picks its own GPU. With a GGUF, use --device cpu or leave it out.")
        self._program = find_program(settings.llama_server)
        self._file = file = GgufFile(settings.model, settings.revision)
        self._settings, self._reporter = settings, reporter
        self._process: LlamaProcess | None = None
        self.vocabulary, self.context = file.vocabulary, file.context
        named = file.quantization.lower() in file.name.lower()
        suffixes = ("gguf",) if named else ("gguf", file.quantization)
        flags = {"model": f"{file.name}:{file.quantization}" if file.commit else file.name, "revision": file.commit}
        self.identity = Identity(
            file.name, "gguf", file.commit, file.sha256(), None, file.quantization, suffixes, flags
        )

    def encode(self, text: str) -> list[int]:
        return LlamaClient(self._server().endpoint).encode(text)

    def decode(self, ids: list[int]) -> str:
        return LlamaClient(self._server().endpoint).decode(ids)

    def load(self) -> None:
        self._server()

    def generate(self, job: Job) -> None:
        server = self._server(job.longest)
        count = LiveCount(server.endpoint, job.on_tokens)
        # Polling would disturb a timing, which nobody watches.
        poll = count.poll if job.is_watched else None
        LlamaClient(server.endpoint).generate(replace(job, on_tokens=count.reply_ended), server.slots, poll)

    def describe(self) -> Json:
        server = self._server()
        build = (server.endpoint.peek("/props") or {}).get("build_info")
        return {"llama_cpp": build, "slots": server.slots, "context_per_slot": server.room}

    def bytes_on_disk(self) -> int:
        return sum(path.stat().st_size for path in self._file.shards)

    def memory_in_use(self) -> int:
        return self._server().memory_in_use()

    def close(self) -> None:
        if self._process:
            self._process.stop()
            self._process = None

    def _server(self, longest: int = 0) -> LlamaProcess:
        if self._process is None or self._process.room <= longest:
            self.close()
            self._reporter.say(f"Starting llama-server on {self._file.path.name}.")
            wanted = max(longest, min(self._settings.max_tokens + _PROMPT_ROOM, self.context or 2**31))
            room = (wanted // 256 + 1) * 256
            on_cpu = ["--n-gpu-layers", "0"] * (self._settings.device == "cpu")
            self._process = LlamaProcess(
                self._program, self._file.shards[0], self._settings.batch_size or _SLOTS, room, on_cpu
            )
        return self._process
