"""vLLM's completions API, in token ids."""

from collections.abc import Iterator, Sequence

from pydantic import AliasPath, BaseModel, Field

from devicemark.core.events import Events
from devicemark.core.reply import Reply
from devicemark.core.request import TokenRequest
from devicemark.runtimes.http.client import TokenClient, sampling_fields, token_reply
from devicemark.runtimes.http.errors import Transient
from devicemark.runtimes.http.openai_api import SAMPLING, STREAMING, Choice, read_stream
from devicemark.runtimes.http.pool import Batch, OnTokens, Pool
from devicemark.runtimes.model_files import ModelFiles
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError

_OPTIONS = SAMPLING | STREAMING | {"temperature": 0, "return_token_ids": True}
_SAMPLE = "Is 1234 a prime? Naïve guess: no.\n"


class _Scored(BaseModel):
    first: float = Field(validation_alias=AliasPath("choices", 0, "logprobs", "token_logprobs", 0))


class VllmClient(TokenClient):
    highest_temperature = 2

    def __init__(self, pool: Pool, model: str, context: int | None, files: ModelFiles) -> None:
        super().__init__(pool, model, context)
        self.vocabulary, self.encode, self.decode = files.vocabulary, files.encode, files.decode
        if self.tokenize({"model": model, "prompt": _SAMPLE, "add_special_tokens": False}) != files.encode(_SAMPLE):
            raise DevicemarkError(f"The server's tokenizer is not that of {files.name}. Correct --tokenizer.")

    def ping(self) -> Reply:
        return self._complete(TokenRequest(self.encode(_SAMPLE), 1), lambda count: None)

    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        return Batch(self.pool, requests, self._complete, self.ping).run()

    def fingerprint(self, model: str) -> float:
        """The log-probability of the first token after a fixed text, which any change to the weights moves."""
        body = SAMPLING | {"model": model, "prompt": self.encode(_SAMPLE), "max_tokens": 1, "temperature": 0}
        return self.endpoint.post(
            f"{self.endpoint.api}/completions", body | {"logprobs": 0}, _Scored.model_validate
        ).first

    def describe(self) -> Json:
        return {"server": "vllm"} | super().describe()

    def _complete(self, request: TokenRequest, on_tokens: OnTokens) -> Reply:
        ids: list[int] = []

        def add(choice: Choice) -> None:
            ids.extend(choice.token_ids or ())
            on_tokens(len(choice.token_ids or ()))

        def read(events: Iterator[Json]) -> Reply:
            end = read_stream(events, add)
            if not ids:
                raise DevicemarkError("This vLLM does not return token ids. Upgrade it, or use --route chat.")
            if end.generated_tokens not in (None, len(ids)):
                raise Transient(f"a reply of which only {len(ids)} tokens came")
            return token_reply(request, ids, bool(end.capped), end.served_model)

        body = {"prompt": request.prompt, "max_tokens": request.max_tokens, "stop_token_ids": sorted(request.stop_ids)}
        body |= {"model": self.model, "ignore_eos": not request.stop_ids} | sampling_fields(request.draws)
        return self.endpoint.exchange(f"{self.endpoint.api}/completions", _OPTIONS | body, read)
