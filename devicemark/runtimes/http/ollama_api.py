"""Ollama's own API. Its `/v1` can neither switch off its repetition penalty nor widen its context."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from pydantic import AliasPath, BaseModel, Field, NonNegativeInt

from devicemark.core.reply import Reply
from devicemark.runtimes.http.chat_api import ChatApi, ChatRequest, Message, Transcript
from devicemark.runtimes.http.client import sampling_fields
from devicemark.runtimes.http.errors import Transient
from devicemark.runtimes.http.pool import OnTokens, Pool
from devicemark.runtimes.llama_cpp.client import BASIC_GREEDY
from devicemark.support.data import Json, json_hash

_LOOP_ERROR = "token repeat limit reached"


class _ShowResponse(BaseModel):
    modelfile: str | None = None
    model_info: Json | None = None
    quantization: str = Field("", validation_alias=AliasPath("details", "quantization_level"))
    capabilities: list[str] = ["thinking"]


class _Chunk(BaseModel):
    message: Message = Message()
    model: str | None = None
    done_reason: Literal["stop", "length"] | None = None
    eval_count: NonNegativeInt | None = None
    prompt_eval_count: NonNegativeInt | None = None


class OllamaApi(ChatApi):
    def __init__(self, pool: Pool, model: str) -> None:
        shown = pool.endpoint.post("/api/show", {"model": model}, _ShowResponse.model_validate)
        metadata, level = shown.model_info or {}, shown.quantization
        context = metadata.get(f"{metadata.get('general.architecture')}.context_length")
        super().__init__(pool, model, context if isinstance(context, int) else None)
        # It goes into the folder's name, so it must not be a path.
        self.quantization = level if re.fullmatch(r"\w{1,16}", level, re.ASCII) else None
        # Ollama prints a model's parameters in no fixed order.
        self.fingerprint = json_hash([sorted((shown.modelfile or "").splitlines()), metadata])
        self.format_1_fingerprint = json_hash([shown.modelfile, metadata])
        self._can_think, self._num_ctx = "thinking" in shown.capabilities, 4096

    def complete(self, call: ChatRequest, on_tokens: OnTokens) -> Reply:
        reply = self._ask(call, on_tokens)
        # Ollama stops a repetition loop by ending the stream. A retry shows whether the connection broke instead.
        if reply.ended_by_runtime and self._ask(call, lambda count: on_tokens(0)) != reply:
            raise Transient("a reply that broke off")
        return reply

    def reserve_context(self, tokens: int) -> None:
        self._num_ctx = max(self._num_ctx, (tokens // 1024 + 1) * 1024)

    def describe(self) -> Json:
        return {"api": "ollama", "num_ctx": self._num_ctx} | super().describe()

    def _ask(self, call: ChatRequest, on_tokens: OnTokens) -> Reply:
        limits = {"num_predict": call.max_tokens, "num_ctx": self._num_ctx}
        body = {
            "model": self.model,
            "messages": [turn | {"tool_name": turn["name"]} if "name" in turn else turn for turn in call.messages],
            "think": call.thinking and self._can_think,
            "stream": True,
            "shift": False,
            "truncate": False,
            "options": BASIC_GREEDY | sampling_fields(call.draws) | limits,
            **({"tools": call.tools} if call.tools else {}),
        }
        return self.endpoint.exchange("/api/chat", body, lambda events: _read(events, on_tokens))


def _read(events: Iterator[Json], on_tokens: OnTokens) -> Reply:
    transcript, last = Transcript(on_tokens), _Chunk()
    try:
        for last in map(_Chunk.model_validate, events):
            transcript.add(last.message)
    except Transient as error:
        # Later releases report a repetition loop as an error.
        if _LOOP_ERROR not in error.why:
            raise
    reply = transcript.reply(Reply(generated_tokens=last.eval_count, served_model=last.model))
    if last.done_reason is not None:
        return replace(reply, capped=last.done_reason == "length", prompt_tokens=last.prompt_eval_count)
    if not transcript.pieces:
        raise Transient("a reply that ended before it began")
    # Such a reply has no count, but the stream has one chunk for each token.
    tokens = len(transcript.pieces) if len(transcript.pieces) > 1 else None
    return replace(reply, generated_tokens=tokens, ended_by_runtime=True)
