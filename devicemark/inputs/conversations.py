"""A row's `messages` and `tools`, from OpenAI's form and its near relatives."""

from dataclasses import replace
from typing import Any

from devicemark.chat.tool_calls import call_from_json
from devicemark.core.messages import Message, Messages, ToolCall, system_of
from devicemark.inputs.fields import Fields
from devicemark.support.data import Json

_ROLES: Json = {role: role for role in ("system", "user", "assistant", "tool")}
_ROLES |= {"developer": "system", "function": "tool"}
_TURN = '{"role": "user", "content": "Hello"}'
_TOOL = '{"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": {}}}}'


def read_messages(fields: Fields) -> tuple[Messages, Message | None]:
    """What the model is asked, and the assistant's turn after it, if the row has one."""
    # Inspect's `input` may be a list too. A prompt that is text stays text, whatever it looks like.
    listed = "prompt" if isinstance(fields.get("prompt"), list) and fields.is_blank("messages") else "messages"
    turns = [] if fields.is_unset(listed) else _turns(fields, listed)
    if listed == "messages" and not (turns and fields.is_blank("prompt")):
        prompt = fields.text("prompt")
        if not turns or turns[-1].role in ("system", "assistant"):
            is_answered = turns[-2:-1] == [Message("user", prompt)]
            turns += [] if is_answered else [Message("user", prompt)]
        elif turns[-1].content.strip() != prompt.strip():
            raise fields.error("its `prompt` is not the last turn of its `messages`. Remove or rename one of them.")
    reference = turns.pop() if turns[-1].role == "assistant" else None
    if not turns or turns[-1].role not in ("user", "tool") or not turns[-1].content.strip():
        raise fields.error(f"`{listed}` leaves the model nothing to reply to. End it with a user's or a tool's text.")
    if not fields.is_unset("system") and (system := fields.text("system")) != system_of(tuple(turns)):
        if turns[0].role == "system":
            raise fields.error(f"`system` differs from the system turn of `{listed}`. Keep one of them.")
        turns.insert(0, Message("system", system))
    return tuple(turns), reference


def _turns(fields: Fields, name: str) -> list[Message]:
    written = fields.structured(name)
    if not isinstance(written, list) or not all(isinstance(turn, dict) for turn in written):
        raise fields.error(f"`{name}` is not a list of turns in JSON. Write one such as [{_TURN}].")
    turns, waiting = list[Message](), list[ToolCall]()
    for number, turn in enumerate(written, 1):
        try:
            turns.append(_turn(turn, number, waiting))
        except ValueError as error:
            raise fields.error(f"turn {number} of `{name}`: {error}.") from error
    # An empty system turn is how some tools write that there is none.
    return [turn for turn in turns if turn.role != "system" or turn.content.strip()]


def _turn(turn: Json, number: int, waiting: list[ToolCall]) -> Message:
    """`waiting` holds the calls that have no result yet. Some templates need the id and the name on both sides."""
    if (role := _ROLES.get(str(turn.get("role")).strip().lower())) is None:
        raise ValueError(f"its `role` is {turn.get('role')!r:.40}. Use system, user, assistant or tool, as in {_TURN}")
    written = turn.get("tool_calls") or ([turn["function_call"]] if turn.get("function_call") else [])
    if written and not (role == "assistant" and isinstance(written, list)):
        raise ValueError("`tool_calls` must be a list, in an assistant's turn")
    if turn.get("content") is None and not written:
        raise ValueError("it has no `content`. Add it")
    calls = enumerate(map(call_from_json, written))
    message = Message(role, _text(turn.get("content")), tuple(_with_id(call, number, nth) for nth, call in calls))
    if role == "assistant":
        waiting[:] = message.tool_calls
    if role != "tool":
        return message
    call_id, name = (str(turn[field]) if turn.get(field) else None for field in ("tool_call_id", "name"))
    call = next((call for call in waiting if call.id == call_id or (not call_id and name in (None, call.name))), None)
    if call:
        waiting.remove(call)
        call_id, name = call.id, name or call.name
    return replace(message, tool_call_id=call_id, name=name)


def _with_id(call: ToolCall, number: int, nth: int) -> ToolCall:
    """Mistral's templates take only nine letters and digits."""
    return replace(call, id=call.id or f"call{number:03}{nth:02}")


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list) or not all(isinstance(part, dict) and "type" in part for part in content):
        raise ValueError("its `content` is not text. Write it as a string, with any JSON inside the string")
    if other := next((part for part in content if not isinstance(part.get("text"), str)), None):
        raise ValueError(f"it holds a part of the type {other['type']!r:.40}, and only text can be asked. Remove it")
    return "\n".join(part["text"] for part in content)


def read_tools(fields: Fields) -> list[Json] | None:
    if fields.is_unset("tools"):
        return None
    written = fields.structured("tools")
    entries = [written] if isinstance(written, dict) else written
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise fields.error(f"`tools` is not a list of tools in JSON. Write one such as [{_TOOL}].")
    functions: dict[str, Json] = {}
    for number, entry in enumerate(entries, 1):
        function = entry["function"] if isinstance(entry.get("function"), dict) else entry
        # MCP and Anthropic have other names for it.
        names = dict.fromkeys(("inputSchema", "input_schema"), "parameters")
        function = {names.get(name, name): value for name, value in function.items() if name != "type"}
        function["parameters"] = schema = function.get("parameters") or {"type": "object", "properties": {}}
        if not (isinstance(name := function.get("name"), str) and name and _is_a_schema(schema)):
            raise fields.error(f"tool {number} lacks a `name`, or a JSON Schema in `parameters`. Write it as {_TOOL}.")
        if functions.setdefault(name, function) is not function:
            raise fields.error(f"two of its tools are called {name}. Rename one.")
    return [{"type": "function", "function": function} for function in functions.values()] or None


def _is_a_schema(schema: object) -> bool:
    if not isinstance(schema, dict) or not ({"type", "properties"} & schema.keys()):
        return False
    return isinstance(schema.get("properties") or {}, dict) and isinstance(schema.get("required") or [], list)
