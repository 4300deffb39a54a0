"""The model given with --model. Its template, stop tokens and weights are never taken from a run folder."""

import random
from collections import defaultdict
from functools import cached_property

from devicemark.chat.profile import chat_template, read_profile
from devicemark.core.item import ReplyId
from devicemark.core.options import ModelOptions, RuntimeOptions, TeacherForcingOptions
from devicemark.core.result import Result
from devicemark.runtimes import open_local
from devicemark.runtimes.artifact import runtime_for
from devicemark.runtimes.llama_cpp.backend import GgufBackend
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter
from devicemark.verifier.teacher_forcing.on_llama_cpp import LlamaCppPredictor
from devicemark.verifier.teacher_forcing.search import Predictor
from devicemark.verifier.teacher_forcing.text import Tokenizer


class ReferenceModel:
    """Its weights are loaded when the first reply is checked."""

    def __init__(self, options: TeacherForcingOptions, reporter: Reporter) -> None:
        model = ModelOptions(options.model or "", options.revision, options.trust_remote_code)
        runtime = runtime_for(model.model, model.revision)
        _require_logits(runtime)
        dtype = options.dtype if runtime == "gguf" else options.dtype or "float32"
        how = RuntimeOptions(dtype=dtype, device=options.device, llama_server=options.llama_server)
        self.backend = open_local(model, how, reporter)
        self.info, self.reporter = self.backend.info, reporter
        _require_logits(self.info.backend)
        self.template = chat_template(self.backend.vocabulary, self.info.model)
        self.profile = read_profile(self.template, self.backend.vocabulary)
        if not self.token_ids(self.profile.stop_tokens):
            raise DevicemarkError(f"{self.info.model} names no end token. Set its `eos_token`.")
        self._sample_size = options.sample
        self._sort_keys: dict[ReplyId, float] = defaultdict(random.SystemRandom().random)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.backend.encode, self.backend.decode)

    @cached_property
    def predictor(self) -> Predictor:
        if isinstance(self.backend, GgufBackend):
            return LlamaCppPredictor(self.backend)
        from devicemark.runtimes.transformers import TransformersBackend
        from devicemark.verifier.teacher_forcing.on_engine import EnginePredictor

        assert isinstance(self.backend, TransformersBackend)
        return EnginePredictor(self.backend.engine, self.backend.check_tokens)

    def token_ids(self, tokens: tuple[str, ...]) -> tuple[int, ...]:
        return self.backend.vocabulary.token_ids(tokens)

    def sample(self, results: list[Result]) -> list[Result]:
        """Unseeded, so that a forger cannot predict the sample. Runs of one battery get the same items."""
        chosen = set(sorted((result.id for result in results), key=self._sort_keys.__getitem__)[: self._sample_size])
        return [result for result in results if result.id in chosen]

    def close(self) -> None:
        vars(self).pop("predictor", None)
        self.backend.close()


def _require_logits(runtime: str | None) -> None:
    if runtime not in (None, "transformers", "gguf"):
        remedy = "Give --model a model in Hugging Face's layout, or a GGUF."
        raise DevicemarkError(f"Replies cannot be checked on {runtime}. {remedy}")
