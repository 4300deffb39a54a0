"""A conversation, in the form that chat templates and OpenAI's API take."""

from dataclasses import dataclass
from typing import Literal

from devicemark.support.data import Json, whole_characters


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: str


Messages = tuple[Message, ...]


def conversation(prompt: str, system: str | None = None) -> Messages:
    """One user message, after the system prompt if there is one."""
    return with_default_system((Message("user", prompt),), system)


def system_of(messages: Messages) -> str | None:
    return messages[0].content if messages[0].role == "system" else None


def with_default_system(messages: Messages, system: str | None) -> Messages:
    """A conversation's own system prompt wins."""
    return messages if system is None or system_of(messages) is not None else (Message("system", system), *messages)


def split_system(messages: Messages) -> tuple[str | None, list[Json]]:
    """The system prompt and the other turns, as text that a tokenizer accepts."""
    turns = [{"role": one.role, "content": whole_characters(one.content)} for one in messages]
    return (None, turns) if system_of(messages) is None else (turns[0]["content"], turns[1:])
