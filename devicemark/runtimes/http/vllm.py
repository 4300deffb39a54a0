"""vLLM's completions API, in token ids."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel

from devicemark.core.events import Events
from devicemark.core.reply import Reply
from devicemark.core.request import TokenRequest
from devicemark.runtimes.http.errors import Transient
from devicemark.runtimes.http.openai_api import Usage
from devicemark.runtimes.http.pool import Batch, OnTokens, Pool
from devicemark.runtimes.http.token_server import TokenIds, Tokenized, TokenServer, served_reply
from devicemark.runtimes.model_files import ModelFiles
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError

_VLLM_OPTIONS = {
    "temperature": 0,
    "seed": 0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "skip_special_tokens": False,
    "return_token_ids": True,
    "stream": True,
    "stream_options": {"include_usage": True},
}


class _Choice(BaseModel):
    token_ids: TokenIds | None = None
    finish_reason: Literal["stop", "length"] | None = None


class _Chunk(BaseModel):
    choices: list[_Choice]
    model: str | None = None
    usage: Usage | None = None


class VllmBackend(TokenServer):
    kind = "vllm"

    def __init__(self, pool: Pool, model: str, context: int | None, files: ModelFiles) -> None:
        super().__init__(pool, context)
        self._model, self.vocabulary, self.encode, self.decode = model, files.vocabulary, files.encode, files.decode
        sample = "Is 1234 a prime? Naïve guess: no.\n"
        body = {"model": model, "prompt": sample, "add_special_tokens": False}
        self._sample = files.encode(sample)
        if pool.endpoint.post("/tokenize", body, Tokenized.model_validate).tokens != self._sample:
            raise DevicemarkError(f"The server's tokenizer is not that of {files.name}. Correct --tokenizer.")

    def ping(self) -> Reply:
        return self._complete(TokenRequest(self._sample, 1), lambda count: None)

    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        return Batch(self.pool, requests, self._complete, self.ping).run()

    def _complete(self, request: TokenRequest, on_tokens: OnTokens) -> Reply:
        asked = {"prompt": request.prompt, "max_tokens": request.max_tokens, "stop_token_ids": sorted(request.stop_ids)}
        endpoint, body = self.endpoint, _VLLM_OPTIONS | asked | {"model": self._model}
        return endpoint.exchange(f"{endpoint.api}/completions", body, lambda events: _read(request, events, on_tokens))


def _read(request: TokenRequest, events: Iterator[Json], on_tokens: OnTokens) -> Reply:
    ids: list[int] = []
    finish_reason = model = counted = None
    for chunk in map(_Chunk.model_validate, events):
        model, counted = chunk.model or model, chunk.usage.completion_tokens if chunk.usage else counted
        for choice in chunk.choices:
            ids += choice.token_ids or ()
            finish_reason = choice.finish_reason or finish_reason
            on_tokens(len(choice.token_ids or ()))
    if finish_reason and not ids:
        raise DevicemarkError("This vLLM does not return token ids. Upgrade it, or use --route chat.")
    if finish_reason is None or counted not in (None, len(ids)):
        raise Transient(f"a reply of which only {len(ids)} tokens came")
    return served_reply(request, ids, finish_reason == "length", model)
