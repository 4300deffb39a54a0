"""What the chat APIs have in common: the request, and every form in which a thought comes back."""

from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel

from devicemark.core.reply import Reply
from devicemark.runtimes.http.pool import OnTokens
from devicemark.support.data import Json, whole_characters

_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking", "reasoning_details")


@dataclass(frozen=True)
class ChatCall:
    """One request to a chat API."""

    # The messages after any system prompt, which is in `arguments`.
    turns: list[Json]
    max_tokens: int
    thinking: bool
    # The template's, for a server that takes them.
    arguments: Json

    @property
    def messages(self) -> list[Json]:
        system = [{"role": "system", "content": self.arguments["system"]}] if "system" in self.arguments else []
        return [*system, *self.turns]


class ChatApi(Protocol):
    def greet(self, call: ChatCall) -> Reply:
        """The first request, which loads the model and finds out what the server takes."""

    def complete(self, call: ChatCall, on_tokens: OnTokens) -> Reply:
        """One try."""

    def make_room(self, tokens: int) -> None: ...
    def describe(self) -> Json: ...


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
