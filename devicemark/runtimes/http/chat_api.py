"""What the chat APIs have in common: the request, and every form in which a thought comes back."""

from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel

from devicemark.runtimes.http.pool import Tell
from devicemark.runtimes.speakers.seam import Said
from devicemark.support.data import Json, whole_characters

_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking", "reasoning_details")


@dataclass(frozen=True)
class Question:
    message: str
    cap: int
    thinking: bool
    # The template's, for a server that takes them.
    arguments: Json

    @property
    def turns(self) -> list[Json]:
        system = [{"role": "system", "content": self.arguments["system"]}] if "system" in self.arguments else []
        return [*system, {"role": "user", "content": self.message}]


class ChatApi(Protocol):
    def greet(self, question: Question) -> Said:
        """The first request, which loads the model and finds out what the server takes."""

    def complete(self, question: Question, tell: Tell) -> Said:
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

    def __init__(self, tell: Tell) -> None:
        self._tell = tell
        self.pieces: list[tuple[str, str]] = []

    def add(self, message: Message) -> None:
        if any(parts := message.parts()):
            self.pieces.append(parts)
        self._tell(int(any(parts)))

    def close(self, tokens: int | None) -> tuple[str, str]:
        """The thought and the text."""
        self._tell(max((tokens or 0) - len(self.pieces), 0))
        thoughts, texts = (piece[0] for piece in self.pieces), (piece[1] for piece in self.pieces)
        return whole_characters("".join(thoughts)), whole_characters("".join(texts))


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_text, value))
    if isinstance(value, dict):
        return _text(value.get("text") or value.get("thinking") or value.get("content"))
    return value if isinstance(value, str) else ""
