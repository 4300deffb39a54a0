"""A conversation and its tools, in the form that chat templates and OpenAI's API take."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import TypeAdapter

from devicemark.support.data import Json, json_hash, whole_characters

# Each is `{"type": "function", "function": {"name": ..., "parameters": ...}}`.
Tools = Sequence[Json]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Json = field(hash=False)
    id: str | None = None

    def as_json(self) -> Json:
        """Without its id."""
        return {"name": self.name, "arguments": self.arguments}

    def __str__(self) -> str:
        arguments = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in self.arguments.items())
        return f"{self.name}({', '.join(arguments)})"


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    # In a tool's turn: the call that it answers, and the tool.
    tool_call_id: str | None = None
    name: str | None = None

    def as_json(self) -> Json:
        """A call's arguments are an object, as templates take them."""
        calls = [{"id": call.id, "type": "function", "function": call.as_json()} for call in self.tool_calls]
        fields = vars(self) | {"tool_calls": calls or None}
        return {name: value for name, value in fields.items() if value is not None}

    @staticmethod
    def from_json(turn: Json) -> "Message":
        calls = [{"id": call.get("id"), **call["function"]} for call in turn.get("tool_calls", ())]
        return _ADAPTER.validate_python(turn | {"tool_calls": calls})


Messages = tuple[Message, ...]
_ADAPTER = TypeAdapter(Message)


def conversation(prompt: str, system: str | None = None, turns: Sequence[Json] | None = None) -> Messages:
    """From the fields of a line: the system prompt if there is one, and then the turns, or else the lone prompt."""
    return with_default_system(tuple(map(Message.from_json, turns)) if turns else (Message("user", prompt),), system)


def system_of(messages: Messages) -> str | None:
    return messages[0].content if messages[0].role == "system" else None


def turns_of(messages: Messages) -> list[Json] | None:
    """What `conversation` takes as `turns`. None for a lone prompt."""
    turns = messages if system_of(messages) is None else messages[1:]
    return None if turns == (Message("user", turns[-1].content),) else [turn.as_json() for turn in turns]


def with_default_system(messages: Messages, system: str | None) -> Messages:
    """A conversation's own system prompt wins."""
    return messages if system is None or system_of(messages) is not None else (Message("system", system), *messages)


def split_system(messages: Messages) -> tuple[str | None, list[Json]]:
    """The system prompt and the other turns, as text that a tokenizer accepts."""
    turns = [one.as_json() | {"content": whole_characters(one.content)} for one in messages]
    return (None, turns) if system_of(messages) is None else (turns[0]["content"], turns[1:])


def conversation_hash(messages: Messages, tools: Tools | None) -> str:
    """A template shows a tool's fields in their order, so that counts too."""
    return json_hash([*(message.as_json() for message in messages), *map(json.dumps, tools or ())])


def transcript(turns: Sequence[Json]) -> str:
    """For a reader."""
    messages = map(Message.from_json, turns)
    return "\n".join(f"{one.role}: {' '.join([one.content, *map(str, one.tool_calls)]).strip()}" for one in messages)
