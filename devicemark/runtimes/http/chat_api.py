"""What the chat APIs have in common: the request, and the fields in which a thought is returned."""

import json
import secrets
from abc import abstractmethod
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

from pydantic import AliasPath, BaseModel, Field

from devicemark.chat.families import PROBE_QUESTION, Switch
from devicemark.chat.tool_calls import written_call
from devicemark.checks.json_values import is_json
from devicemark.core.reply import Reply
from devicemark.core.sampling import Draws
from devicemark.runtimes.http.client import Client
from devicemark.runtimes.http.pool import Batch, OnTokens
from devicemark.runtimes.trial import Trial, time_reply
from devicemark.support.data import Json, whole_characters

_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking", "reasoning_details")
# A template ignores unknown arguments, so when we cannot read it, both common names of the switch are sent.
_SWITCH_NAMES = ("enable_thinking", "thinking")
_COMMON_WORDS, _TEMPLATE_TOKENS = ("the", "old", "man", "and", "his", "dog", "went", "to", "town"), 40
DEFAULT_SWITCH = Switch("enable_thinking", dict.fromkeys(_SWITCH_NAMES, True), dict.fromkeys(_SWITCH_NAMES, False))


@dataclass(frozen=True)
class ChatRequest:
    messages: list[Json]
    max_tokens: int
    thinking: bool
    # For a server that passes them to its template.
    template_arguments: Json
    tools: list[Json] | None = None
    draws: Draws | None = None


PING = ChatRequest([{"role": "user", "content": PROBE_QUESTION}], 1, False, DEFAULT_SWITCH.off)


class ChatApi(Client):
    @abstractmethod
    def complete(self, call: ChatRequest, on_tokens: OnTokens) -> Reply:
        """One attempt, with no retry."""

    def ping(self) -> Reply:
        return self.complete(PING, lambda count: None)

    def trial(self, tokens: int, decoded: int) -> Trial:
        """The prompt has only about that many tokens, and the model cannot be kept from ending its reply early."""
        self.reserve_context(2 * tokens + decoded)
        # Nearly every tokenizer has a token for each of these words. The number keeps the prompt out of any cache.
        filler = " ".join(islice(cycle(_COMMON_WORDS), max(0, tokens - _TEMPLATE_TOKENS)))
        turn = {"role": "user", "content": f"{secrets.randbelow(10**6)} {filler}\n\nNow write a very long story."}
        call = replace(PING, messages=[turn], max_tokens=1 + decoded)
        return time_reply(Batch(self.pool, [call], self.complete).run(), tokens)

    def check_sampling(self, draws: Draws) -> None:
        """Raises if the server refuses one of these settings."""

    def reserve_context(self, tokens: int) -> None:
        """Most servers fix their context when they start."""


class _CallDelta(BaseModel):
    # A stream numbers its calls, and spreads each over several deltas.
    index: int | None = None
    name: str | None = Field(None, validation_alias=AliasPath("function", "name"))
    arguments: str | Json | None = Field(None, validation_alias=AliasPath("function", "arguments"))


class Message(BaseModel, extra="allow"):
    """A whole message, or a streamed delta."""

    content: str | list[Json] | None = None
    tool_calls: list[_CallDelta] | None = None

    def parts(self) -> tuple[str, str]:
        """The thought and the text."""
        others = self.model_extra or {}
        thought = next(filter(None, (_text(others.get(name)) for name in _THOUGHT_FIELDS)), "")
        if not isinstance(self.content, list):
            return thought, self.content or ""
        thought = thought or _text([part for part in self.content if part.get("type") in _THOUGHT_FIELDS])
        return thought, _text([part for part in self.content if part.get("type") not in _THOUGHT_FIELDS])


class Transcript:
    """Collects a message's deltas. Each counts as one token until the server gives its own count."""

    def __init__(self, on_tokens: OnTokens) -> None:
        self._on_tokens = on_tokens
        self.pieces: list[tuple[str, str]] = []
        # Each call's name and arguments, and where in that list each index is.
        self._calls: list[list[str]] = []
        self._places: dict[int | None, int] = {}

    def add(self, message: Message) -> None:
        if is_token := any(parts := message.parts()) or bool(message.tool_calls):
            self.pieces.append(parts)
        for delta in message.tool_calls or ():
            self._add_call(delta)
        self._on_tokens(int(is_token))

    def reply(self, end: Reply) -> Reply:
        """Adds the text to `end`, which holds the server's counts and finish reason. Calls become text again."""
        self._on_tokens(max((end.generated_tokens or 0) - len(self.pieces), 0))
        thought, text = ("".join(piece[part] for piece in self.pieces) for part in (0, 1))
        calls = [written_call(name, arguments or "{}") for name, arguments in self._calls]
        thought, text = whole_characters(thought), whole_characters("\n".join(filter(None, (text, *calls))))
        return replace(end, answer=text, thinking=thought) if thought else replace(end, text=text, thinking_tokens=None)

    def _add_call(self, delta: _CallDelta) -> None:
        """Some servers number every call 0, or none, so a name after some arguments begins a new one."""
        place = self._places.get(delta.index)
        if place is None or (delta.name and (delta.index is None or is_json(self._calls[place][1]))):
            place = self._places[delta.index] = len(self._calls)
            self._calls.append(["", ""])
        call, arguments = self._calls[place], delta.arguments
        call[0] += "" if delta.name == call[0] else delta.name or ""
        call[1] += json.dumps(arguments, ensure_ascii=False) if isinstance(arguments, dict) else arguments or ""


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_text, value))
    if isinstance(value, dict):
        return _text(value.get("text") or value.get("thinking") or value.get("content"))
    return value if isinstance(value, str) else ""
