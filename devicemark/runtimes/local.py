"""The base class of the runtimes in `table.RUNTIMES`, whose model files we read and load ourselves."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil

from devicemark.chat.template import Vocabulary
from devicemark.core.events import Events, Finished
from devicemark.core.options import ModelOptions, RuntimeOptions
from devicemark.core.protocol import PROTOCOL_CAP
from devicemark.core.request import TokenRequest
from devicemark.core.sampling import SETTINGS
from devicemark.runtimes.adapter_files import AdapterFiles, is_adapter
from devicemark.runtimes.base import TokenBackend
from devicemark.runtimes.model_files import ModelFiles
from devicemark.runtimes.trial import Trial, time_reply
from devicemark.support import machine
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter


@dataclass(frozen=True)
class BackendArguments:
    model: ModelOptions
    runtime: RuntimeOptions
    reporter: Reporter
    # The most tokens in a reply, for a runtime that sizes its context when it starts.
    cap: int = PROTOCOL_CAP
    # Whether speculative decoding is allowed. `speed` measures without it.
    drafts: bool = True
    tokenizer: str | None = None
    in_memory: ModelFiles | None = None

    @cached_property
    def checkpoint(self) -> ModelFiles:
        """The model's files, if they are in Hugging Face's layout."""
        return self.in_memory or open_files(self.model, self.runtime.backend)

    @property
    def first_context(self) -> int:
        """The context to start a runtime with before the prompts' lengths are known."""
        return self.cap + 1280


def open_files(model: ModelOptions, backend: str | None = None) -> ModelFiles:
    """A whole model or a PEFT adapter, in Hugging Face's layout."""
    if not is_adapter(model.model, model.revision):
        return ModelFiles(model.model, model.revision, model.trust_remote_code)
    if backend not in (None, "transformers", "vllm"):
        raise DevicemarkError(f"{model.model} is a PEFT adapter, for transformers or vLLM only. Leave out --backend.")
    return AdapterFiles(model.model, model.revision, model.trust_remote_code)


class LocalBackend(TokenBackend):
    """A subclass's constructor sets `TokenBackend`'s attributes from the small files, and loads no weights."""

    weight_files: list[Path]
    # Its part of the memory for KV caches, where several models are loaded at once. Set it before loading.
    memory_share = 1.0

    def __init__(self, arguments: BackendArguments) -> None:
        self.arguments, self.reporter = arguments, arguments.reporter

    @staticmethod
    def read_vocabulary(arguments: BackendArguments) -> Vocabulary:
        """Neither hashes the weights nor starts the runtime."""
        return arguments.checkpoint.vocabulary

    def load_model(self) -> Any:
        """Returns whatever holds the weights, which is then `model` until `close`."""

    @cached_property
    def model(self) -> Any:
        return self.load_model()

    def load(self) -> None:
        _ = self.model

    def close(self) -> None:
        vars(self).pop("model", None)

    def bytes_on_disk(self) -> int:
        return sum(path.stat().st_size for path in self.weight_files)

    def memory_in_use(self) -> int:
        """In bytes, of the process or the device that holds the model."""
        return int(psutil.Process().memory_info().rss)

    def hardware(self) -> Json:
        """Of the machine that holds the model."""
        return machine.hardware()

    def resident_bytes(self) -> int:
        """What a run takes of that machine's memory. It is called from another thread, and loads nothing."""
        return machine.resident_bytes()

    def trial(self, prompt: list[int], decoded: int) -> Trial:
        memory = 0

        def watched() -> Events[TokenRequest]:
            nonlocal memory
            for event in self.generate([TokenRequest(prompt, 1 + decoded)]):
                # The cache is freed when the generator ends.
                if isinstance(event, Finished):
                    memory = self.memory_in_use()
                yield event

        return time_reply(watched(), len(prompt))._replace(memory_bytes=memory)


class CheckpointBackend(LocalBackend):
    """For a model in Hugging Face's layout."""

    sampling_settings = SETTINGS

    def __init__(self, arguments: BackendArguments) -> None:
        super().__init__(arguments)
        self.files = files = arguments.checkpoint
        self.vocabulary, self.context = files.vocabulary, files.context
        self.encode, self.decode = files.encode, files.decode

    def bytes_on_disk(self) -> int:
        return self.files.bytes_on_disk()
