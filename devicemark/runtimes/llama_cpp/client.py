"""llama-server's own API, in token ids."""

import functools
import json
from collections.abc import Sequence
from contextlib import closing
from typing import Literal
from urllib.parse import urlencode

from pydantic import BaseModel, Field, NonNegativeInt

from devicemark.core.events import Events, Finished, Generated
from devicemark.core.reply import Reply
from devicemark.core.request import TokenRequest
from devicemark.runtimes.http.endpoint import Endpoint
from devicemark.runtimes.http.pool import Batch, OnTokens, Pool
from devicemark.runtimes.http.token_api import TokenIds, Tokenized, served_reply
from devicemark.runtimes.llama_cpp.progress import LiveCount
from devicemark.support.data import Json
from devicemark.support.reporter import Reporter

# A GGUF or the server's flags may carry other defaults, so every sampler is named.
BASIC_GREEDY: Json = {
    "temperature": 0,
    "top_k": 1,
    "seed": 0,
    "repeat_penalty": 1.0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}
GREEDY = BASIC_GREEDY | {
    "dry_multiplier": 0,
    "xtc_probability": 0,
    "typical_p": 1.0,
    "dynatemp_range": 0,
    "mirostat": 0,
}
# Some builds parse even this reply as chat, and answer 500 if it holds a stray byte. This parser reads nothing.
_NO_PARSER = json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0})
_OPTIONS = GREEDY | {"samplers": ["top_k"], "return_tokens": True, "cache_prompt": False, "chat_parser": _NO_PARSER}


class _SlotSettings(BaseModel):
    n_ctx: NonNegativeInt = 0


class Props(BaseModel):
    """The page `/props`. A router's own has only the role: each of its models has another."""

    default_generation_settings: _SlotSettings | None = None
    role: str = ""
    total_slots: NonNegativeInt = 0
    model_path: str = ""
    chat_template: str = ""
    bos_token: str = ""
    eos_token: str = ""
    build_info: str = ""

    @property
    def context(self) -> int | None:
        return (self.default_generation_settings.n_ctx or None) if self.default_generation_settings else None


class _Text(BaseModel):
    content: str


class _Completion(BaseModel):
    tokens: TokenIds = Field(min_length=1)
    stop_type: Literal["eos", "word", "limit"]
    model: str | None = None


class LlamaClient:
    def __init__(self, endpoint: Endpoint, reporter: Reporter, model: str | None = None) -> None:
        """`model` chooses among a router's."""
        self._endpoint, self._reporter, self._model = endpoint, reporter, {"model": model} if model else {}
        self.token_id = functools.cache(self._token_id)

    def encode(self, text: str, add_special: bool = False) -> list[int]:
        body = self._model | {"content": text, "add_special": add_special, "parse_special": True}
        return self._endpoint.post("/tokenize", body, Tokenized.model_validate).tokens

    def decode(self, ids: list[int]) -> str:
        return self._endpoint.post("/detokenize", self._model | {"tokens": ids}, _Text.model_validate).content

    def start_token(self) -> int | None:
        """The server is asked, since it adds a BOS for some tokenizers whose header says nothing of one."""
        first = self.encode("a", add_special=True)[0]
        return None if first == self.encode("a")[0] else first

    def ping(self) -> str | None:
        """One token. Returns the model's name."""
        return self._complete({"prompt": "a", "n_predict": 1}).model

    def generate(
        self, requests: Sequence[TokenRequest], concurrency: int, context: int | None = None, polls: bool = True
    ) -> Events[TokenRequest]:
        stops = [self.decode([token]) for token in requests[0].stop_ids]
        ending = {"stop": stops, "preserved_tokens": stops, "ignore_eos": not stops}
        count = LiveCount(self._endpoint, f"/slots?{urlencode(self._model)}".removesuffix("?"))

        def attempt(request: TokenRequest, on_tokens: OnTokens) -> Reply:
            done = self._complete(ending | {"prompt": request.prompt, "n_predict": request.max_tokens})
            return served_reply(request, done.tokens, done.stop_type == "limit", done.model)

        fitting = (context or 0) // max(request.max_length for request in requests)
        batch = Batch(requests, attempt, self.ping, count.poll if polls else lambda: None, fitting)
        with closing(Pool(self._endpoint, concurrency, self._reporter).generate(batch)) as events:
            for event in events:
                if isinstance(event, Finished):
                    yield Generated(count.reply_ended(event.reply.generated_tokens or 0))
                yield event

    def _complete(self, body: Json) -> _Completion:
        body = _OPTIONS | self._model | body
        return self._endpoint.exchange("/completion", body, lambda events: _Completion.model_validate(next(events)))

    def _token_id(self, token: str) -> int | None:
        ids = self.encode(token)
        return ids[0] if len(ids) == 1 else None
