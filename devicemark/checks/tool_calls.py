"""The `tool_call` check: the calls in an answer against the gold's, in any order."""

import json
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

from devicemark.chat.tool_calls import parameters_of, types_of
from devicemark.core.messages import ToolCall, Tools
from devicemark.support.data import whole_number

CallFault = Literal["no_call", "unreadable_call", "wrong_tool", "wrong_arguments", "unwanted_call"]


def fault_of(gold_names: Sequence[str], calls: Sequence[ToolCall]) -> CallFault:
    """For calls that are known not to be the gold's."""
    wanted, made = Counter(gold_names), Counter(call.name for call in calls)
    if wanted - made:
        return "wrong_tool" if made - wanted else "no_call"
    return "unwanted_call" if made - wanted else "wrong_arguments"


def same_calls(gold: Sequence[ToolCall], calls: Sequence[ToolCall], tools: Tools) -> bool:
    return sorted(_canonical(call, tools) for call in gold) == sorted(_canonical(call, tools) for call in calls)


def _canonical(call: ToolCall, tools: Tools) -> str:
    return json.dumps([call.name, _normalized(call.arguments, parameters_of(tools, call.name))], sort_keys=True)


def _normalized(value: Any, schema: object) -> Any:
    """Only what an app could not tell apart becomes equal: 2 and 2.0, or a default and an argument left out."""
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, dict):
        known, required = schema.get("properties") or {}, schema.get("required") or ()
        entries = {name: _normalized(entry, known.get(name)) for name, entry in value.items()}
        return {name: one for name, one in entries.items() if name in required or not _is_default(one, known.get(name))}
    if isinstance(value, list | tuple):
        return [_normalized(entry, schema.get("items")) for entry in value]
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else whole_number(value)


def _is_default(value: Any, schema: object) -> bool:
    if isinstance(schema, dict) and "default" in schema:
        # As JSON, since in Python 1 equals true.
        return json.dumps(value, sort_keys=True) == json.dumps(_normalized(schema["default"], schema), sort_keys=True)
    return value is None and "null" in types_of(schema)
