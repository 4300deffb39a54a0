"""Items that are answered by calling tools, or by calling none: a user's own, and BFCL's."""

import json
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import Field

from devicemark.chat.call_values import is_literal
from devicemark.chat.tool_calls import UnreadableCall, call_from_json, parameters_of, read_calls, types_of
from devicemark.checks import bfcl
from devicemark.checks.tool_calls import CallFault, fault_of, same_calls
from devicemark.core.item import Context, Item
from devicemark.core.messages import Messages, ToolCall, Tools
from devicemark.core.result import Verdict
from devicemark.inputs.fields import Fields, plain_name
from devicemark.support.data import whole_number
from devicemark.support.errors import some

_NO_CALL = ("none", "nocall", "notool", "notoolcall")
_PYTHON_TYPES: dict[type, tuple[str, ...]] = {
    str: ("string",),
    bool: ("boolean",),
    int: ("integer", "number", "float"),
    float: ("number", "float"),
    list: ("array", "tuple"),
    dict: ("object", "dict"),
}


class CallVerdict(Verdict):
    # What was read from the answer: its calls, or a number or a letter. A copy without text has none.
    parsed: str | None = None
    call_fault: CallFault | None = Field(default=None, exclude_if=lambda fault: fault is None)


@dataclass(frozen=True)
class _CallsItem(Item):
    verdict_type = CallVerdict
    # As in `read_calls`.
    strict_python: ClassVar[bool] = False

    # As JSON.
    gold: str = ""

    @abstractmethod
    def _fault(self, calls: list[ToolCall] | None) -> CallFault | None:
        """`calls` is None where they are unreadable."""

    def verdict(self, answer: str, context: Context) -> CallVerdict:
        if not answer.strip():
            return CallVerdict(answered=False, correct=False, parsed=None)
        try:
            calls = read_calls(answer, self.tools, context.call_opener, self.strict_python)
        except UnreadableCall:
            calls = None
        fault, parsed = self._fault(calls), ", ".join(map(str, calls or ())) or None
        # A reply that the cap ended might have gone on to another call.
        answered = bool(parsed or fault in (None, "unwanted_call")) and not context.capped
        return CallVerdict(answered=answered, correct=answered and not fault, parsed=parsed, call_fault=fault)


@dataclass(frozen=True)
class ToolCallItem(_CallsItem):
    """Its gold is a list of calls, or a list of several such lists that are each accepted."""

    check: str = "tool_call"

    @classmethod
    def read(cls, fields: Fields, test: str, key: str, messages: Messages, group: str) -> Self:
        try:
            golds = gold_calls(fields.structured("gold"))
        except ValueError as error:
            raise fields.error(
                f"`gold` is no list of calls ({error}). Write one such as "
                '[{"name": "set_timer", "arguments": {"minutes": 5}}], or set_timer(minutes=5), or [] for no call.'
            ) from error
        lists = [[call.as_json() for call in gold] for gold in golds]
        return cls(test, key, messages, group, json.dumps(lists[0] if len(lists) == 1 else lists, ensure_ascii=False))

    def problem(self) -> str | None:
        problems = (_problem(call, self.tools) for gold in self._golds for call in gold if self.tools)
        return next(filter(None, problems), None)

    @property
    def _golds(self) -> list[list[ToolCall]]:
        return gold_calls(json.loads(self.gold))

    def _fault(self, calls: list[ToolCall] | None) -> CallFault | None:
        golds = self._golds
        if calls is None or not all(is_literal(call.arguments) for call in calls):
            return "unreadable_call" if any(golds) else "unwanted_call"
        if any(same_calls(gold, calls, self.tools or ()) for gold in golds):
            return None
        faults = [fault_of([call.name for call in gold], calls) for gold in golds]
        return "wrong_arguments" if "wrong_arguments" in faults else faults[0]


@dataclass(frozen=True)
class BfclItem(_CallsItem):
    strict_python = True

    check: str = "bfcl"

    @classmethod
    def read(cls, fields: Fields, test: str, key: str, messages: Messages, group: str) -> Self:
        raise fields.error("the check `bfcl` is for --battery bfcl alone. Use `tool_call`.")

    def _fault(self, calls: list[ToolCall] | None) -> CallFault | None:
        gold = json.loads(self.gold)
        if calls is None:
            return "unreadable_call" if gold else None
        if bfcl.match(gold, calls, self.tools or ()):
            return None
        return fault_of([name for call in gold for name in call], calls)


def gold_calls(value: Any) -> list[list[ToolCall]]:
    """Each list of calls that is accepted. Raises ValueError if the value is not of that kind."""
    if isinstance(value, str):
        return [[] if plain_name(value) in _NO_CALL else _written_calls(value)]
    if isinstance(value, dict):
        return gold_calls(value.get("tool_calls", [value]))
    if not isinstance(value, list):
        raise ValueError("it is missing" if value is None else "it is a single value")
    if value and all(isinstance(entry, list) for entry in value):
        return [calls for entry in value for calls in gold_calls(entry)]
    if any(isinstance(entry, str) for entry in value):
        raise ValueError("a list of texts may be several calls or several accepted ones")
    return [list(map(call_from_json, value))]


def _written_calls(text: str) -> list[ToolCall]:
    try:
        calls = read_calls(text) or read_calls(f"[{text}]")
    except UnreadableCall:
        calls = []
    if not calls or not all(is_literal(call.arguments) for call in calls):
        raise ValueError("no call can be read in it, with its strings in quotes")
    if any(name.startswith("*") for call in calls for name in call.arguments):
        raise ValueError("an argument has no name")
    return calls


def _problem(call: ToolCall, tools: Tools) -> str | None:
    """A gold that its own tool would refuse makes every right reply wrong."""
    if (schema := parameters_of(tools, call.name)) is None:
        names = some([tool["function"]["name"] for tool in tools])
        return f"`gold` calls {call.name}, which is not among its tools: {names}. Correct the name."
    properties = schema.get("properties") or {}
    if lacking := [name for name in schema.get("required") or () if name not in call.arguments]:
        return f"`gold` lacks {some(lacking)}, which {call.name} requires. Add that, or use a check of your own."
    for name, value in call.arguments.items():
        if name not in properties and not schema.get("additionalProperties"):
            return f"`gold` has the argument {name}, which {call.name} lacks. It has: {some(list(properties))}."
        types = types_of(properties.get(name))
        fitting = _PYTHON_TYPES.get(type(whole_number(value)), ("null",))
        if types & {name for names in _PYTHON_TYPES.values() for name in names} and not types & {*fitting}:
            written = json.dumps(value, ensure_ascii=False)[:40]
            return f"`gold` has {name}={written}, but its type is {' or '.join(sorted(types))}. Correct it."
    return None
