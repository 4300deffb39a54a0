"""OpenAI's chat completions API."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from pydantic import AliasChoices, AliasPath, BaseModel, Field, NonNegativeInt

from devicemark.chat.template import DATE_STRING
from devicemark.core.option import flag
from devicemark.core.reply import Reply
from devicemark.core.sampling import Draws
from devicemark.runtimes.http.chat_api import PING, ChatApi, ChatRequest, Message, Transcript
from devicemark.runtimes.http.client import NO_PENALTIES, TokenIds, sampling_fields
from devicemark.runtimes.http.errors import Rejected, Transient
from devicemark.runtimes.http.pool import OnTokens, Pool
from devicemark.support.data import Json

SAMPLING = NO_PENALTIES | {"repetition_penalty": 1.0, "skip_special_tokens": False}
# The same settings under other servers' names. A strict server's error names the fields that it does not accept.
_ALIASES = {"repeat_penalty": 1.0, "generation_config": json.dumps({"do_sample": False, "repetition_penalty": 1.0})}
STREAMING: Json = {"stream": True, "stream_options": {"include_usage": True}}
_FINISH_REASONS = ("stop", "length", "eos", "eos_token", "stop_sequence", "tool_calls")


class _Usage(BaseModel):
    completion_tokens: NonNegativeInt | None = None
    prompt_tokens: NonNegativeInt | None = None
    reasoning_tokens: NonNegativeInt | None = Field(
        default=None, validation_alias=AliasPath("completion_tokens_details", "reasoning_tokens")
    )


class Choice(BaseModel):
    message: Message | None = Field(None, validation_alias=AliasChoices("message", "delta"))
    token_ids: TokenIds | None = None
    finish_reason: str | None = None


class _Chunk(BaseModel):
    """A streamed chunk, or a whole response."""

    choices: list[Choice] | None = None
    model: str | None = None
    usage: _Usage | None = None


class OpenAiApi(ChatApi):
    def __init__(self, pool: Pool, model: str, context: int | None, sampling: Json) -> None:
        super().__init__(pool, model, context)
        self._sampling, self._streams = SAMPLING | _ALIASES | sampling, True
        self._refused: set[str] = set()

    def negotiate(self) -> Reply:
        """The first request. Refused fields are dropped only here, so that decoding cannot change during a run."""
        reply = self._drop_refused_fields()
        if reply.generated_tokens is None and self._streams:
            # Some servers count tokens only when not streaming, and the count matters more than the progress line.
            self._streams = False
            try:
                reply = self._drop_refused_fields()
            finally:
                self._streams = reply.generated_tokens is None
        return reply

    def complete(self, call: ChatRequest, on_tokens: OnTokens) -> Reply:
        def read(events: Iterator[Json]) -> Reply:
            transcript = Transcript(on_tokens)
            end = read_stream(events, lambda choice: transcript.add(choice.message or Message()))
            # A server that does not count tokens may report 0.
            return transcript.reply(replace(end, generated_tokens=end.generated_tokens or None))

        messages = list(map(_with_arguments_as_text, call.messages))
        body = {"model": self.model, "messages": messages, "temperature": 0, "stream": False} | self._optional(call)
        body |= ({"tools": call.tools} if call.tools else {}) | (call.draws.sampling.settings if call.draws else {})
        return self.endpoint.exchange(f"{self.endpoint.api}/chat/completions", body, read)

    def check_sampling(self, draws: Draws) -> None:
        self.pool.require(lambda _: self._drop_refused_fields(replace(PING, draws=draws)))

    def describe(self) -> Json:
        return {"api": "openai", "fields_refused": sorted(self._refused)} | super().describe()

    def _optional(self, call: ChatRequest) -> Json:
        arguments = {"date_string": DATE_STRING, **call.template_arguments}
        fields = self._sampling | {"chat_template_kwargs": arguments}
        if draws := call.draws:
            config = {"do_sample": True, "repetition_penalty": 1.0, "top_k": 0, "top_p": 1.0} | draws.sampling.settings
            fields |= sampling_fields(draws) | {"generation_config": json.dumps(config)}
        # Some servers read only one of the cap's two names.
        fields |= {"max_tokens": call.max_tokens, "max_completion_tokens": call.max_tokens}
        if self._streams and self._refused.isdisjoint(STREAMING):
            fields |= STREAMING
        return {name: value for name, value in fields.items() if name not in self._refused}

    def _drop_refused_fields(self, call: ChatRequest = PING) -> Reply:
        while True:
            try:
                return self.complete(call, lambda count: None)
            except Rejected as error:
                words = re.findall(r"\w+", error.why)
                if needed := [name for name in (call.draws.sampling.settings if call.draws else ()) if name in words]:
                    raise Rejected(error.why, f"Leave out {flag(needed[0])}, or use another server.") from error
                named = set(self._optional(call)).intersection(words)
                if "max_completion_tokens" in named and "max_tokens" in named:
                    # An error that names both refuses the first, and suggests the second.
                    named.remove(max("max_tokens", "max_completion_tokens", key=error.why.index))
                if not named:
                    raise
                self._refused |= named


def _with_arguments_as_text(turn: Json) -> Json:
    def as_text(function: Json) -> Json:
        return function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}

    calls = [call | {"function": as_text(call["function"])} for call in turn.get("tool_calls", ())]
    return turn | {"tool_calls": calls} if calls else turn


def read_stream(events: Iterator[Json], on_choice: Callable[[Choice], None]) -> Reply:
    """Passes on each chunk's choice. Returns the finish reason and the counts, as a reply with no text."""
    usage, finish_reason, model = _Usage(), None, None
    for chunk in map(_Chunk.model_validate, events):
        model, usage = chunk.model or model, chunk.usage or usage
        for choice in (chunk.choices or [])[:1]:
            on_choice(choice)
            finish_reason = choice.finish_reason or finish_reason
    if finish_reason not in _FINISH_REASONS:
        raise Transient(f"a reply that ended with {finish_reason!r:.40}")
    return Reply(
        capped=finish_reason == "length",
        generated_tokens=usage.completion_tokens,
        thinking_tokens=usage.reasoning_tokens or None,
        served_model=model,
        prompt_tokens=usage.prompt_tokens,
    )
