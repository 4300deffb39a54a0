"""The `number` check: the last number of an answer, however it is grouped. Values are compared exactly."""

import re
import unicodedata
from collections import deque
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from devicemark.checks.markup import INVISIBLE

_LONGEST = 400
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SIGNS = str.maketrans("−–‑－．⁄\u00a0\u2009\u202f", "----./   ")
_CURRENCY = "[$€£¥₹₩₽]"
_LATEX_FRACTION = re.compile(r"(-?)\\[dt]?frac(?: ?\{(-?[\d.,]+)\} ?\{([\d.,]+)\}|(\d)(\d))")
_SPACED_GROUPS = re.compile(r"(?<![A-Za-z\d.,:/^])[1-9]\d{0,2}(?:[ '’_]\d{3}(?!\d))+")
_DIGITS = r"(?:\d+(?:[.,]\d+)*|(?<![\w.)])\.\d+)"
_EXPONENT = r"[{(]?[-+]?\d+[})]?"
_NUMBER = re.compile(
    rf"""
    (?P<name>(?<=[A-Za-z])(?<!USD|EUR|GBP|INR)(?:_\{{?)?{_DIGITS} | \^{_EXPONENT})  # CO2, x_1 and m^2 hold no number
    | (?P<minus>(?<![A-Za-z\d)%-])-{_CURRENCY}?)?
      (?P<root>(?:√|sqrt)[ {{(]*)?
      (?:(?P<whole>\d+)\ (?=\d+/\d))?
      (?P<digits>{_DIGITS})
      (?:\ ?/\ ?(?P<divisor>{_DIGITS}))?
      (?:(?:[eE](?=[-+]?\d)|\ ?(?:[x×*·]|\\times|\\cdot)\ ?10\^)(?P<exponent>{_EXPONENT}))?
      (?P<more>(?:[:/x]\d+|\^{_EXPONENT}|\ ?(?:π|\\pi\b))+)?  # a time, a date, a size, a power
      (?:\ (?P<scale>(?i:{"|".join(_SCALES)}))\b)?
    """,
    re.VERBOSE,
)


class Number(NamedTuple):
    written: str
    value: Fraction


def last_number(answer: str) -> Number | None:
    """None where there is none, or where the last is part of something else, such as 4:30, 2^3 or 1.2.3."""
    last = deque((found for found in _NUMBER.finditer(_plain(answer)) if not found["name"]), maxlen=1)
    return _read(last[0]) if last else None


def sole_number(gold: str) -> Number | None:
    """It may have a currency sign or a percent sign, and nothing else."""
    found = _NUMBER.fullmatch(re.sub(f"{_CURRENCY}|%|^\\+", "", _plain(gold)).strip())
    if not found or found["name"] or not _decimal(found["digits"]):
        return None
    return _read(found)


def _plain(text: str) -> str:
    """Without bold type, LaTeX and spaces between groups, and with powers and fractions in ASCII."""
    text = re.sub("[⁰¹²³⁴-⁹⁺⁻]+", lambda power: "^" + unicodedata.normalize("NFKC", power[0]), text)
    text = re.sub("[¼-¾⅐-⅞]", lambda part: " " + unicodedata.normalize("NFKC", part[0]), text)
    text = re.sub(r"(?<=\d)\*\*(?=\d)", "^", INVISIBLE.sub("", text).translate(_SIGNS))
    text = re.sub(r"\\!|\\(?=[$%])|\*\*", "", text.replace("{,}", ","))
    text = re.sub(r"(\\[A-Za-z]+)(?=\d)", r"\1 ", _LATEX_FRACTION.sub(_slashed, text))
    text = re.sub(r"(?: |\\[,; ])+", " ", text)
    return _SPACED_GROUPS.sub(lambda number: re.sub(r"\D", "", number[0]), text)


def _slashed(fraction: re.Match[str]) -> str:
    minus, *parts = fraction.groups("")
    return f" {minus}{'/'.join(filter(None, parts))}"


def _read(found: re.Match[str]) -> Number | None:
    if found["root"] or found["more"] or len(found[0]) > _LONGEST:
        return None
    exponent = int((found["exponent"] or "0").strip("{}()"))
    digits, divisor = _decimal(found["digits"]), _decimal(found["divisor"] or "1")
    if digits is None and "," in found["digits"] and not found["divisor"]:
        # A list with no spaces, such as 1,2,3.
        return last_number(found[0].rpartition(",")[2])
    if digits is None or divisor is None or not Decimal(divisor) or abs(exponent) > _LONGEST:
        return None
    value = int(found["whole"] or 0) + Fraction(Decimal(digits)) / Fraction(Decimal(divisor))
    value *= Fraction(10) ** exponent * _SCALES.get((found["scale"] or "").lower(), 1)
    return Number(found[0], -value if found["minus"] else value)


def _decimal(digits: str) -> str | None:
    """A lone point is a decimal point. So is a lone comma, unless it parts thousands."""
    if re.fullmatch(r"\d*\.?\d+", digits):
        return digits
    if re.fullmatch(r"[1-9]\d{0,2}(?:(?:,\d{3})*|(?:,\d\d)*),\d{3}(?:\.\d+)?", digits):
        return digits.replace(",", "")
    if re.fullmatch(r"[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?|\d+,\d+", digits):
        return digits.replace(".", "").replace(",", ".")
    return None
