"""Servers that take and return token ids: llama-server and vLLM."""

import functools

from devicemark.backends.base import Identity
from devicemark.backends.endpoint import Endpoint, Transient, context_ran_out, run_concurrently
from devicemark.backends.llama_client import LlamaClient
from devicemark.backends.model_files import ModelFiles
from devicemark.chat.template import Template, Vocabulary
from devicemark.errors import DevicemarkError
from devicemark.records import Json
from devicemark.tokens import Generation, Job


class _TokenServer:
    kind: str

    def __init__(self, endpoint: Endpoint, identity: Identity, context: int | None, concurrency: int) -> None:
        self._endpoint, self.identity, self.context, self._concurrency = endpoint, identity, context, concurrency

    def load(self) -> None:
        """The server holds the model already."""

    def describe(self) -> Json:
        return {"server": self.kind, "concurrency": self._concurrency, "context": self.context}

    def close(self) -> None:
        self._endpoint.close()


class LlamaServerBackend(_TokenServer):
    kind = "llama-server"

    def __init__(
        self, endpoint: Endpoint, identity: Identity, context: int | None, concurrency: int, props: Json
    ) -> None:
        super().__init__(endpoint, identity, context, concurrency)
        self._client = client = LlamaClient(endpoint)
        self.encode, self.decode = client.encode, client.decode
        variables = {name: props[name] for name in ("bos_token", "eos_token") if props.get(name)}
        ends = (props["eos_token"],) if props.get("eos_token") else ()
        self.vocabulary = Vocabulary(Template(props["chat_template"], variables), ends, client.token_id)

    def generate(self, job: Job) -> None:
        self._client.generate(job, self._concurrency)


class VllmBackend(_TokenServer):
    kind = "vllm"

    def __init__(
        self,
        endpoint: Endpoint,
        identity: Identity,
        context: int | None,
        concurrency: int,
        model: str,
        files: ModelFiles,
    ) -> None:
        super().__init__(endpoint, identity, context, concurrency)
        self._model, self.vocabulary, self.encode, self.decode = model, files.vocabulary, files.encode, files.decode
        sample = "Is 1234 a prime? Naïve guess: no.\n"
        body = {"model": model, "prompt": sample, "add_special_tokens": False}
        if endpoint.post("/tokenize", body, lambda answer: answer["tokens"]) != files.encode(sample):
            raise DevicemarkError(f"The server's tokenizer is not that of {files.name}. Correct --tokenizer.")

    def generate(self, job: Job) -> None:
        options = {
            "model": self._model,
            "max_tokens": job.max_tokens,
            "temperature": 0,
            "seed": 0,
            "repetition_penalty": 1.0,
            "presence_penalty": 0,
            "frequency_penalty": 0,
            "stop_token_ids": sorted(job.stop_ids),
            "skip_special_tokens": False,
            "return_token_ids": True,
        }

        def complete(index: int) -> Generation:
            body = options | {"prompt": job.prompts[index]}
            return self._endpoint.post(f"{self._endpoint.api}/completions", body, functools.partial(_read, job, index))

        run_concurrently(complete, len(job.prompts), self._concurrency, job.deliver)


def _read(job: Job, index: int, answer: Json) -> Generation:
    choice = answer["choices"][0]
    if choice["finish_reason"] not in ("stop", "length"):
        raise Transient(f"a reply that ended with {choice['finish_reason']!r}")
    if not choice.get("token_ids"):
        raise DevicemarkError("This vLLM does not return token ids. Upgrade it, or use --route chat.")
    if choice["finish_reason"] == "length" and len(choice["token_ids"]) < job.max_tokens:
        raise context_ran_out(len(choice["token_ids"]), job.max_tokens)
    return job.generation(index, choice["token_ids"])
