"""What the chat APIs have in common: the request, and the fields in which a thought is returned."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from devicemark.chat.families import PROBE_QUESTION, Switch
from devicemark.core.reply import Reply
from devicemark.runtimes.http.client import Client
from devicemark.runtimes.http.pool import OnTokens
from devicemark.support.data import Json, whole_characters

_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking", "reasoning_details")
# A template ignores unknown arguments, so when we cannot read it, both common names of the switch are sent.
_SWITCH_NAMES = ("enable_thinking", "thinking")
DEFAULT_SWITCH = Switch("enable_thinking", dict.fromkeys(_SWITCH_NAMES, True), dict.fromkeys(_SWITCH_NAMES, False))


@dataclass(frozen=True)
class ChatRequest:
    messages: list[Json]
    max_tokens: int
    thinking: bool
    # For a server that passes them to its template.
    template_arguments: Json


PING = ChatRequest([{"role": "user", "content": PROBE_QUESTION}], 1, False, DEFAULT_SWITCH.off)


class ChatApi(Client):
    @abstractmethod
    def complete(self, call: ChatRequest, on_tokens: OnTokens) -> Reply:
        """One attempt, with no retry."""

    def ping(self) -> Reply:
        return self.complete(PING, lambda count: None)

    def reserve_context(self, tokens: int) -> None:
        """Most servers fix their context when they start."""


class Message(BaseModel, extra="allow"):
    """A whole message, or a streamed delta."""

    content: str | list[Json] | None = None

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

    def add(self, message: Message) -> None:
        if any(parts := message.parts()):
            self.pieces.append(parts)
        self._on_tokens(int(any(parts)))

    def reply(self, end: Reply) -> Reply:
        """Adds the text to `end`, which holds the server's counts and finish reason."""
        self._on_tokens(max((end.generated_tokens or 0) - len(self.pieces), 0))
        thought, text = (whole_characters("".join(piece[part] for piece in self.pieces)) for part in (0, 1))
        return replace(end, answer=text, thinking=thought) if thought else replace(end, text=text, thinking_tokens=None)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_text, value))
    if isinstance(value, dict):
        return _text(value.get("text") or value.get("thinking") or value.get("content"))
    return value if isinstance(value, str) else ""
