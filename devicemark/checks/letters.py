"""MMLU-Pro: the letter in the last box, or else in the last phrase such as "the answer is B". It never guesses."""

import re
from itertools import accumulate
from string import ascii_uppercase

from devicemark.checks.boxes import last_box
from devicemark.checks.markup import INVISIBLE, LATEX_STYLE, SIZES_AND_COLOURS, SPACING, nfkc

# Full-width, circled and mathematical letters. Folding every character would turn a Roman numeral into an I.
_OTHER_WIDTHS = re.compile("[\uff01-\uff5e\u24b6-\u24cf\U0001d400-\U0001d7ff]+")
_CJK_PUNCTUATION = str.maketrans("。、【】「」", '.,[]""')
_DECORATION = re.compile(r"\\[()\[\]]|[{}$*`\"“”]|</?(?:b|i|u|em|strong|code|mark)>|[✅✔✓☑👉➡🎯]")
# These also make subscripts and apostrophes, so only a pair is decoration.
_PAIRED = re.compile(r"(?<!\w)(?:_{1,3}([^_\n]{1,200})_{1,3}|['‘]([^'‘’\n]{1,200})['’])(?!\w)")
_BULLET = re.compile(r"(?<=\n)(?:[-+•–>] |#{1,6} ?|•)+")
_SET_APART = re.compile(r"[*`\"“>][AI](?=[*`\"”<])|(?:[${]|\\\() ?[AI](?= ?(?:[$}]|\\\)))")
_MARK = "\0"

_LEAD_IN = r"(?i:(?:the )?(?:correct |final )?(?:answer|option|choice)(?: is)? ?[:=]? ?|X ?[:=] ?){0,2}"
_BOXED_LETTER = re.compile(rf"{_LEAD_IN}[(\[]? ?([A-Za-z]) ?[)\]]?[.:]?")
_BOXED_LABEL = re.compile(
    rf"{_LEAD_IN}(?:\((?P<enclosed>[A-Z])\)"
    r"|(?P<bare>[A-Z])(?:\)|[.:](?![A-Z]\b)| [-–—] (?=\w\w|\d)| (?=\((?:\w\w|[-\\]?\.?\d))))(?P<rest>.*)"
)
_PHRASE = re.compile(
    r"\b(?i:answer(?P<is> is\s?:?)|answer ?:)(?P<bullet>\n-)?\s?(?:[-–—→] )?(?i:(?:option|choice)\s)?"
    r"(?:[(\[](?P<enclosed>[A-Za-z](?=[)\]])|[A-Z]\Z)[)\]]?|(?P<bare>[A-Z])(?![\w'’+^]|[-.]\w))"
)
_SECOND_LETTER = re.compile(r"\.? ?(?:,|/|&|, or|, and|or|and) ?\(?(?!I [a-z]|A [a-z])[A-Z](?![\w'’])")
_HEDGE = re.compile(
    r"(?: ?\([^()\n]{1,80}\))?,? \(?(?:and/)?or (?i:maybe |perhaps |possibly )?(?i:option )?"
    r"\(?(?!I [a-z]|A [a-z])[A-Z](?![\w'’])|\)? ?; ?\(?[A-Z]\)?(?![\w'’)]| \w)"
)
_TWO_OPTIONS = re.compile(
    r"(?P<first>[A-Z])(?P<label>[.):] ?| \()(?P<text>(?! )(?:(?!\. |\b[A-Z]\b).){1,80}?)"
    r"(?P<link>,? or |,? and |[,;] ?)\(?(?P<second>[A-Z])(?P=label)(?P<other>\S)"
)
_NUMERALS = re.compile(r"I\)? ?(?:,|&|,? ?and|,? ?or) ?\(?(?:II|III|IV)\b")
_NEXT_LABEL = r"\n(?:- )?(?i:(?:option|choice) )?\(?([A-Z])[.):]"
_LABEL_BELOW = re.compile(rf".*{_NEXT_LABEL}")
_LABEL_BELOW_REMARKS = re.compile(rf".*(?:\n.*[^:\n]){{0,4}}?{_NEXT_LABEL}")
_FORMULA_OR_NAME = re.compile(
    r" ?(?:[=≈≠≤≥∝×]|[<>+/] ?\d|\\(?:approx|neq?|[lg]eq?|propto|sim|equiv|times|cdot)(?![a-z]))|\([a-z]\)|\. coli\b"
)
# "A" and "I" are also words.
_READS_AS_A_WORD = re.compile(r" (?!(?:because|since|as|which|and|or)\b)[a-z0-9]")


def read_letter(answer: str, n_options: int, first_of_a_list: bool = False) -> tuple[str | None, str | None]:
    """With `first_of_a_list`, a list of several options counts as choosing the first, as in some other scorers."""
    box = last_box(answer)
    letter, how = (
        _stated_letter(answer, first_of_a_list) if box is None else (_boxed_letter(box, first_of_a_list), "boxed")
    )
    if letter is None or letter.upper() not in ascii_uppercase[:n_options]:
        return None, None
    return letter.upper(), how


def _plain_text(text: str) -> tuple[str, set[int]]:
    """The text without its markup, and the end position of each A or I that had markup of its own."""
    text = _OTHER_WIDTHS.sub(nfkc, text.translate(_CJK_PUNCTUATION))
    text = INVISIBLE.sub("", text).replace(_MARK, "\ufffd").replace("\\!", " ")
    text = _PAIRED.sub(lambda pair: f"*{pair[1] or pair[2]}*", text)
    text = SPACING.sub(" ", LATEX_STYLE.sub("", SIZES_AND_COLOURS.sub("", text)))
    text = _SET_APART.sub(lambda letter: letter[0] + _MARK, re.sub(r"(?<=[.:])\}\{", " ", text))
    text = re.sub(r"\s+", lambda gap: "\n" if "\n" in gap[0] else " ", _DECORATION.sub("", text)).strip()
    pieces = _BULLET.sub("- ", text).split(_MARK)
    return "".join(pieces), set(accumulate(map(len, pieces[:-1])))


def _boxed_letter(box: str, first_of_a_list: bool) -> str | None:
    text = _plain_text(box)[0].replace("\n", " ")
    if alone := _BOXED_LETTER.fullmatch(text):
        return alone[1]
    labelled = _BOXED_LABEL.fullmatch(text)
    if not labelled or _SECOND_LETTER.match(labelled["rest"]) or re.fullmatch(r"(?: ?\([A-Z]\))+", labelled["rest"]):
        return None
    at = labelled.start("enclosed" if labelled["enclosed"] else "bare")
    return None if _is_one_of_several(text, at) and not first_of_a_list else text[at]


def _stated_letter(answer: str, first_of_a_list: bool) -> tuple[str | None, str | None]:
    text, set_apart = _plain_text(answer)
    for phrase in reversed(list(_PHRASE.finditer(text))):
        at, end = phrase.start("enclosed" if phrase["enclosed"] else "bare"), phrase.end()
        if phrase["bare"] and _FORMULA_OR_NAME.match(text, end):
            continue
        if phrase["bare"] in ("A", "I") and end not in set_apart and _READS_AS_A_WORD.match(text, end):
            continue
        listed = _is_one_of_several(text, at) or _heads_a_list(phrase, text[at])
        if _SECOND_LETTER.match(text, end) or (listed and not first_of_a_list):
            break
        return text[at], "answer is" if phrase["is"] else "Answer:"
    return None, None


def _heads_a_list(phrase: re.Match[str], letter: str) -> bool:
    pattern = _LABEL_BELOW_REMARKS if phrase["bullet"] else _LABEL_BELOW
    below = pattern.match(phrase.string, phrase.end()) if "\n" in phrase[0] else None
    return below is not None and ord(below[1]) == ord(letter) + 1


def _is_one_of_several(text: str, at: int) -> bool:
    """Whether the line goes on from the letter at `at` to another choice, or to another Roman numeral."""
    if _NUMERALS.match(text, at) or _HEDGE.match(text, at + 1):
        return True
    two = _TWO_OPTIONS.match(text, at)
    # An option's own text can hold what looks like a label: "D. Salmonella and E. coli", "A. Hume and J. Mill".
    if not two or two["first"] == two["second"] or two["text"][0].islower() != two["other"].islower():
        return False
    return "or" in two["link"] or two["other"].isdigit() or ord(two["second"]) == ord(two["first"]) + 1
