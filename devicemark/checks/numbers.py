"""The `number` check: the numbers that a reply mentions, however they are written. Values are compared exactly."""

import functools
import re
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import cast

import regex
from babel.numbers import list_currencies

from devicemark.checks.answer import LETTER, Answer, Mention
from devicemark.checks.language import Language, language
from devicemark.checks.markup import nfkc, without_markup
from devicemark.checks.number_words import spelled_numbers

_LONGEST = 400
_SEPARATORS = str.maketrans("⁄٬٫٪", "/,.%")
_LATEX_FRACTION = re.compile(r"(-?)\\[dt]?frac(?: ?\{(-?[\d.,]+)\} ?\{([\d.,]+)\}|(\d)(\d))")
_SPACED_GROUPS = re.compile(r"(?<![A-Za-z\d.,:/^])[1-9]\d{0,2}(?:[ '_]\d{3}(?!\d))+")
_DIGITS = r"(?:\d+(?:[.,]\d+)*|(?<![\w.)])\.\d+)"
_EXPONENT = r"[{(]?[-+]?\d+[})]?"
_OPERATOR = regex.compile(r"[ )]*(?:[-+*×x÷/·]|\\times|\\cdot|\\div)[ (]*\p{Sc}?")
_ASIDE = re.compile(r"\([^()\n]*\)|\[[^\[\]\n]*\]")
# "2." in a list, and "Step 2:".
_ENUMERATOR = regex.compile(r"^ ?(?:(\d{1,2})[.)] (?=\S)|\p{L}+ (\d{1,2})[:.](?=\s))", regex.MULTILINE)
_NEXT_WORD = regex.compile(r" \p{L}+")
_BARE = re.compile(r"-?\d+(?:\.\d+)?")


def chosen_number(reply: str, prompt: str, locale: str | None) -> Mention | None:
    answer = Answer.of(reply, _tidy, locale)
    in_digits = _results(answer.text, locale)
    mentions = sorted([*in_digits, *_in_words(answer, prompt, bool(in_digits))], key=lambda one: one.start)
    return answer.choose(mentions, lambda kept: _first_line(answer.text, kept) or _last(answer, kept, prompt))


def _in_words(answer: Answer, prompt: str, has_digits: bool) -> list[Mention]:
    """Beside digits, a number in words is seldom the answer, unless it is marked or ends the reply after = or :."""
    text = answer.text
    if not has_digits:
        # "eine Woche" may only repeat the question.
        asked = prompt.lower()
        return [
            one
            for one in spelled_numbers(text, answer.locale)
            if not ((noun := _NEXT_WORD.match(text, one.end)) and text[one.start : noun.end()].lower() in asked)
        ]
    ending = regex.search(r"[=:] (\p{L}[\p{L} -]{0,40})\W*$", text, pos=max(0, len(text) - 50))
    spans = [*answer.boxed, *answer.bold[-1:], *([ending.span(1)] if ending else [])]
    return [
        one._replace(start=start, end=end)
        for start, end in spans
        if not re.search(r"\d", text[start:end])
        for one in spelled_numbers(text[start:end], answer.locale)
        if one.written == text[start:end].strip(" .")
    ]


def _first_line(text: str, candidates: list[Mention]) -> list[Mention]:
    """A number alone on the first line is the answer, whatever numbers the explanation below it has."""
    if not candidates or regex.search(r"\w", text[: candidates[0].start]):
        return []
    return candidates[:1] if regex.match(r"[^\w\n]*(?:\n\s*\p{L}|because\b)", text, pos=candidates[0].end) else []


def _last(answer: Answer, candidates: list[Mention], prompt: str) -> list[Mention]:
    """The last number that is not in brackets. In "12,500 m in 12.5 km", a number from the question is skipped."""
    text = answer.text
    asides = {at for found in _ASIDE.finditer(text) for at in range(*found.span())}
    candidates = [one for one in candidates if one.start not in asides] or candidates
    start = answer.sentence_start(candidates[-1].start) if candidates else 0
    last = [one for one in candidates if one.start >= start]
    if len(last) < 2 or text[: last[-1].start].rstrip().endswith("="):
        return last[-1:]
    given = {one.value for one in _numbers(_tidy(prompt), answer.locale)}
    return ([one for one in last if one.value not in given] or last)[-1:]


def sole_number(gold: str) -> Fraction | None:
    """It may have a currency sign or a percent sign, and nothing else."""
    text = regex.sub(r"\p{Sc}|%|^\+", "", _tidy(gold)).strip()
    found = _pattern("en").fullmatch(text)
    if not found or found["name"] or not _decimal(found["digits"], False):
        return None
    return _value(found, language("en"))


def bare_number(reply: str) -> Fraction | None:
    """The whole reply as a plain decimal number, as a program would parse it."""
    return Fraction(Decimal(reply)) if reply.isascii() and len(reply) <= _LONGEST and _BARE.fullmatch(reply) else None


def _tidy(text: str) -> str:
    """With digits, powers and fractions in ASCII, and no spaces between groups."""
    text = re.sub("[⁰¹²³⁴-⁹⁺⁻]+", lambda power: "^" + nfkc(power), text)
    text = re.sub("[¼-¾⅐-⅞]", lambda part: " " + nfkc(part), text)
    text = re.sub(r"，(?!\d{3}(?!\d))", ", ", re.sub(r"(?<=\d)\*\*(?=\d)", "^", text))
    text = without_markup(text.replace("{,}", ",")).translate(_SEPARATORS)
    text = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)
    text = re.sub(r"(\\[A-Za-z]+)(?=\d)", r"\1 ", _LATEX_FRACTION.sub(_slashed, text))
    return _SPACED_GROUPS.sub(lambda number: re.sub(r"\D", "", number[0]), re.sub(" +", " ", text))


def _slashed(fraction: re.Match[str]) -> str:
    minus, *parts = fraction.groups("")
    return f" {minus}{'/'.join(filter(None, parts))}"


def _results(text: str, locale: str | None) -> list[Mention]:
    """The numbers that could be an answer: not operands, and not the numbers of steps."""
    numbers = _numbers(text, locale)
    steps = [found.start(1 if found[1] else 2) for found in _ENUMERATOR.finditer(text)]
    others = set(steps if len(steps) > 1 else [at for at in steps if text[:at].strip()])
    for one, two in pairwise(numbers):
        if _OPERATOR.fullmatch(text, one.end, two.start):
            others |= {one.start, two.start}
    return [one for one in numbers if one.start not in others]


def _numbers(text: str, locale: str | None) -> list[Mention]:
    known, numbers, last_scale = language(locale), list[Mention](), 0
    for found in (found for found in _pattern(locale).finditer(text) if not found["name"]):
        start, value = found.start(), _value(found, known)
        # 1億2000万 is one number, and so is 2 million 500 thousand.
        if value and 0 < value < last_scale and text[numbers[-1].end : start] in ("", " "):
            earlier = numbers.pop()
            start, value = earlier.start, cast(Fraction, earlier.value) + value
        numbers.append(Mention(start, found.end(), value, text[start : found.end()]))
        scale = _scale(found, known)
        last_scale = scale if value and value > 1 and scale > 1 else 0
    return numbers


@functools.cache
def _pattern(locale: str | None) -> regex.Pattern[str]:
    known = language(locale)
    return regex.compile(
        rf"""
        (?P<name>(?<=[A-Za-z])(?<!\b\L<currencies>)(?:_\{{?)?{_DIGITS} | \^{_EXPONENT})  # CO2, x_1 and m^2
        | (?P<minus>(?<![A-Za-z\d)%-])- | (?<!{LETTER}|\d\ ?)(?i:\L<minus>)\ ?)?
          (?P<currency>\p{{Sc}})?
          (?P<root>(?:√|sqrt)[ {{(]*)?
          (?:(?P<whole>\d+)\ (?=\d+/\d))?
          (?P<digits>{_DIGITS})
          (?:\ ?/\ ?(?P<divisor>{_DIGITS}))?
          (?:(?:[eE](?=[-+]?\d)|\ ?(?:[x×*·]|\\times|\\cdot)\ ?10\^)(?P<exponent>{_EXPONENT}))?
          (?P<more>(?:[:/x]\d+|\^{_EXPONENT}|\ ?(?:π|\\pi\b))+)?  # a time, a date, a size, a power
          (?: \ ?(?P<scale>(?i:\L<scales>))(?!(?<={LETTER}){LETTER})
            | (?P<symbol>(?(currency)\ ?(?i:\L<symbols>)|\L<symbols>))(?!{LETTER}|\d)
            | \ ?(?P<hundred>(?i:hundred)\b|[千百](?!\p{{L}})) )?
        """,
        regex.VERBOSE,
        currencies=sorted(list_currencies()),
        minus=sorted(known.minus),
        scales=sorted(known.scales),
        symbols=sorted(known.symbols),
    )


def _scale(found: regex.Match[str], known: Language) -> int:
    if symbol := found["symbol"]:
        return next(value for one, value in known.symbols.items() if one.lower() == symbol.strip().lower())
    if found["hundred"]:
        return 1000 if found["hundred"] == "千" else 100
    return known.scales.get((found["scale"] or "").lower(), 1)


def _value(found: regex.Match[str], known: Language) -> Fraction | None:
    """None for a part of something else, such as 4:30, 2^3 or 1.2.3."""
    if found["root"] or found["more"] or len(found[0]) > _LONGEST:
        return None
    exponent = int((found["exponent"] or "0").strip("{}()"))
    digits, divisor = (_decimal(part, known.has_decimal_comma) for part in (found["digits"], found["divisor"] or "1"))
    if digits is None or divisor is None or not Decimal(divisor) or abs(exponent) > _LONGEST:
        return None
    value = int(found["whole"] or 0) + Fraction(Decimal(digits)) / Fraction(Decimal(divisor))
    value *= Fraction(10) ** exponent * _scale(found, known)
    return -value if found["minus"] else value


def _decimal(digits: str, has_decimal_comma: bool) -> str | None:
    """1.250 and 1,250 are ambiguous without the locale. No other form is."""
    if has_decimal_comma and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits):
        return digits.replace(".", "").replace(",", ".")
    if re.fullmatch(r"\d*\.?\d+", digits):
        return digits
    if re.fullmatch(r"[1-9]\d{0,2}(?:(?:,\d{3})*|(?:,\d\d)*),\d{3}(?:\.\d+)?", digits):
        return digits.replace(",", "")
    if re.fullmatch(r"[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?|\d+,\d+", digits):
        return digits.replace(".", "").replace(",", ".")
    return None
