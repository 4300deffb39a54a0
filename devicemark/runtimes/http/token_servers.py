"""Someone else's server on the token route: llama-server and vLLM."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from devicemark.chat.template import Template, Vocabulary
from devicemark.engine.job import Generation, Job
from devicemark.runtimes.base import Identity
from devicemark.runtimes.http.openai_api import Usage
from devicemark.runtimes.http.pool import Batch, Pool, Tell
from devicemark.runtimes.http.retry import Transient
from devicemark.runtimes.http.token_api import TokenIds, Tokenized, served_generation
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


class _TokenServer:
    kind: str
    # Set once the server has answered, and so said which model it holds.
    identity: Identity

    def __init__(self, pool: Pool, context: int | None) -> None:
        self._pool, self.context = pool, context

    def load(self) -> None:
        """The server holds the model already."""

    def describe(self) -> Json:
        return {"server": self.kind, "concurrency": self._pool.width, "context": self.context}

    def close(self) -> None:
        self._pool.endpoint.close()


class LlamaServerBackend(_TokenServer):
    kind = "llama-server"

    def __init__(self, pool: Pool, model: str, props: Props) -> None:
        super().__init__(pool, props.context)
        self._client = client = LlamaClient(pool.endpoint, pool.reporter, model)
        self.encode, self.decode, self.start_token = client.encode, client.decode, client.start_token
        self.ping = client.ping
        variables = {"bos_token": props.bos_token, "eos_token": props.eos_token}
        template = Template(props.chat_template, {name: token for name, token in variables.items() if token})
        self.vocabulary = Vocabulary(template, (props.eos_token,) if props.eos_token else (), client.token_id)

    def generate(self, job: Job) -> None:
        self._client.generate(job, self._pool.width, self.context)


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
        job = Job([self._sample], 1, frozenset(), lambda generation: None)
        return self._complete(job, 0, lambda count: None).model

    def generate(self, job: Job) -> None:
        batch: Batch[Generation] = Batch(
            len(job.prompts),
            lambda index, tell: self._complete(job, index, tell),
            lambda index, generation: job.on_reply(generation),
            job.on_failure,
            job.on_tokens,
            self.ping,
        )
        self._pool.run(batch)

    def _complete(self, job: Job, index: int, tell: Tell) -> Generation:
        asked = {"prompt": job.prompts[index], "max_tokens": job.cap(index), "stop_token_ids": sorted(job.stop_ids)}
        endpoint, body = self._pool.endpoint, _VLLM_OPTIONS | asked | {"model": self._model}
        return endpoint.exchange(f"{endpoint.api}/completions", body, lambda events: _read(job, index, events, tell))


def _read(job: Job, index: int, events: Iterator[Json], tell: Tell) -> Generation:
    ids: list[int] = []
    how = model = counted = None
    for chunk in map(_Chunk.model_validate, events):
        model, counted = chunk.model or model, chunk.usage.completion_tokens if chunk.usage else counted
        for choice in chunk.choices:
            ids += choice.token_ids or ()
            how = choice.finish_reason or how
            tell(len(choice.token_ids or ()))
    if how and not ids:
        raise DevicemarkError("This vLLM does not return token ids. Upgrade it, or use --route chat.")
    if how is None or counted not in (None, len(ids)):
        raise Transient(f"a reply of which only {len(ids)} tokens came")
    return served_generation(job, index, ids, how == "length", model)
