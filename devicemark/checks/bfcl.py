"""BFCL's rules for a list of calls. They are looser than `tool_call`'s: "1.5" equals "15"."""

import re
from collections.abc import Sequence
from typing import Any

from devicemark.chat.tool_calls import parameters_of
from devicemark.core.messages import ToolCall, Tools
from devicemark.support.data import Json

# Among an argument's accepted values, this lets it be left out.
_OPTIONAL = ""
_TYPES: dict[str, type] = {"integer": int, "float": float, "boolean": bool, "dict": dict, "array": list, "tuple": list}
_IGNORED_IN_TEXT = re.compile(r"[ ,./_*^-]")


def match(gold: Sequence[Json], calls: Sequence[ToolCall], tools: Tools) -> bool:
    """Each gold, which is `{name: {argument: [accepted values]}}`, takes the first unused call that fits it."""
    unused = list(calls)
    for [(name, accepted)] in (one.items() for one in gold):
        schema = parameters_of(tools, name) or {}
        fitting = (at for at, call in enumerate(unused) if call.name == name and _fits(call, accepted, schema))
        if (at := next(fitting, None)) is None:
            return False
        del unused[at]
    return not unused


def _fits(call: ToolCall, accepted: Json, schema: Json) -> bool:
    # BFCL does not see an argument that has no name.
    given = {name: value for name, value in call.arguments.items() if not name.startswith("*")}
    if not (set(schema["required"]) <= given.keys() <= schema["properties"].keys() and _has_keys(given, accepted)):
        return False
    return all(_accepts(accepted[name], value, schema["properties"][name]) for name, value in given.items())


def _has_keys(given: Json, accepted: Json) -> bool:
    return {name for name, values in accepted.items() if _OPTIONAL not in values} <= given.keys() <= accepted.keys()


def _accepts(accepted: list[Any], value: Any, schema: Json) -> bool:
    kind, golds_kind = _TYPES.get(schema["type"], str), _kind_among(accepted)
    if schema["type"] == "tuple" and isinstance(value, tuple):
        value = list(value)
    if kind is float and type(value) is int and abs(value) < 1e300:
        value = float(value)
    if _kind(value) not in (kind, golds_kind):
        return False
    inner = _TYPES.get(schema["items"]["type"], str) if kind is list else None
    if inner and isinstance(value, list) and not any(_holds(value, inner, one) for one in accepted):
        return False
    if golds_kind not in (kind, None):
        return value in accepted
    if kind is dict:
        return any(_same_dict(value, one) for one in accepted)
    if inner is dict:
        return any(len(value) == len(one) and all(map(_same_dict, value, one)) for one in accepted)
    if inner:
        return list(map(_loose, value)) in (list(map(_loose, one)) for one in accepted)
    return _loose(value) in map(_loose, accepted)


def _holds(elements: list[Any], kind: type, gold: Any) -> bool:
    return not isinstance(gold, list) or all(_kind(one) in (kind, _kind_among(gold)) for one in elements)


def _same_dict(value: Any, accepted: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(accepted, dict) and _has_keys(value, accepted)):
        return False
    return all(_loose(entry) in map(_loose, accepted[name]) for name, entry in value.items())


def _kind(value: object) -> type:
    """A bare name, such as `x`, counts as its text."""
    return str if isinstance(value, str) else type(value)


def _kind_among(accepted: list[Any]) -> type | None:
    return next((type(one) for one in accepted if one != _OPTIONAL), None)


def _loose(value: Any) -> Any:
    return _IGNORED_IN_TEXT.sub("", value).lower().replace("'", '"') if isinstance(value, str) else value
