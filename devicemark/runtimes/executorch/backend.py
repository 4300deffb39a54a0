"""ExecuTorch, by a decoding loop of our own: its TextLLMRunner takes text, and miscounts."""

from collections.abc import Generator, Sequence
from pathlib import Path

from devicemark.chat.template import Vocabulary
from devicemark.core.events import Events
from devicemark.core.request import TokenRequest
from devicemark.runtimes.artifact import locate
from devicemark.runtimes.base import ModelInfo
from devicemark.runtimes.executorch.process import WorkerProcess, find_python
from devicemark.runtimes.executorch.program import read_program
from devicemark.runtimes.local import BackendArguments, LocalBackend
from devicemark.runtimes.model_files import ModelFiles
from devicemark.runtimes.one_by_one import (
    RuntimeFailed,
    generate_one_by_one,
    sequences_at_once,
    thread_count,
)
from devicemark.support.data import Json, json_hash
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import file_hash

# Makers pad the output layer, and some tokenizers add a few tokens that it lacks.
_VOCABULARY_SLACK = 0.05
_PYTHON_BYTES = 2**29


def _tokenizer_files(arguments: BackendArguments) -> ModelFiles:
    model, tokenizer = arguments.model, arguments.tokenizer
    cure = "Give --tokenizer the Hub id or the folder of the model that was exported."
    if not tokenizer:
        raise DevicemarkError(f"A .pte holds no tokenizer and no chat template. {cure}")
    if Path(tokenizer).expanduser().is_file():
        raise DevicemarkError(f"{tokenizer} is one file, and the chat template and end tokens are in others. {cure}")
    try:
        files = ModelFiles(tokenizer, None, model.trust_remote_code)
        _ = files.vocabulary
    except DevicemarkError as error:
        reason = str(error).partition(" Check ")[0]
        raise DevicemarkError(f"{reason} {cure}") from error
    return files


class ExecuTorchBackend(LocalBackend):
    context_is_exported = True

    def __init__(self, arguments: BackendArguments) -> None:
        super().__init__(arguments)
        model, runtime = arguments.model, arguments.runtime
        self._python = find_python(runtime.executorch_python)
        files = _tokenizer_files(arguments)
        artifact = locate(model.model, model.revision, ".pte")
        self._path, self.weight_files = artifact.path, [artifact.path]
        self._program = program = read_program(artifact.path)
        # Each sequence has a process, which holds the file's weights and a repacked copy.
        self._at_once = sequences_at_once(runtime, 2 * self.bytes_on_disk() + program.working_bytes + _PYTHON_BYTES)
        self._workers: list[WorkerProcess] = []
        self._idle: list[WorkerProcess] = []
        self._facts: Json = {}
        tokens = files.tokenizer.get_vocab()
        if abs(len(tokens) - program.vocabulary_size) > _VOCABULARY_SLACK * program.vocabulary_size:
            raise DevicemarkError(
                f"{files.name} has {len(tokens):,} tokens, and {artifact.name} has {program.vocabulary_size:,}. "
                "Give --tokenizer the model that was exported."
            )
        self.vocabulary, self.context = files.vocabulary, program.context
        self.encode, self.decode = files.encode, files.decode
        variant = artifact.path.stem if artifact.part else program.quantization
        self.info = ModelInfo(
            artifact.name,
            "executorch",
            artifact.commit,
            file_hash(artifact.path),
            program.dtype,
            program.quantization,
            ("executorch", variant) if variant and variant not in artifact.name else ("executorch",),
            artifact.flags,
            {"tokenizer": json_hash(tokens)},
        )

    @staticmethod
    def read_vocabulary(arguments: BackendArguments) -> Vocabulary:
        return _tokenizer_files(arguments).vocabulary

    def load(self) -> None:
        if not self._facts:
            self.reporter.say(f"Loading {self._path.name} with ExecuTorch.")
            self._idle.append(self._start_worker())
            self._facts = self._idle[0].facts

    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        self.load()
        return generate_one_by_one(requests, self._continuation, self._at_once)

    def _continuation(self, prompt: list[int], cap: int) -> Generator[int, None, None]:
        worker, chunk = self._take_worker(), self._program.chunk

        def feed(ids: list[int], start: int) -> int:
            count = len(ids) if self._program.all_positions else 1
            return worker.next_token(ids, list(range(start, start + count)))

        try:
            for start in range(0, len(prompt), chunk):
                token = feed(prompt[start : start + chunk], start)
            yield token
            for position in range(len(prompt), len(prompt) + cap - 1):
                token = feed([token], position)
                yield token
        except RuntimeFailed:
            # The next prompt gets a new process.
            self._workers.remove(worker)
            worker.stop()
            raise
        finally:
            if worker in self._workers:
                self._idle.append(worker)

    def describe(self) -> Json:
        self.load()
        settings = {"threads": thread_count(), "sequences_at_once": self._at_once, "context": self.context}
        return self._facts | {"device": "cpu"} | settings

    def memory_in_use(self) -> int:
        return sum(worker.memory_in_use() for worker in self._workers)

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()
        self._workers, self._idle, self._facts = [], [], {}

    def _take_worker(self) -> WorkerProcess:
        try:
            return self._idle.pop()
        except IndexError:
            return self._start_worker()

    def _start_worker(self) -> WorkerProcess:
        worker = WorkerProcess(self._python, self._path, max(1, thread_count() // self._at_once))
        self._workers.append(worker)
        return worker
