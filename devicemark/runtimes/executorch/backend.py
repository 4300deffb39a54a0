"""ExecuTorch, with our own decoding loop, because its TextLLMRunner takes only text and miscounts tokens."""

import itertools
from dataclasses import replace
from pathlib import Path

from devicemark.chat.template import Vocabulary
from devicemark.core.request import TokenRequest
from devicemark.runtimes.artifact import SingleFile
from devicemark.runtimes.executorch.process import WorkerProcess, find_executorch
from devicemark.runtimes.executorch.program import read_program
from devicemark.runtimes.local import BackendArguments
from devicemark.runtimes.model_files import ModelFiles
from devicemark.runtimes.unbatched import Tokens, UnbatchedBackend, thread_count
from devicemark.support.data import Json, json_hash
from devicemark.support.errors import DevicemarkError
from devicemark.support.machine import available_memory

# Output layers are often padded, and some tokenizers have a few extra tokens.
_VOCABULARY_SLACK = 0.05
_PYTHON_BYTES = 2**29
# Each sequence reads all the weights for each token, so memory bandwidth soon limits the speed.
_MAX_WORKERS = 4


def _tokenizer_files(arguments: BackendArguments) -> ModelFiles:
    model, tokenizer = arguments.model, arguments.tokenizer
    remedy = "Give --tokenizer the Hub id or the folder of the model that was exported."
    if not tokenizer:
        raise DevicemarkError(f"A .pte holds no tokenizer and no chat template. {remedy}")
    if Path(tokenizer).expanduser().is_file():
        raise DevicemarkError(f"{tokenizer} is one file, and the chat template and end tokens are in others. {remedy}")
    try:
        files = ModelFiles(tokenizer, None, model.trust_remote_code)
        _ = files.vocabulary
    except DevicemarkError as error:
        reason = str(error).partition(" Check ")[0]
        raise DevicemarkError(f"{reason} {remedy}") from error
    return files


class ExecuTorchBackend(UnbatchedBackend):
    def __init__(self, arguments: BackendArguments) -> None:
        super().__init__(arguments)
        self._python = find_executorch(arguments.runtime.executorch_python)
        files, artifact = _tokenizer_files(arguments), SingleFile(arguments.model, ".pte")
        self._path, self.weight_files = artifact.path, [artifact.path]
        self._program = program = read_program(artifact.path)
        # Each sequence has a process, which holds the file's weights and a repacked copy.
        fitting = available_memory() // (2 * self.bytes_on_disk() + program.working_bytes + _PYTHON_BYTES)
        self.sequences_at_once = arguments.runtime.batch_size or max(1, min(thread_count(), _MAX_WORKERS, fitting))
        self._workers: dict[int, WorkerProcess] = {}
        tokens = files.tokenizer.get_vocab()
        if abs(len(tokens) - program.vocabulary_size) > _VOCABULARY_SLACK * program.vocabulary_size:
            raise DevicemarkError(
                f"{files.name} has {len(tokens):,} tokens, and {artifact.name} has {program.vocabulary_size:,}. "
                "Give --tokenizer the model that was exported."
            )
        self.vocabulary, self.context = files.vocabulary, program.context
        self.encode, self.decode = files.encode, files.decode
        info = artifact.file_info("executorch", program.dtype, program.quantization)
        self.info = replace(info, tokenizer_sha256=json_hash(tokens))

    @staticmethod
    def read_vocabulary(arguments: BackendArguments) -> Vocabulary:
        return _tokenizer_files(arguments).vocabulary

    def load_model(self) -> WorkerProcess:
        self.reporter.say(f"Loading {self._path.name} with ExecuTorch.")
        return self._worker(0)

    def next_tokens(self, request: TokenRequest, slot: int) -> Tokens:
        worker, prompt, chunk = self._worker(slot), request.prompt, self._program.chunk
        for start in range(0, len(prompt), chunk):
            ids = prompt[start : start + chunk]
            count = len(ids) if self._program.all_positions else 1
            is_last = start + chunk >= len(prompt)
            token = worker.next_token(ids, list(range(start, start + count)), request.draws if is_last else None)
        for position in itertools.count(len(prompt)):
            yield token
            token = worker.next_token([token], [position], request.draws, position - len(prompt) + 1)

    def describe(self) -> Json:
        settings = {"threads": thread_count(), "sequences_at_once": self.sequences_at_once, "context": self.context}
        return {**self.model.settings, "device": "cpu", **settings}

    def memory_in_use(self) -> int:
        return sum(worker.memory_in_use() for worker in self._workers.values())

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].stop()
        super().close()

    def _worker(self, slot: int) -> WorkerProcess:
        """A worker that has failed is replaced."""
        if slot not in self._workers or self._workers[slot].returncode is not None:
            threads = max(1, thread_count() // self.sequences_at_once)
            self._workers[slot] = WorkerProcess(self._python, self._path, threads)
        return self._workers[slot]
