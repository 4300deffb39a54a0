"""ExecuTorch, by a decoding loop of our own: its TextLLMRunner takes text, and miscounts."""

from dataclasses import replace
from pathlib import Path

from devicemark.chat.template import Vocabulary
from devicemark.runtimes.artifact import SingleFile
from devicemark.runtimes.executorch.process import WorkerProcess, find_python
from devicemark.runtimes.executorch.program import read_program
from devicemark.runtimes.local import BackendArguments
from devicemark.runtimes.model_files import ModelFiles
from devicemark.runtimes.unbatched import RuntimeFailed, Tokens, UnbatchedBackend, thread_count
from devicemark.support.data import Json, json_hash
from devicemark.support.errors import DevicemarkError
from devicemark.support.machine import available_memory

# Makers pad the output layer, and some tokenizers add a few tokens that it lacks.
_VOCABULARY_SLACK = 0.05
_PYTHON_BYTES = 2**29
# Each sequence reads all the weights for each token, so memory bandwidth soon limits the speed.
_MOST_AT_ONCE = 4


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
        self._python = find_python(arguments.runtime.executorch_python)
        files, artifact = _tokenizer_files(arguments), SingleFile(arguments.model, ".pte")
        self._path, self.weight_files = artifact.path, [artifact.path]
        self._program = program = read_program(artifact.path)
        # Each sequence has a process, which holds the file's weights and a repacked copy.
        fitting = available_memory() // (2 * self.bytes_on_disk() + program.working_bytes + _PYTHON_BYTES)
        self.sequences_at_once = arguments.runtime.batch_size or max(1, min(thread_count(), _MOST_AT_ONCE, fitting))
        self._workers: list[WorkerProcess] = []
        self._idle: list[WorkerProcess] = []
        tokens = files.tokenizer.get_vocab()
        if abs(len(tokens) - program.vocabulary_size) > _VOCABULARY_SLACK * program.vocabulary_size:
            raise DevicemarkError(
                f"{files.name} has {len(tokens):,} tokens, and {artifact.name} has {program.vocabulary_size:,}. "
                "Give --tokenizer the model that was exported."
            )
        self.vocabulary, self.context = files.vocabulary, program.context
        self.encode, self.decode = files.encode, files.decode
        info = artifact.file_info("executorch", program.dtype, program.quantization)
        self.info = replace(info, format_1_values={"tokenizer": json_hash(tokens)})

    @staticmethod
    def read_vocabulary(arguments: BackendArguments) -> Vocabulary:
        return _tokenizer_files(arguments).vocabulary

    def load_model(self) -> WorkerProcess:
        self.reporter.say(f"Loading {self._path.name} with ExecuTorch.")
        self._idle.append(self._start_worker())
        return self._idle[0]

    def greedy_tokens(self, prompt: list[int], cap: int) -> Tokens:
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
        settings = {"threads": thread_count(), "sequences_at_once": self.sequences_at_once, "context": self.context}
        return {**self.model.settings, "device": "cpu", **settings}

    def memory_in_use(self) -> int:
        return sum(worker.memory_in_use() for worker in self._workers)

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()
        self._workers, self._idle = [], []
        super().close()

    def _take_worker(self) -> WorkerProcess:
        try:
            return self._idle.pop()
        except IndexError:
            return self._start_worker()

    def _start_worker(self) -> WorkerProcess:
        worker = WorkerProcess(self._python, self._path, max(1, thread_count() // self.sequences_at_once))
        self._workers.append(worker)
        return worker
