"""The `json` check, and the extraction of JSON that `schema` shares."""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from devicemark.checks.answer import Answer, Mention, Span
from devicemark.checks.markup import without_markup
from devicemark.support.data import refuse_constant, without_repeats

# The language after a fence is on the fence's own line, or is `json`. A string may hold a fence.
_FENCED = re.compile(
    r"""`{3,}\ *(?:(?i:json)\w*|[A-Za-z][\w+-]*(?=[ \t\r]*\n\s*[^\s`]))?\s*+
    ((?:"(?:[^"\\\n]|\\.){0,9999}+"|[^`]|`(?!``))*+)(?:`{3,}|\Z)""",
    re.VERBOSE,
)
_OPENING = re.compile(r"""\{\s*(?:["'}]|\w+\s*:)|\[\s*(?:["'{\[\]]|-?\d|true|false|null)""")
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[{}\[\]]')


def parsed(text: str) -> Any:
    """Numbers keep every digit. Raises ValueError for what is not JSON, NaN and a repeated name included."""
    try:
        return json.loads(text, parse_float=_number, parse_constant=refuse_constant, object_pairs_hook=without_repeats)
    except (RecursionError, ArithmeticError) as error:
        raise ValueError("too big a value") from error


def is_json(text: str) -> bool:
    try:
        parsed(text)
    except ValueError:
        return False
    return True


def chosen_json(reply: str) -> str | None:
    """The whole reply if it is JSON. Otherwise the value that it marks or fences, or else its only one."""
    if is_json(reply):
        return reply
    answer = Answer.of(reply)
    text = answer.text
    fenced = list(_mentions(text, (found.span(1) for found in _FENCED.finditer(text))))
    outside = _FENCED.sub(lambda block: " " * len(block[0]) if is_json(block[1]) else block[0], text)
    in_prose = list(_mentions(text, _outermost_brackets(outside)))
    found = [one for one in in_prose if not re.fullmatch(r"\[\d+\]", one.written)] or ([] if fenced else in_prose)
    if not (found or fenced):
        # A number, a string or `true` could be any word of the prose, so it must stand alone.
        alone = Answer.of(reply, without_markup).alone().removesuffix(".")
        return alone if is_json(alone) and alone[0] not in "{[" else None
    chosen = answer.choose(sorted([*fenced, *found]), lambda kept: [one for one in kept if one in fenced] or kept)
    return chosen.written if chosen else None


def _mentions(text: str, spans: Iterable[Span]) -> Iterator[Mention]:
    for start, end in spans:
        try:
            value = parsed(text[start:end])
        except ValueError:
            continue
        yield Mention(start, end, json.dumps(value, sort_keys=True, default=str), text[start:end])


def _outermost_brackets(text: str) -> Iterator[Span]:
    """A value inside another is never the answer, even if the outer one is broken or cut off."""
    at = 0
    while opening := _OPENING.search(text, at):
        depth, at = 0, len(text)
        for token in _TOKEN.finditer(text, opening.start()):
            depth += {"{": 1, "[": 1, "}": -1, "]": -1}.get(token[0], 0)
            if not depth:
                at = token.end()
                yield opening.start(), at
                break


def same_value(gold: Any, given: Any) -> bool:
    """1 equals 1.0, but unlike in Python it does not equal true."""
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
