"""One greedy chat request in OpenAI's form."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from pydantic import AliasChoices, AliasPath, BaseModel, Field, NonNegativeInt

from devicemark.chat.template import DATE_STRING
from devicemark.core.reply import Reply
from devicemark.runtimes.http.chat_api import PING, ChatApi, ChatCall, Message, Transcript
from devicemark.runtimes.http.endpoint import Endpoint
from devicemark.runtimes.http.errors import Rejected, Transient
from devicemark.runtimes.http.pool import OnTokens
from devicemark.support.data import Json

# Each runtime has its own name for the same setting. A strict server names the ones that it does not take.
_EXTENSIONS = {
    "repetition_penalty": 1.0,
    "repeat_penalty": 1.0,
    "skip_special_tokens": False,
    "generation_config": json.dumps({"do_sample": False, "repetition_penalty": 1.0}),
    "seed": 0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}
_STREAMING = {"stream": True, "stream_options": {"include_usage": True}}
_ENDS = ("stop", "length", "eos", "eos_token", "stop_sequence")


class Usage(BaseModel):
    completion_tokens: NonNegativeInt | None = None
    prompt_tokens: NonNegativeInt | None = None
    reasoning_tokens: NonNegativeInt | None = Field(
        default=None, validation_alias=AliasPath("completion_tokens_details", "reasoning_tokens")
    )


class _Choice(BaseModel):
    message: Message | None = Field(None, validation_alias=AliasChoices("message", "delta"))
    finish_reason: str | None = None


class _Chunk(BaseModel):
    """A whole answer has the same form as a piece of one."""

    choices: list[_Choice] | None = None
    model: str | None = None
    usage: Usage | None = None


class OpenAiApi(ChatApi):
    def __init__(self, endpoint: Endpoint, model: str, sampling: Json) -> None:
        self._endpoint, self._model, self._sampling = endpoint, model, sampling
        self._refused: set[str] = set()
        self._streams = True

    def negotiate(self) -> Reply:
        """The first request. Only it drops fields: a later error that names one must not change the protocol."""
        reply = self._drop_refused_fields()
        if reply.generated_tokens is None and self._streams:
            # Some servers count tokens only in a whole answer, and the count matters more than the progress line.
            self._streams = False
            try:
                reply = self._drop_refused_fields()
            finally:
                self._streams = reply.generated_tokens is None
        return reply

    def complete(self, call: ChatCall, on_tokens: OnTokens) -> Reply:
        required = {"model": self._model, "messages": call.messages, "temperature": 0, "stream": False}
        body = required | self._optional(call)
        path = f"{self._endpoint.api}/chat/completions"
        return self._endpoint.exchange(path, body, lambda events: _read(events, on_tokens))

    def describe(self) -> Json:
        return {"api": "openai", "fields_refused": sorted(self._refused)}

    def _optional(self, call: ChatCall) -> Json:
        arguments = {"date_string": DATE_STRING, **call.template_arguments}
        fields = _EXTENSIONS | self._sampling | {"chat_template_kwargs": arguments}
        # Some servers read only one of the cap's two names.
        fields |= {"max_tokens": call.max_tokens, "max_completion_tokens": call.max_tokens}
        if self._streams and self._refused.isdisjoint(_STREAMING):
            fields |= _STREAMING
        return {name: value for name, value in fields.items() if name not in self._refused}

    def _drop_refused_fields(self) -> Reply:
        while True:
            try:
                return self.ping()
            except Rejected as error:
                named = set(self._optional(PING)).intersection(re.findall(r"\w+", error.why))
                if "max_completion_tokens" in named and "max_tokens" in named:
                    # An error that names both means the first, and offers the other in its place.
                    named.remove(max("max_tokens", "max_completion_tokens", key=error.why.index))
                if not named:
                    raise
                self._refused |= named


def _read(events: Iterator[Json], on_tokens: OnTokens) -> Reply:
    transcript, usage = Transcript(on_tokens), Usage()
    finish_reason = model = None
    for chunk in map(_Chunk.model_validate, events):
        model, usage = chunk.model or model, chunk.usage or usage
        for choice in (chunk.choices or [])[:1]:
            transcript.add(choice.message or Message())
            finish_reason = choice.finish_reason or finish_reason
    if finish_reason not in _ENDS:
        raise Transient(f"a reply that ended with {finish_reason!r:.40}")
    # A server that does not count may say 0.
    reply = transcript.reply(usage.completion_tokens or None)
    return replace(
        reply,
        capped=finish_reason == "length",
        thinking_tokens=(reply.thinking and usage.reasoning_tokens) or None,
        served_model=model,
        prompt_tokens=usage.prompt_tokens,
    )
