"""Numbers that are written in words, in any language that CLDR spells out."""

import functools
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction

import regex

from devicemark.checks.answer import LETTER, Mention
from devicemark.checks.language import NumberWords, language, languages_for, number_words


def spelled_numbers(text: str, locale: str | None) -> list[Mention]:
    """With no locale, Spanish and the like are read only where the number is the whole reply, since "once" is 11."""
    for name in languages_for(locale):
        is_distinct = locale or name == "en" or not regex.search(r"\p{Latin}", "".join(number_words(name).values))
        found = list(_in_language(text, name))
        if found and (is_distinct or not regex.search(r"\w", text.replace(found[0].written, "", 1))):
            # "One" is also an article and a pronoun.
            return [one for one in found if one.value != 1] or found
    return []


def _in_language(text: str, name: str) -> Iterator[Mention]:
    known = number_words(name)
    word, phrase = _patterns(name)
    for found in phrase.finditer(text):
        parts: list[list[str]] = [[]]
        for one in word.findall(found["words"]):
            written = one.lower().replace("-", " ")
            if written in known.points:
                parts.append([])
            else:
                parts[-1].append(written)
        value = _whole(parts[0], known)
        if value is not None and parts[1:]:
            digits = "".join(str(known.values.get(one, "?")) for one in parts[1])
            value = Fraction(f"{value}.{digits}") if len(parts) == 2 and digits.isdigit() else None
        yield Mention(*found.span(), -value if value and found["minus"] else value, found[0])


def _whole(written: list[str], known: NumberWords) -> Fraction | None:
    """None where the words are several numbers, as "two three" is."""
    parts: list[int] = []
    for word in written:
        if word in known.multipliers and (parts or word not in known.values):
            scale, smaller = known.multipliers[word], 0
            while parts and parts[-1] < scale:
                smaller += parts.pop()
            parts.append((smaller or 1) * scale)
        elif word not in known.values:
            return None
        elif value := known.values[word]:
            if parts and parts[-1] % 10 ** len(str(value)):
                return None
            parts.append(value)
    return Fraction(sum(parts))


@functools.cache
def _patterns(name: str) -> tuple[regex.Pattern[str], regex.Pattern[str]]:
    known, joining = number_words(name), language(name)

    def any_of(some: Iterable[str]) -> str:
        longest_first = sorted(some, key=lambda word: (-len(word), word))
        return "|".join("[ -]".join(map(re.escape, word.split(" "))) for word in longest_first) or "(?!)"

    word, scale = any_of([*known.values, *known.multipliers]), any_of(known.multipliers)
    point = any_of(known.points)
    link = rf"[ -]?|(?<={scale}) (?:{any_of(joining.both)}) | ?(?:{point}) ?"
    phrase = rf"""(?<!{LETTER}-?)(?P<minus>(?:{any_of(joining.minus)}) ?)?"""
    phrase += rf"""(?P<words>(?:{word})(?:(?:{link})(?:{word})){{0,20}})(?!{LETTER}|'{LETTER})"""
    return regex.compile(f"{word}|{point}", regex.IGNORECASE), regex.compile(phrase, regex.IGNORECASE)
