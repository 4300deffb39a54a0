"""The model that reads, which is the user's choice. Its template, stop tokens and weights owe nothing to a folder."""

import random
from collections import defaultdict
from functools import cached_property

from devicemark.chat.profile import chat_template, read_profile
from devicemark.core.item import ItemId
from devicemark.core.options import ModelOptions, ReplayOptions, RuntimeOptions
from devicemark.core.result import Result
from devicemark.runtimes import open_local
from devicemark.runtimes.artifact import runtime_for
from devicemark.runtimes.llama_cpp.backend import GgufBackend
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter
from devicemark.verifier.replay.on_llama_cpp import LlamaCppReader
from devicemark.verifier.replay.reader import Reader
from devicemark.verifier.replay.spelling import Tokenizer


class ReadingModel:
    """Its weights are loaded when the first reply is read."""

    def __init__(self, options: ReplayOptions, reporter: Reporter) -> None:
        model = ModelOptions(options.model or "", options.revision, options.trust_remote_code)
        runtime = runtime_for(model.model, model.revision)
        if runtime not in (None, "transformers", "gguf"):
            raise _cannot_read(runtime)
        dtype = options.dtype if runtime == "gguf" else options.dtype or "float32"
        how = RuntimeOptions(dtype=dtype, device=options.device, llama_server=options.llama_server)
        self.backend = open_local(model, how, reporter)
        self.info, self.reporter = self.backend.info, reporter
        if self.info.backend not in ("transformers", "gguf"):
            raise _cannot_read(self.info.backend)
        self.template = chat_template(self.backend.vocabulary, self.info.model)
        self.profile = read_profile(self.template, self.backend.vocabulary)
        if not self.token_ids(self.profile.stop_tokens):
            raise DevicemarkError(f"{self.info.model} names no end token. Set its `eos_token`.")
        self._sample = options.sample
        self._lots: dict[ItemId, float] = defaultdict(random.SystemRandom().random)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.backend.encode, self.backend.decode)

    @cached_property
    def reader(self) -> Reader:
        if isinstance(self.backend, GgufBackend):
            return LlamaCppReader(self.backend)
        from devicemark.runtimes.transformers import TransformersBackend
        from devicemark.verifier.replay.on_engine import EngineReader

        assert isinstance(self.backend, TransformersBackend)
        return EngineReader(self.backend.engine, self.backend.check_tokens)

    def token_ids(self, tokens: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(one for one in map(self.backend.vocabulary.token_id, tokens) if one is not None)

    def draw(self, rows: list[Result]) -> list[Result]:
        """By the system's randomness, which no folder's author can foresee. Runs of one battery get the same items."""
        drawn = {row.id for row in sorted(rows, key=lambda row: self._lots[row.id])[: self._sample]}
        return [row for row in rows if row.id in drawn]

    def close(self) -> None:
        vars(self).pop("reader", None)
        self.backend.close()


def _cannot_read(runtime: str) -> DevicemarkError:
    return DevicemarkError(
        f"Replies cannot be read on {runtime}. Give --model a model in Hugging Face's layout, or a GGUF."
    )
