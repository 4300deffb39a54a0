"""Someone else's server on the token route: llama-server and vLLM."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel

from devicemark.chat.template import Template, Vocabulary
from devicemark.core.events import Events
from devicemark.core.reply import Reply
from devicemark.core.request import TokenRequest
from devicemark.runtimes.base import TokenBackend
from devicemark.runtimes.http.openai_api import Usage
from devicemark.runtimes.http.pool import Batch, OnTokens, Pool
from devicemark.runtimes.http.retry import Transient
from devicemark.runtimes.http.token_api import TokenIds, Tokenized, served_reply
from devicemark.runtimes.llama_cpp.client import LlamaClient, Props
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


class _TokenServer(TokenBackend):
    kind: str

    def __init__(self, pool: Pool, context: int | None) -> None:
        self._pool, self.context = pool, context

    def describe(self) -> Json:
        return {"server": self.kind, "concurrency": self._pool.width, "context": self.context}

    def close(self) -> None:
        self._pool.endpoint.close()


class LlamaServerBackend(_TokenServer):
    kind = "llama-server"

    def __init__(self, pool: Pool, model: str, props: Props) -> None:
        super().__init__(pool, props.context)
        self._client = client = LlamaClient(pool.endpoint, pool.reporter, model)
        self.encode, self.decode = client.encode, client.decode
        self.ping = client.ping
        variables = {"bos_token": props.bos_token, "eos_token": props.eos_token}
        template = Template(props.chat_template, {name: token for name, token in variables.items() if token})
        self.vocabulary = Vocabulary(template, (props.eos_token,) if props.eos_token else (), client.token_id)

    def start_token(self) -> int | None:
        return self._client.start_token()

    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        return self._client.generate(requests, self._pool.width, self.context)


class _Choice(BaseModel):
    token_ids: TokenIds | None = None
    finish_reason: Literal["stop", "length"] | None = None


class _Chunk(BaseModel):
    choices: list[_Choice]
    model: str | None = None
    usage: Usage | None = None


class VllmBackend(_TokenServer):
    kind = "vllm"

    def __init__(self, pool: Pool, model: str, context: int | None, files: ModelFiles) -> None:
        super().__init__(pool, context)
        self._model, self.vocabulary, self.encode, self.decode = model, files.vocabulary, files.encode, files.decode
        sample = "Is 1234 a prime? Naïve guess: no.\n"
        body = {"model": model, "prompt": sample, "add_special_tokens": False}
        self._sample = files.encode(sample)
        if pool.endpoint.post("/tokenize", body, Tokenized.model_validate).tokens != self._sample:
            raise DevicemarkError(f"The server's tokenizer is not that of {files.name}. Correct --tokenizer.")

    def ping(self) -> str | None:
        """One token. Returns the model's name."""
        return self._complete(TokenRequest(self._sample, 1), lambda count: None).served_model

    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        return self._pool.generate(Batch(requests, self._complete, self.ping))

    def _complete(self, request: TokenRequest, on_tokens: OnTokens) -> Reply:
        asked = {"prompt": request.prompt, "max_tokens": request.max_tokens, "stop_token_ids": sorted(request.stop_ids)}
        endpoint, body = self._pool.endpoint, _VLLM_OPTIONS | asked | {"model": self._model}
        return endpoint.exchange(f"{endpoint.api}/completions", body, lambda events: _read(request, events, on_tokens))


def _read(request: TokenRequest, events: Iterator[Json], on_tokens: OnTokens) -> Reply:
    ids: list[int] = []
    how = model = counted = None
    for chunk in map(_Chunk.model_validate, events):
        model, counted = chunk.model or model, chunk.usage.completion_tokens if chunk.usage else counted
        for choice in chunk.choices:
            ids += choice.token_ids or ()
            how = choice.finish_reason or how
            on_tokens(len(choice.token_ids or ()))
    if how and not ids:
        raise DevicemarkError("This vLLM does not return token ids. Upgrade it, or use --route chat.")
    if how is None or counted not in (None, len(ids)):
        raise Transient(f"a reply of which only {len(ids)} tokens came")
    return served_reply(request, ids, how == "length", model)
