"""Rendering conversations and tools. A template drops in silence what it does not know, so each part is looked for."""

import contextlib
import json
import os
from functools import cached_property
from typing import Any

from devicemark.chat.template import DUMMY_TURN, Template
from devicemark.chat.tool_calls import UnreadableCall, opener_in, read_calls, written_call
from devicemark.core.messages import Message, ToolCall, Tools
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, first_line

_PROBE_CALL = ToolCall("find_train", {"city": "Narvik", "seats": 2}, "call00001")
_PROBE_TYPES = {"city": {"type": "string", "description": "To"}, "seats": {"type": "integer", "description": "Seats"}}
_PROBE_TOOL = {
    "type": "function",
    "function": {
        "name": _PROBE_CALL.name,
        "description": "Finds a train.",
        "parameters": {"type": "object", "properties": _PROBE_TYPES},
    },
}
# BFCL's types, as JSON Schema has them.
_SCHEMA_TYPES: dict[str, Json] = {
    "dict": {"type": "object"},
    "float": {"type": "number", "format": "float"},
    "tuple": {"type": "array"},
    "any": {"type": "string"},
}
NO_TOOLS_REMEDY = (
    "Use a model that was made for tools. Or, in a battery of your own, describe them in the system prompt as your app "
    "does, remove `tools`, and set `check` to tool_call."
)


class Renderer:
    def __init__(self, template: Template) -> None:
        self._template, self._for_tools = template, template.for_tools

    def prompt(self, turns: list[Json], tools: Tools | None, arguments: Json) -> str:
        if any("tool_calls" in turn for turn in turns) and not self._own_call and self.call_opener == "<tool_call>":
            # SmolLM3's template asks for this form, and leaves it to the app to put earlier calls into the text.
            turns = list(map(_with_calls_as_text, turns))
        if not tools:
            return self._template.render(turns, arguments, for_reply=True)
        if self._takes_tools:
            return self._for_tools.render(turns, arguments | {"tools": in_json_schema(tools)}, for_reply=True)
        # Phi-4-mini's takes them in the system message.
        arguments, listed = dict(arguments), [tool["function"] for tool in in_json_schema(tools)]
        system = {"role": "system", "content": arguments.pop("system", ""), "tools": _dumps(listed)}
        return self._template.render([system, *turns], arguments, for_reply=True)

    def check(self, turns: list[Json], tools: Tools | None, arguments: Json) -> None:
        """Raises unless the prompt shows every turn, call and tool, and the model's own form of a call can be read."""
        marks: dict[str, str] = {}

        def marked(text: str, what: str) -> str:
            marks[mark := f"_mark{len(marks)}_"] = what
            return text + mark

        def renamed(holders: Tools, what: str) -> list[Json]:
            return [
                one | {"function": one["function"] | {"name": marked(one["function"]["name"], what)}} for one in holders
            ]

        tools = tools and renamed(tools, f"its tools. {NO_TOOLS_REMEDY}")
        calls = "its earlier `tool_calls`. Write each in its turn's `content` instead, as the model would."
        turns = [
            turn | {"tool_calls": renamed(turn["tool_calls"], calls)}
            if "tool_calls" in turn
            else turn
            | {"content": marked(turn["content"], f"a `{turn['role']}` turn. Put its words in a `user` turn.")}
            for turn in turns
        ]
        try:
            prompt = self.prompt(turns, tools, arguments)
        except DevicemarkError as error:
            remedy = NO_TOOLS_REMEDY if tools and not self._takes_tools else "Change the item, or use another model."
            why = first_line(error.__cause__ or error).rstrip(".")
            raise DevicemarkError(f"the model's chat template refuses it ({why}). {remedy}") from error
        if dropped := next((what for mark, what in marks.items() if mark not in prompt), None):
            raise DevicemarkError(f"the model's chat template drops {dropped}")
        if tools and not self._reads_own_call:
            raise DevicemarkError(
                "the model's chat template writes a tool call in a form that devicemark cannot read. Serve the model "
                "with a server that can, and give --server with --route chat."
            )

    @cached_property
    def call_opener(self) -> str | None:
        """How the template begins a call, or says to. None if it shows no marker."""
        return opener_in(self._own_call or self._for_tools.source)

    @cached_property
    def _takes_tools(self) -> bool:
        return _PROBE_CALL.name in self._for_tools.history([], {"tools": [_PROBE_TOOL]})

    @cached_property
    def _own_call(self) -> str:
        """A call as the template renders it. Empty if it renders none."""
        turn, arguments = Message("assistant", "", (_PROBE_CALL,)).as_json(), {"tools": [_PROBE_TOOL]}
        if "Narvik" not in (history := self._for_tools.history([turn], arguments)):
            return ""
        before = os.path.commonprefix([history, self._for_tools.render([DUMMY_TURN], arguments, for_reply=True)])
        # The prompt may go on with a marker that begins as the call's does.
        return history[max(len(before.rstrip("<|t[")), history.rfind(DUMMY_TURN["content"])) :]

    @cached_property
    def _reads_own_call(self) -> bool:
        with contextlib.suppress(UnreadableCall):
            return not self._own_call or list(map(str, read_calls(self._own_call, [_PROBE_TOOL]))) == [str(_PROBE_CALL)]
        return False


def in_json_schema(tools: Tools) -> list[Json]:
    """As a model is shown them."""

    def converted(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        fields = {name: entry if name in ("default", "const") else converted(entry) for name, entry in value.items()}
        return fields | (_SCHEMA_TYPES.get(kind, {}) if isinstance(kind := value.get("type"), str) else {})

    return list(map(converted, tools))


def _with_calls_as_text(turn: Json) -> Json:
    functions = [call["function"] for call in turn.get("tool_calls", ())]
    calls = (written_call(function["name"], _dumps(function["arguments"])) for function in functions)
    return {"role": turn["role"], "content": "\n".join(filter(None, (turn["content"], *calls)))} if functions else turn


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
