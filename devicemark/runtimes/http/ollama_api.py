"""Ollama's own API. Its `/v1` can neither switch off its repetition penalty nor widen its context."""

import re
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, NonNegativeInt

from devicemark.runtimes.http.chat_api import Message, Question, Transcript
from devicemark.runtimes.http.endpoint import Endpoint
from devicemark.runtimes.http.pool import Tell
from devicemark.runtimes.http.retry import Transient
from devicemark.runtimes.llama_cpp.client import BASIC_GREEDY
from devicemark.runtimes.speakers.seam import Said
from devicemark.support.data import Json, json_hash

_LOOP_ERROR = "token repeat limit reached"


class _Details(BaseModel):
    quantization_level: str = ""


class _Shown(BaseModel):
    modelfile: str | None = None
    model_info: Json | None = None
    details: _Details = _Details()
    capabilities: list[str] = ["thinking"]


class _Chunk(BaseModel):
    message: Message = Message()
    model: str | None = None
    done_reason: Literal["stop", "length"] | None = None
    eval_count: NonNegativeInt | None = None
    prompt_eval_count: NonNegativeInt | None = None


class OllamaApi:
    def __init__(self, endpoint: Endpoint, model: str) -> None:
        self._endpoint, self._model, self._room = endpoint, model, 4096
        shown = endpoint.post("/api/show", {"model": model}, _Shown.model_validate)
        facts, level = shown.model_info or {}, shown.details.quantization_level
        context = facts.get(f"{facts.get('general.architecture')}.context_length")
        self.context = context if isinstance(context, int) else None
        # It goes into the folder's name and its set-up.
        self.quantization = level if re.fullmatch(r"\w{1,16}", level, re.ASCII) else None
        # Ollama prints a model's parameters in no fixed order.
        self.fingerprint = json_hash([sorted((shown.modelfile or "").splitlines()), facts])
        self.former_fingerprint = json_hash([shown.modelfile, facts])
        self._can_think = "thinking" in shown.capabilities

    def greet(self, question: Question) -> Said:
        return self.complete(question, lambda count: None)

    def complete(self, question: Question, tell: Tell) -> Said:
        said = self._ask(question, tell)
        # Ollama cuts off a loop by just ending its stream. Only a second try tells that from a stream that broke.
        if said.ended_by == "runtime" and self._ask(question, lambda count: tell(0)) != said:
            raise Transient("a reply that broke off")
        return said

    def make_room(self, tokens: int) -> None:
        self._room = max(self._room, (tokens // 1024 + 1) * 1024)

    def describe(self) -> Json:
        return {"api": "ollama", "num_ctx": self._room}

    def _ask(self, question: Question, tell: Tell) -> Said:
        body = {
            "model": self._model,
            "messages": question.turns,
            "think": question.thinking and self._can_think,
            "stream": True,
            "shift": False,
            "truncate": False,
            "options": BASIC_GREEDY | {"num_predict": question.cap, "num_ctx": self._room},
        }
        return self._endpoint.exchange("/api/chat", body, lambda events: _read(events, tell))


def _read(events: Iterator[Json], tell: Tell) -> Said:
    transcript, last = Transcript(tell), _Chunk()
    try:
        for last in map(_Chunk.model_validate, events):
            transcript.add(last.message)
    except Transient as error:
        # Later releases say that they have cut off a loop.
        if _LOOP_ERROR not in error.why:
            raise
    thought, text = transcript.close(last.eval_count)
    if last.done_reason is not None:
        at_limit = last.done_reason == "length"
        return Said(
            text, "limit" if at_limit else "model", last.eval_count, thought, None, last.model, last.prompt_eval_count
        )
    if not transcript.pieces:
        raise Transient("a reply that ended before it began")
    # No count comes with such a reply, but a stream has a piece for each token.
    tokens = len(transcript.pieces) if len(transcript.pieces) > 1 else None
    return Said(text, "runtime", tokens, thought, model=last.model)
