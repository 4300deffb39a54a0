"""The `json` check, and the reading of an answer that `schema` shares."""

import json
import re
from decimal import Decimal
from typing import Any

# The language after a fence is on the fence's own line, or is `json`.
_FENCED = re.compile(r"(?:[A-Za-z][\w+-]*[ \t\r]*\n(?=\s*\S)|(?i:json))?(.*)", re.DOTALL)


def parsed(text: str) -> Any:
    """Numbers keep every digit. Raises ValueError for what is not JSON, NaN and a repeated name included."""
    try:
        return json.loads(text, parse_float=_number, parse_constant=_refuse, object_pairs_hook=_object)
    except (RecursionError, ArithmeticError) as error:
        raise ValueError("too big a value") from error


def json_text(answer: str) -> str | None:
    """The whole answer if it is JSON, or else what its one fenced block holds, if that is."""
    opened = re.split("`{3,}", answer, maxsplit=1)[1:]
    candidates = [answer]
    for rest in opened:
        # Up to the last fence, since a string may hold one. Two blocks are then no JSON.
        inside = rest.rpartition("```")[0].rstrip("`") if "```" in rest else rest
        candidates += _FENCED.findall(inside.lstrip(" "))[:1]
    for candidate in candidates:
        try:
            parsed(candidate)
        except ValueError:
            continue
        return candidate
    return None


def same_value(gold: Any, given: Any) -> bool:
    """1 is 1.0, and is not true, as Python would have it."""
    pairs = [(gold, given)]
    while pairs:
        left, right = pairs.pop()
        if type(left) is not type(right):
            return False
        if isinstance(left, dict) and left.keys() == right.keys():
            pairs += ((left[name], right[name]) for name in left)
        elif isinstance(left, list) and len(left) == len(right):
            pairs += zip(left, right, strict=True)
        elif isinstance(left, dict | list) or left != right:
            return False
    return True


def _number(written: str) -> int | Decimal:
    number = Decimal(written)
    return int(number) if number.adjusted() < 400 and number == number.to_integral_value() else number


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("an object has a name twice")
    return dict(pairs)
