"""MATH: whether a boxed answer equals the gold. It may never end, so it runs in the worker."""

import re
from dataclasses import replace
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify
from sympy import Basic, MatrixBase

from devicemark.checks.notation import normalize_latex
from devicemark.checks.units import bare_value

_DEFAULT_CONFIG = LatexExtractionConfig()
_KEEPING_UNITS = LatexExtractionConfig(normalization_config=replace(_DEFAULT_CONFIG.normalization_config, units=False))
_BASE = re.compile(r"(-?[0-9][0-9A-Za-z.]*)_(\d{1,3})")
# math-verify reads 4:30 as a ratio, and so as 2:15.
_TIME = re.compile(r"0?(?P<clock>\d{1,2}:\d\d)(?P<half>[ap]m)?")
# math-verify rounds decimals to six places before it compares them.
_ROUNDED_AWAY, _RELATIVE_TOLERANCE = 2e-6, 1e-4


def equal(gold: str, answer: str) -> bool:
    written = normalize_latex(gold), normalize_latex(answer)
    bare = bare_value(written[0]), bare_value(written[1])
    gold_time, answer_time = (_TIME.fullmatch(re.sub(r"\\text|[{}.\s]", "", latex).lower()) for latex in written)
    if gold_time and answer_time and gold_time["half"]:
        return gold_time["clock"] == answer_time["clock"] and answer_time["half"] in (None, gold_time["half"])
    gold_base, answer_base = map(_in_base, bare)
    if gold_base and answer_base:
        return gold_base == answer_base
    gold_bases, answer_bases = (set(re.findall(r"(?<=\d)_\{?(\d+)", latex)) for latex in bare)
    if gold_bases and answer_bases and gold_bases.isdisjoint(answer_bases):
        return False
    # What looks like a unit may be one of the gold's variables.
    return _same_value(*bare) or (written != bare and _same_value(*written))


def equal_without_guards(gold: str, answer: str) -> bool:
    def parsed(latex: str) -> list[Any]:
        # A line end or a bare dollar sign would end the formula early, and a part would be read as the whole.
        latex = " ".join(re.sub(r"(?<!\\)\$", "", latex).split())
        return _parse(re.sub(r"(?<!\\right)(?<!\.)\.$", "", latex), _DEFAULT_CONFIG)

    return bool(verify(parsed(gold), parsed(answer), timeout_seconds=None))


def _same_value(gold: str, answer: str) -> bool:
    expected, given = _parse(gold, _KEEPING_UNITS), _parse(answer, _KEEPING_UNITS)
    return bool(verify(expected, given, timeout_seconds=None)) and not _rounded_together(expected[0], given[0])


def _parse(latex: str, config: Any) -> list[Any]:
    return list(parse(f"${latex}$", [config], parsing_timeout=None))


def _in_base(latex: str) -> tuple[str, int] | None:
    match = _BASE.fullmatch(re.sub(r"\\text|[{}()\s]", "", latex).rpartition("=")[2])
    return (match[1].upper().lstrip("0"), int(match[2])) if match else None


def _rounded_together(expected: Any, given: Any) -> bool:
    left, right = sorted(_numbers(expected)), sorted(_numbers(given))
    return len(left) == len(right) and any(
        _RELATIVE_TOLERANCE * max(abs(a), abs(b)) < abs(a - b) < _ROUNDED_AWAY for a, b in zip(left, right, strict=True)
    )


def _numbers(expression: Any) -> list[Any]:
    """The value of each largest subexpression that is a real number."""
    if isinstance(expression, MatrixBase):
        return [number for entry in expression for number in _numbers(entry)]
    if not isinstance(expression, Basic):
        return []
    if expression.is_number:
        value = expression.evalf(30)
        return [value] if value.is_Number and value.is_finite else []
    return [number for part in expression.args for number in _numbers(part)]
