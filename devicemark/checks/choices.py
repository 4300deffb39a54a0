"""The `choice` check: the letters that a reply mentions, in any language, and which one an unmarked reply chooses."""

import re
from collections.abc import Iterator
from itertools import pairwise
from string import ascii_uppercase

import regex

from devicemark.checks.answer import FEW_WORDS, SENTENCE_END, Answer, Mention, word_count
from devicemark.checks.language import ANSWER, OPTION, RIGHT
from devicemark.checks.markup import without_markup

_ALONE = re.compile(r"[(\[<'_]*([A-Za-z])[)\]>'_]*[.:!]?")
_LINK = r"(?:is|because|since|or|and)\b"
# A capital that stands alone, unlike that of "N/A", "U.S.", "C++", "5°C" or "A = 5". Or a small one used as a label.
_LETTER = regex.compile(
    rf"""
    (?<![\p{{Latin}}\d°\\^_] | \p{{Latin}}['.-] | \bN/)
    (?: [A-Z]
        (?![\p{{Latin}}\d+\#^_] | [.-]\p{{Latin}} | (?<=[IOLD])'\p{{Latin}} | \ ?[=≈] | \.\ coli\b | (?<=N)/A)
      | (?<=^\(?|\ \(|(?i:{ANSWER}|{OPTION})(?:\ \w+)?:?\ ) [a-z] (?=\)|[.!]?$|(?<=^.)[.:]\ ) )
    """,
    regex.VERBOSE | regex.MULTILINE,
)
# "A whale", "I think", and "Vitamin B helps".
_WORD = regex.compile(
    rf"""(?: (?<=(?:^|[.!?:]\ )["(]?) [AEO] | I | (?<=\b(?!(?i:{ANSWER}|{OPTION})\ )\p{{Lu}}\p{{Ll}}{{3,20}}\ ) . )
    \ (?!{_LINK}) \p{{Latin}}{{2}} | I\ (?!{_LINK})\p{{Ll}} | (?<=^|[.!?:]\ )A\ \d""",
    regex.VERBOSE | regex.MULTILINE,
)
# "B." anywhere, "B." at the start of a line, and any way of giving a letter at the start of the reply.
_LABEL = regex.compile(r"(?<![\p{Latin}\d])([A-Z])(?:[.):、])")
_LISTED = regex.compile(rf"^ ?(?:(?i:{OPTION}) |选项)?\(?([A-Za-z])[.):、].*", regex.MULTILINE)
_OPENS = regex.compile(r"\s*[(\[\"']?([A-Za-z])(?:[)\].:,\"']| ?\n| ?$| - | \(| because)")
# After the last letter may come a verb, in a language that ends on one, or the option's own text.
_ENDS_BARE = regex.compile(r"[^\p{Latin}\d\n]{0,5}\s*")
_ENDS = regex.compile(rf"{_ENDS_BARE.pattern}|(?:[).:] ?[^\n.。]{{0,80}}| \([^\n()]{{1,80}}\))[.。]?\s*")
_AFFIRMS = regex.compile(rf"(?i)(?<!\p{{Latin}})(?:{RIGHT})")
_CLAUSE = regex.compile(r"[^.,;!?\n。]+")
_NAME = regex.compile(rf"\b(?!(?i:{ANSWER}|{OPTION}))\p{{Latin}}{{4,20}} [A-Z]\b(?![.):,/]| or\b)")


def chosen_letter(reply: str, prompt: str, gold: str, locale: str | None) -> str | None:
    answer = Answer.of(reply, without_markup, locale)
    listed = _list_of_options(answer.text)
    labels = {found.start(1) for found in listed}
    mentions = [one for one in _mentions(answer, prompt, gold) if one.start not in labels]

    def unmarked(candidates: list[Mention]) -> list[Mention]:
        in_lines = {at for found in listed for at in range(*found.span())}
        candidates = [one for one in candidates if one.start not in in_lines]
        return _affirmed(answer.text, candidates) or _at_either_end(answer, candidates) or candidates

    chosen = answer.choose(mentions, unmarked, joiners=",/、;")
    return chosen.written if chosen else None


def sole_letter(gold: str) -> str | None:
    alone = _ALONE.fullmatch(gold.strip())
    return alone[1].upper() if alone else None


def _mentions(answer: Answer, prompt: str, gold: str) -> Iterator[Mention]:
    """The prompt shows which letters are options, and which belong to a name such as "hepatitis B"."""
    text, offered = answer.text, set(_LABEL.findall(prompt))
    letters = offered if {"A", "B", gold} <= offered else ascii_uppercase[: max(10, ord(gold) - ord("A") + 1)]
    names = {name.lower() for name in _NAME.findall(prompt)}
    in_names = {found.end() - 1 for found in regex.finditer(r"\b\p{Latin}+ [A-Z]\b", text) if found[0].lower() in names}
    set_apart = {end - 1 for start, end in (*answer.boxed, *answer.bold)}
    for found in _LETTER.finditer(text):
        at, letter = found.start(), found[0].upper()
        if letter in letters and (at in set_apart or not (at in in_names or _WORD.match(text, at))):
            yield Mention(at, at + 1, letter, letter)


def _list_of_options(text: str) -> list[regex.Match[str]]:
    """Lines that go through the options in order choose none of them."""
    lines = list(_LISTED.finditer(text))
    follows = [False, *(two[1] > one[1] for one, two in pairwise(lines)), False]
    return [line for nth, line in enumerate(lines) if follows[nth] or follows[nth + 1]]


def _affirmed(text: str, candidates: list[Mention]) -> list[Mention]:
    """As in "B is correct", and not in "B) Turn right"."""
    by_place = {one.start: one for one in candidates}
    clauses = (
        found for found in _CLAUSE.finditer(text) if word_count(found[0]) <= 2 * FEW_WORDS and _AFFIRMS.search(found[0])
    )
    named = ([by_place[at] for at in range(*clause.span()) if at in by_place] for clause in clauses)
    return [letters[0] for letters in named if len(letters) == 1 and text[letters[0].end :][:1] not in (")", ":")]


def _at_either_end(answer: Answer, candidates: list[Mention]) -> list[Mention]:
    """The letters in the first sentence and in the last, if those sentences say little else."""
    if not candidates:
        return []
    text, first, last = answer.text, candidates[0], candidates[-1]

    def is_short(one: Mention) -> bool:
        start = answer.sentence_start(one.start)
        is_alone = all(other.value == one.value for other in candidates if start <= other.start < one.start)
        return is_alone and word_count(re.split("[,:]", text[start : one.start])[-1]) <= FEW_WORDS

    label = _OPENS.match(text)
    is_label = label is not None and label.start(1) == first.start
    ends_a_sentence = not answer.sentence_start(first.start) and SENTENCE_END.match(text, first.end)
    found = [first] if is_label or (ends_a_sentence and is_short(first)) else []
    if is_label and answer.sentence_start(last.start) <= first.end + 1 and "\n" not in text[first.end : last.start]:
        # "B) y C) z" lists two options, and "B) Vitamin C" names one.
        return [first, last] if _LABEL.match(text, last.start) and not _ENDS_BARE.fullmatch(text, last.end) else found
    return [*found, last] if _ENDS.fullmatch(text, last.end) and is_short(last) else found
