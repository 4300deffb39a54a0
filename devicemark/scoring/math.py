"""MATH: whether a boxed answer equals the gold. It can take for ever, so it runs in the worker."""

import re
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify
from sympy import Basic, MatrixBase

_BASE = re.compile(r"(-?[0-9][0-9A-Za-z.]*)_\(?(\d+)\)?")
# math-verify rounds decimals to six places before it compares them.
_ROUNDED_AWAY, _RELATIVE_TOLERANCE = 2e-6, 1e-4


def equal(gold: str, answer: str) -> bool:
    gold_base, answer_base = _in_base(gold), _in_base(answer)
    if gold_base and answer_base:
        return gold_base == answer_base
    expected, given = _parse(gold), _parse(answer)
    return bool(verify(expected, given, timeout_seconds=None)) and not _rounded_together(expected[0], given[0])


def equal_without_guards(gold: str, answer: str) -> bool:
    return bool(verify(_parse(gold), _parse(answer), timeout_seconds=None))


def _parse(latex: str) -> list[Any]:
    # A line end or a bare dollar sign would end the formula early, and a part would be read as the whole.
    latex = " ".join(re.sub(r"(?<!\\)\$", "", latex).split())
    latex = re.sub(r"(?<!\\right)(?<!\.)\.$", "", latex)
    return list(parse(f"${latex}$", [LatexExtractionConfig()], parsing_timeout=None))


def _in_base(latex: str) -> tuple[str, int] | None:
    match = _BASE.fullmatch(re.sub(r"\\(?:text|math)[a-z]*|\\[,!; ]|[{}\s$]", "", latex).rpartition("=")[2])
    return (match[1].upper().lstrip("0"), int(match[2])) if match and len(match[2]) < 4 else None


def _rounded_together(expected: Any, given: Any) -> bool:
    left, right = sorted(_numbers(expected)), sorted(_numbers(given))
    return len(left) == len(right) and any(
        _RELATIVE_TOLERANCE * max(abs(a), abs(b)) < abs(a - b) < _ROUNDED_AWAY for a, b in zip(left, right, strict=True)
    )


def _numbers(expression: Any) -> list[Any]:
    """The real numbers that stand in an expression, each evaluated whole."""
    if isinstance(expression, MatrixBase):
        return [number for entry in expression for number in _numbers(entry)]
    if not isinstance(expression, Basic):
        return []
    if expression.is_number:
        value = expression.evalf(30)
        return [value] if value.is_Number and value.is_finite else []
    return [number for part in expression.args for number in _numbers(part)]
