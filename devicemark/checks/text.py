"""The checks `exact` and `contains`, which look for the gold's own text."""

import re
import unicodedata
from collections.abc import Iterator

import regex

from devicemark.checks.answer import LETTER, SENTENCE_END, Answer, Span
from devicemark.checks.language import NOT, WRONG
from devicemark.checks.markup import plain_typography, without_markup

_OPENING = r"[\s\"'(\[¡\p{Extended_Pictographic}]"
_CLOSING = r"(?:[\s\"')\]\p{Extended_Pictographic}]|(?!\?)\p{Sentence_Terminal})"
_VERB = regex.compile(rf"{LETTER}+ |[\p{{Han}}\p{{Hiragana}}]")
_ANY_LABEL = regex.compile(rf"(?!(?:{NOT}|{WRONG})\b)[\p{{L}}\p{{M}}]+(?: [\p{{L}}\p{{M}}]+)? ?:(?=\s|\P{{ASCII}})")
_FULL_STOPS = (".", "。", "।")
# What would make the gold a part of a longer word or number: unsafe, non-toxic, can't, C++, 13.5, -5, 不安全.
_EDGES = (
    (rf"{LETTER}|_", rf"(?<!{LETTER}-?|[\d_])", rf"(?!-?{LETTER}|[\d_+#]|'(?!s\b){LETTER})"),
    (r"\d", rf"(?<![\d_]|\d[.,:/]|{LETTER}|(?<!\w)[-.])", r"(?![.,:/]?\d)"),
    (r"\p{Han}", "(?<![不非无無未没])", ""),
)


def is_exactly(gold: str, reply: str, locale: str | None) -> bool:
    """The gold, apart from case and decoration, is the whole reply or its whole marked answer."""
    wanted = _literal(_without_full_stop(_folded(gold).strip()))
    alone = regex.compile(rf"{_OPENING}*?{wanted}{_CLOSING}*")
    opens = regex.compile(rf"{_OPENING}*?({wanted})[\"')\]]*(?:$|(?!\?)(?:{SENTENCE_END.pattern})| ?[,(] ?because| \()")
    for answer in _variants(reply, locale):
        # In any language, a reply of only a short label and a value gives that value: "Symbol: Au".
        label = _ANY_LABEL.match(answer.text)
        if alone.fullmatch(answer.text) or (label and alone.fullmatch(answer.text, label.end())):
            return True
        spans = answer.boxed or _labelled(answer, opens) or answer.bold
        if spans and all(alone.fullmatch(answer.text, *span) for span in spans) and _is_chosen(answer, spans[-1]):
            return True
    return False


def contains(gold: str, reply: str, locale: str | None) -> bool:
    """In whole words and any case, within what the reply states as its answer."""
    return any(_spans(_folded(gold), answer) for answer in _variants(reply, locale))


def contains_as_typed(gold: str, reply: str) -> bool:
    return _as_words(composed(gold)).search(composed(reply)) is not None


def states_in_a_sentence(gold: str, reply: str, locale: str | None) -> bool:
    """As "The capital is Paris." does, and "It is not Paris" and "Paris or Lyon" do not."""
    wanted = _without_full_stop(_folded(gold).strip())
    variants = _variants(reply, locale)
    return any(_is_chosen(answer, span) for answer in variants for span in _spans(wanted, answer)[-1:])


def composed(text: str) -> str:
    """Normalizes only invisible differences: how an accent is stored, and how a line ends."""
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n")


def _variants(reply: str, locale: str | None) -> Iterator[Answer]:
    """The reply without its markup, and then with it, for a gold that has markup."""
    yield Answer.of(reply, lambda text: _folded(without_markup(text)), locale)
    yield Answer.of(reply, _folded, locale)


def _folded(text: str) -> str:
    # The capital İ folds to an i and a second dot.
    return unicodedata.normalize("NFC", plain_typography(text).casefold().replace("i\u0307", "i"))


def _without_full_stop(gold: str) -> str:
    return gold[:-1].rstrip() if len(gold) > 1 and gold.endswith(_FULL_STOPS) else gold


def _literal(gold: str) -> str:
    return r"\s+".join(map(re.escape, gold.split()))


def _as_words(gold: str) -> regex.Pattern[str]:
    gold = gold.strip()
    before = next((before for kind, before, _ in _EDGES if regex.match(kind, gold[:1])), "")
    after = next((after for kind, _, after in _EDGES if regex.match(kind, gold[-1:])), "")
    return regex.compile(before + (_literal(gold) or "(?!)") + after)


def _spans(gold: str, answer: Answer) -> list[Span]:
    stated = answer.stated()
    first, last = stated[0][0], stated[-1][1]
    spans = (found.span() for found in _as_words(gold).finditer(answer.text))
    return [(start, end) for start, end in spans if start < last and end > first]


def _labelled(answer: Answer, opens: regex.Pattern[str]) -> list[Span]:
    """The gold's place if it follows the last "Answer:" or "answer is", and else whatever follows "Answer:"."""
    for label in answer.labels():
        verb = None if label["colon"] else _VERB.match(answer.text, label.end())
        for start in (label.end(), *([verb.end()] if verb else [])):
            if found := opens.match(answer.text, start):
                return [found.span(1)]
        if label["colon"]:
            return [(label.end(), len(answer.text))]
    return []


def _is_chosen(answer: Answer, span: Span) -> bool:
    """Neither denied, nor one of two."""
    start, end = span
    after = regex.match(r"\W*\w+\W+(?=\w)", answer.text, pos=end, endpos=end + 40)
    before = regex.match(r"(?r)(?<=\w)\W+\w+\W*", answer.text, pos=max(0, start - 40), endpos=start)
    is_one_of_two = any(gap and answer.offers_either(*gap.span()) for gap in (before, after))
    return not (is_one_of_two or answer.is_denied(start, end))
