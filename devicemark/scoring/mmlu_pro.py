"""MMLU-Pro: the letter in the last box, or with no box the last plain statement of one. Never a guess."""

import re
from string import ascii_uppercase

from devicemark.records import Item, Json
from devicemark.scoring.boxes import last_box

_STYLE = re.compile(r"\\(?:text[a-z]*|math[a-z]*|bf|rm|bm|boldsymbol|mbox|emph|underline|displaystyle|left|right)\b")
_SPACING = re.compile(r"\\[ ,;:!]|\\q?quad\b|~")
_DECORATION = re.compile(r"\\[()\[\]]|[{}$*`\"“”]")
_LEAD_IN = r"(?i:(?:the )?(?:correct |final )?(?:answer|option|choice)(?: is)? ?:? ?)?"
_BOXED_LETTER = re.compile(rf"{_LEAD_IN}[(\[]? ?([A-Za-z]) ?[)\]]?[.:]?")
_BOXED_LABEL = re.compile(rf"{_LEAD_IN}(?:\(([A-Z])\)|([A-Z])(?:\)|[.:](?![A-Z]\b)| [-–—] (?=\w\w)| (?=\(\w\w)))(.*)")
_PHRASE = re.compile(
    r"\b(?i:answer(?P<is> is\s?:?(?:\n[-•])?)|answer ?:)\s?(?i:(?:option|choice)\s)?"
    r"(?:[(\[](?P<enclosed>[A-Za-z](?=[)\]])|[A-Z]\Z)[)\]]?|(?P<bare>[A-Z])(?![\w'’+^]|[-.]\w| ?=))"
)
_SECOND_LETTER = re.compile(r"\.? ?(?:,|/|&|, or|, and|or|and) ?\(?(?!I [a-z]|A [a-z])[A-Z](?![\w'’])")
_NEXT_LABEL = re.compile(r".*\n(?:[-•] )?(?i:(?:option|choice) )?\(?([A-Z])[.):]")
# "A" and "I" are also words.
_READS_AS_A_WORD = re.compile(r" (?!(?:because|since|as|which|and|or)\b)[a-z0-9]")


def verdict(item: Item, answer: str) -> Json:
    letter, how = read_letter(answer, item.n_options)
    return {"answered": letter is not None, "correct": letter == item.gold, "parsed": letter, "parsed_how": how}


def read_letter(answer: str, n_options: int, first_of_a_list: bool = False) -> tuple[str | None, str | None]:
    """`first_of_a_list` reads as a scorer does that takes a list of the options for a choice of the first."""
    box = last_box(answer)
    letter, how = (
        _stated_letter(_plain(answer), first_of_a_list) if box is None else (_boxed_letter(_plain(box)), "boxed")
    )
    if letter is None or letter.upper() not in ascii_uppercase[:n_options]:
        return None, None
    return letter.upper(), how


def _plain(text: str) -> str:
    text = _DECORATION.sub("", _SPACING.sub(" ", _STYLE.sub("", text)))
    return re.sub(r"\s+", lambda gap: "\n" if "\n" in gap[0] else " ", text).strip()


def _boxed_letter(box: str) -> str | None:
    box = box.replace("\n", " ")
    if alone := _BOXED_LETTER.fullmatch(box):
        return alone[1]
    labelled = _BOXED_LABEL.fullmatch(box)
    if labelled is None or _SECOND_LETTER.match(labelled[3]) or re.fullmatch(r"(?: ?\([A-Z]\))+", labelled[3]):
        return None
    return labelled[1] or labelled[2]


def _stated_letter(text: str, first_of_a_list: bool) -> tuple[str | None, str | None]:
    for phrase in reversed(list(_PHRASE.finditer(text))):
        if phrase["bare"] in ("A", "I") and _READS_AS_A_WORD.match(text, phrase.end()):
            continue
        letter = phrase["enclosed"] or phrase["bare"]
        below = _NEXT_LABEL.match(text, phrase.end()) if "\n" in phrase[0] else None
        lists_options = below and ord(below[1]) == ord(letter) + 1
        if _SECOND_LETTER.match(text, phrase.end()) or (lists_options and not first_of_a_list):
            break
        return letter, "answer is" if phrase["is"] else "Answer:"
    return None, None
