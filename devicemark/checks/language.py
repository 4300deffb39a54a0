"""Words in many languages, for finding an answer. All but the five patterns below come from CLDR's tables."""

import contextlib
import functools
import re
from dataclasses import dataclass

from babel import Locale, UnknownLocaleError
from unicode_rbnf import RbnfEngine
from unicode_rbnf.engine import RbnfError

from devicemark.checks.markup import plain_typography

# Only the words tell "Answer: 12" from "Boxes: 12", or "B" from "not B", and CLDR has no such words.
ANSWER = (
    "answer|antwort|réponse|respuesta|resposta|risposta|jawaban|đáp án|ответ|答案|答え|正解|정답|उत्तर|الجواب|الإجابة"
)
OPTION = r"op[ctzç]\w+|choice|letter|alternativ[ae]|вариант"
NOT = (
    "not|n't|cannot|never|neither|nor|no|rather than|instead of|rul(?:e|ed|ing) out"
    "|nicht|pas|no es|não é|non è|не|不是|不选"
)
RIGHT = r"corre[ct]t?[aeo]?\b|right\b|best\b|richtig|правильн|верн|正确|正確|正しい"
WRONG = (
    r"wrong|incorrect|fals[eoa]|falsch|fau(?:x|sse)|eliminated|ruled out|невер|错|錯|不对|不正|誤り|違"
    rf"|(?:{NOT})(?: \w+)? (?:{RIGHT}|{ANSWER})|is not(?=[.,]|$)"
)

# The languages for an item that names no locale. English comes first, and so decides what a billion is.
_COMMON = ("en", "zh", "zh_Hant", "es", "hi", "ar", "pt", "ru", "ja", "de", "fr", "ko", "it", "id", "vi")


@dataclass(frozen=True)
class Language:
    """Every word is in lower case, but for `symbols`."""

    # "or" and "and".
    either: frozenset[str]
    both: frozenset[str]
    minus: frozenset[str]
    # Such as "million", "Mio" and 万.
    scales: dict[str, int]
    # Scales so short that they are also units, such as K and M.
    symbols: dict[str, int]
    has_decimal_comma: bool


@dataclass(frozen=True)
class NumberWords:
    values: dict[str, int]
    # Such as "hundred", which multiply what stands before them.
    multipliers: dict[str, int]
    points: frozenset[str]


def known_locale(name: str) -> str | None:
    """CLDR's name for it: `de_CH` for `de-ch`."""
    with contextlib.suppress(ValueError, UnknownLocaleError):
        return str(Locale.parse(name.strip().replace("-", "_")))
    return None


@functools.cache
def language(locale: str | None) -> Language:
    """The words of the locale and of English, or with no locale those of the common languages."""
    either, both, minus = set(), {"&"}, {"negative"}
    # Indian English has these, which CLDR gives only as letters.
    scales = {"lakh": 10**5, "lakhs": 10**5, "crore": 10**7, "crores": 10**7}
    symbols = {"k": 10**3, "bn": 10**9}
    for name in languages_for(locale):
        table = Locale.parse(name)
        either.add(_word(table.list_patterns["or"]["2"]))
        both.add(_word(table.list_patterns["standard"]["2"]))
        minus |= _added_to(name, -5, 5)
        for word, value in _scales(table):
            is_symbol = len(word) < 3 and word.isascii()
            if not is_symbol:
                scales.setdefault(word.lower(), value)
            elif locale or name == "en":
                symbols.setdefault(word, value)
    has_comma = locale is not None and Locale.parse(locale).number_symbols["latn"]["decimal"] == ","
    return Language(frozenset(either), frozenset(both), frozenset(minus), scales, symbols, has_comma)


@functools.cache
def number_words(name: str) -> NumberWords:
    numbers = (*range(100), *range(100, 1000, 100), *range(1000, 10000, 1000))
    values = {word: number for number in reversed(numbers) for word in _spelled(name, number)}
    multipliers = {word: power for power in (100, 1000) for word in _added_to(name, 3 * power, 3)}
    multipliers |= {word.lower(): value for word, value in _scales(Locale.parse(name), "long")}
    halves = (
        half.removesuffix(five) for half in _added_to(name, 3.5, 3) for five in _spelled(name, 5) if half.endswith(five)
    )
    return NumberWords(values, multipliers, frozenset(filter(None, map(str.strip, halves))))


def languages_for(locale: str | None) -> tuple[str, ...]:
    return (locale, "en") if locale else _COMMON


def _scales(table: Locale, *lengths: str) -> list[tuple[str, int]]:
    """From patterns such as "00 million" for 10,000,000."""
    return [
        (word, int(size) // 10 ** (found.pattern.count("0") - 1))
        for length in lengths or ("long", "short")
        for by_size in table.compact_decimal_formats.get(length, {}).values()
        for size, found in by_size.items()
        if found.pattern.startswith("0") and (word := plain_typography(re.sub(r"[0'.]", "", found.pattern)).strip())
    ]


def _word(pattern: str) -> str:
    return plain_typography(pattern.format("", "")).strip(" ,").lower() or "&"


def _added_to(name: str, number: float, part: int) -> set[str]:
    """The spelling of `number`, less that of `part`: "minus" for -5 and 5."""
    return {
        rest
        for whole in _spelled(name, number)
        for word in _spelled(name, part)
        if (rest := (whole.removesuffix(word) if number < 0 else whole.removeprefix(word)).strip()) not in (whole, "")
    }


def _spelled(name: str, number: float) -> set[str]:
    engine = _engine(name)
    # Some languages have no rule for a sign or a fraction.
    with contextlib.suppress(RbnfError):
        texts = engine.format_number(number).text_by_ruleset.values() if engine else ()
        return {plain_typography(text).lower().replace("-", " ") for text in texts}
    return set()


@functools.cache
def _engine(name: str) -> RbnfEngine | None:
    parts = name.split("_")
    closest = ("_".join(parts[:length]) for length in range(len(parts), 0, -1))
    return next((RbnfEngine.for_language(one) for one in closest if one in RbnfEngine.get_supported_languages()), None)
