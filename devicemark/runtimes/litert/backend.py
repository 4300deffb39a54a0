"""LiteRT-LM's raw session, one prompt at a time. It takes and returns text, and counts tokens for itself."""

import math
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from typing import Any

from devicemark.chat.template import Vocabulary
from devicemark.core.events import Events, Failed, Finished, Generated
from devicemark.core.protocol import CAP_SLACK
from devicemark.core.reply import Reply
from devicemark.core.request import TokenRequest
from devicemark.core.sampling import Draws
from devicemark.runtimes.litert.file import LiteRtFile
from devicemark.runtimes.litert.tokenizer import Prompts
from devicemark.runtimes.litert.weight_cache import weight_cache
from devicemark.runtimes.local import BackendArguments, LocalBackend
from devicemark.runtimes.trial import Trial
from devicemark.runtimes.unbatched import damaged_export, thread_count
from devicemark.support import machine
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, first_line, some


class LiteRtBackend(LocalBackend):
    context: int
    context_is_exported = True
    sampling_settings = ("temperature", "top_k", "top_p")
    has_own_sampler = True

    def __init__(self, arguments: BackendArguments) -> None:
        super().__init__(arguments)
        self._file = file = LiteRtFile(arguments.model)
        self._litert_lm, self._prompts = file.litert_lm, Prompts(file.tokenizer, file.start)
        self._engine: Any = None
        self._loaded_context, self._cache_dir, self._cleanup = 0, "", ExitStack()
        self.vocabulary, self.weight_files = file.vocabulary, [file.path]
        self.encode, self.decode = self._prompts.encode, file.tokenizer.decode
        graph, self.context = file.read_graph_and_context()
        self.info = file.file_info("litert", graph.dtype, graph.quantization)

    @staticmethod
    def read_vocabulary(arguments: BackendArguments) -> Vocabulary:
        return LiteRtFile(arguments.model).vocabulary

    def start_token(self) -> int | None:
        return self._file.start

    def load(self, longest: int = 0) -> None:
        context = min(self.context, math.ceil(max(longest, self.arguments.first_context) / 256) * 256)
        if self._engine and self._loaded_context >= context:
            return
        self._unload()
        self.reporter.say(f"Loading {self.info.model} with LiteRT-LM.")
        try:
            # The engine reports token counts only in benchmark mode.
            self._engine = self._litert_lm.Engine(
                str(self._file.path), enable_benchmark=True, **self._settings(context)
            )
            self._loaded_context = context
            with self._session(1) as session:
                session.run_prefill(["One"])
                [score] = session.run_text_scoring(["."]).scores
        except RuntimeError as error:
            raise DevicemarkError(
                f"LiteRT-LM cannot run {self.info.model} on the CPU, for the reason above. Give the generic file, "
                "not one built for an NPU or a GPU, or run: pip install --upgrade litert-lm-api"
            ) from error
        if math.isnan(score):
            raise damaged_export()

    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        if missing := requests[0].stop_ids - set(self._file.stop_ids):
            names = some([self._file.tokenizer.name(token) for token in sorted(missing)])
            raise DevicemarkError(
                f"{self.info.model} ends its turns with {names}, which is not among the file's stop tokens. "
                "Add it to `eos_token_id` in the model's generation_config.json, and export it again."
            )
        self.load(max(request.max_length + 1 for request in requests))
        for request in requests:
            try:
                reply = yield from self._stream(request)
            except RuntimeError as error:
                yield Failed(request, f"LiteRT-LM failed: {first_line(error)}")
            else:
                yield Finished(request, reply)

    def trial(self, prompt: list[int], decoded: int) -> Trial:
        """Uses the runtime's own benchmark, since a session cannot decode past an end token."""
        self._unload()
        benchmark = self._litert_lm.Benchmark(
            str(self._file.path),
            prompt=self.decode(prompt),
            prefill_tokens=len(prompt),
            decode_tokens=decoded,
            **self._settings(max(self._loaded_context, len(prompt) + decoded + 1)),
        )
        with machine.PeakMemory() as memory:
            info = benchmark.run()
        seconds = info.last_decode_token_count / info.last_decode_tokens_per_second
        return Trial(
            len(prompt), info.time_to_first_token_in_second, info.last_decode_token_count, seconds, memory.bytes
        )

    def describe(self) -> Json:
        return {"device": "cpu", "threads": thread_count(), "context": self.context}

    def close(self) -> None:
        self._unload()
        self._cleanup.close()
        self._cache_dir = ""

    def _settings(self, context: int) -> dict[str, Any]:
        self._cache_dir = self._cache_dir or self._cleanup.enter_context(weight_cache())
        return {
            "backend": self._litert_lm.Backend.CPU(thread_count=thread_count()),
            "max_num_tokens": context,
            "cache_dir": self._cache_dir,
            "enable_speculative_decoding": False,
        }

    def _unload(self) -> None:
        if self._engine:
            self._engine.close()
            self._engine = None

    def _session(self, max_tokens: int, draws: Draws | None = None) -> Any:
        settings: Json = {"top_k": 1}
        if draws:
            settings = {"top_k": self._file.tokenizer.size, "top_p": 1.0, "seed": draws.seed} | draws.sampling.settings
        sampler = self._litert_lm.SamplerConfig(**settings)
        return self._engine.create_session(
            apply_prompt_template=False, sampler_config=sampler, max_output_tokens=max_tokens
        )

    def _stream(self, request: TokenRequest) -> Generator[Generated, None, Reply]:
        text, cap = self._prompts.text(request.prompt), request.max_tokens
        pieces: list[str] = []
        # One token past the cap tells a reply that ended there from one that was cut. It also brings out a last "."
        # or "}", which the runtime holds back as the possible start of a stop sequence.
        with self._session(cap + 1, request.draws) as session:
            session.run_prefill([text])
            try:
                for response in session.run_decode_async():
                    pieces.append(response.texts[0])
                    yield Generated(1)
            except BaseException:
                session.cancel_process()
                raise
            info = session.get_benchmark_info()
        count = info.last_decode_token_count
        if count > cap:
            return Reply(self._within_cap(pieces, cap), generated_tokens=cap, capped=True)
        is_full = info.last_prefill_token_count + count >= self._loaded_context
        if is_full and count < cap - CAP_SLACK:
            raise RuntimeError(
                f"the context of {self._loaded_context:,} tokens was full after {count:,} of the reply's"
            )
        return Reply("".join(pieces), generated_tokens=count, capped=is_full)

    def _within_cap(self, pieces: list[str], cap: int) -> str:
        """Removes the text of the token past the cap. A piece is one token, plus any that were held back."""
        tokens = [self._file.tokenizer.encode(piece) for piece in pieces]
        if sum(map(len, tokens)) <= cap:
            return "".join(pieces)
        return "".join(pieces[:-1]) + self.decode(tokens[-1][:-1])
