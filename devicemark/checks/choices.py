"""The `choice` check: MMLU-Pro's letter, and beside it the forms that need no box or "answer is". Never a guess."""

import re
from string import ascii_uppercase

from devicemark.checks.letters import SECOND_LETTER, is_one_of_several, plain_text, read_letter

_ALONE = re.compile(r"(?:- )?[(\[<'_]*([A-Za-z])[)\]>'_]*[.:!]?")
_ENDS = r"(?=[.!]?$|[.!,)] | \(| [-–—] | (?:because|or|and)\b)"
# Each has one group, the letter. They are searched for line by line.
_NAMINGS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^(?:- )?\(?([A-Za-z])(?:\)|[.:] (?!coli\b)|[.:]?$)",
        r"^([A-Z])(?: [-–—] \w| \(\w|, because\b| because\b)",
        r"(?<![\w)])[(\[]([A-Z])[)\]]",
        r"(?<= )([A-Z])\) ",
        r"\b(?i:option|choice|letter):? \(?([A-Z])(?![\w'’])",
        rf"(?:\b(?i:is|it['’]s|be|choose|pick|select|go with|say|think)|:) ([A-Z]){_ENDS}",
        r"\b(?i:answer|option|choice)(?: is)?:? \(?([a-z])\)?[.!]?$",
        r"(?:^|[.,:] |\b(?i:so|think) )([A-Z]) is (?:the )?(?:correct|right|best|answer)\b",
    )
]
_DENIED_BEFORE = re.compile(
    r"(?i:\bnot|n['’]t|\bcannot|\bnever|\bneither|\bnor)(?: (?:be|choose|pick|option|choice))* [(\[]?$"
)
_DENIED_AFTER = re.compile(r"[^.\n]{0,60}?\b(?:(?:is|are) (?:wrong|incorrect|false|not)|isn['’]t)\b")


def named_letter(answer: str) -> str | None:
    if stated := read_letter(answer, len(ascii_uppercase))[0]:
        return stated
    text = plain_text(answer)[0]
    # A letter that has the first line to itself is the answer, whatever options its reasons go on to name.
    first, second, *_ = [*text.split("\n", 2), ""]
    if (alone := _ALONE.fullmatch(first)) and not (_ALONE.fullmatch(second) or re.match(r"(?i)or\b", second)):
        return alone[1].upper()
    letters = set()
    for at in (found.start(1) for naming in _NAMINGS for found in naming.finditer(text)):
        if _DENIED_BEFORE.search(text, max(0, at - 40), at) or _DENIED_AFTER.match(text, at + 1):
            continue
        if _has_company(text, at):
            return None
        letters.add(text[at].upper())
    return letters.pop() if len(letters) == 1 else None


def sole_letter(gold: str) -> str | None:
    alone = _ALONE.fullmatch(gold.strip())
    return alone[1].upper() if alone else None


def _has_company(text: str, at: int) -> bool:
    after = at + 2 if text[at + 1 : at + 2] in (")", "]") else at + 1
    before = re.search(r"\b[A-Z]\)?(?:,|/| or| and) ?\(?$", text[max(0, at - 10) : at])
    next_label = f" {chr(ord(text[at]) + 1)}{text[at + 1 : at + 2]} "
    listed = after > at + 1 or text[at + 1 : at + 2] in (".", ":")
    return bool(
        before
        or SECOND_LETTER.match(text, after)
        or is_one_of_several(text, at)
        or (listed and next_label in text[at : at + 200].partition("\n")[0])
    )
