"""What the chat APIs have in common: the request, and every form in which a thought comes back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from devicemark.chat.families import PROBE_QUESTION, Switch
from devicemark.core.reply import Reply
from devicemark.runtimes.http.pool import OnTokens
from devicemark.support.data import Json, whole_characters

_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking", "reasoning_details")
# A template ignores an argument that it does not know, so with no template at hand both usual ones are sent.
_USUAL_NAMES = ("enable_thinking", "thinking")
USUAL_SWITCH = Switch("enable_thinking", dict.fromkeys(_USUAL_NAMES, True), dict.fromkeys(_USUAL_NAMES, False))


@dataclass(frozen=True)
class ChatCall:
    """One request to a chat API."""

    messages: list[Json]
    max_tokens: int
    thinking: bool
    # For a server that passes them to its template.
    template_arguments: Json


PING = ChatCall([{"role": "user", "content": PROBE_QUESTION}], 1, False, USUAL_SWITCH.off)


class ChatApi(ABC):
    @abstractmethod
    def complete(self, call: ChatCall, on_tokens: OnTokens) -> Reply:
        """One try."""

    @abstractmethod
    def describe(self) -> Json: ...

    def ping(self) -> Reply:
        """Asks for one token."""
        return self.complete(PING, lambda count: None)

    def reserve_context(self, tokens: int) -> None:  # noqa: B027
        """Most servers fix their context when they start."""


class Message(BaseModel, extra="allow"):
    """A whole message, or the next piece of one."""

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
    """A message as its pieces arrive. Each counts as a token until the server gives its own count."""

    def __init__(self, on_tokens: OnTokens) -> None:
        self._on_tokens = on_tokens
        self.pieces: list[tuple[str, str]] = []

    def add(self, message: Message) -> None:
        if any(parts := message.parts()):
            self.pieces.append(parts)
        self._on_tokens(int(any(parts)))

    def reply(self, tokens: int | None) -> Reply:
        """`tokens` is the server's count."""
        self._on_tokens(max((tokens or 0) - len(self.pieces), 0))
        thought, text = (whole_characters("".join(piece[part] for piece in self.pieces)) for part in (0, 1))
        if thought:
            return Reply(answer=text, thinking=thought, generated_tokens=tokens)
        return Reply(text, generated_tokens=tokens)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_text, value))
    if isinstance(value, dict):
        return _text(value.get("text") or value.get("thinking") or value.get("content"))
    return value if isinstance(value, str) else ""
