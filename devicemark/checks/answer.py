"""Finding the answer in a reply, for every check of a user's own questions.

A check lists the values that a reply mentions. `Answer.choose` drops those that are denied, prefers the one that the
reply marks, and never guesses between two.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import regex

from devicemark.chat.markers import tagged_answers
from devicemark.checks.boxes import boxes
from devicemark.checks.language import ANSWER, NOT, OPTION, WRONG, language

Span = tuple[int, int]

# Scripts that put no space between words, or none before a particle.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{lb=SA}ー"
LETTER = rf"(?:(?![{UNSPACED}])[\p{{L}}\p{{M}}])"
SENTENCE_END = regex.compile(r"\n|[.!?](?=\s|$)|(?![.!?])\p{Sentence_Terminal}")
_CLAUSE_END = regex.compile(rf"{SENTENCE_END.pattern}|[,;](?!\d)|$")
_WORD = regex.compile(rf"{LETTER}+(?:'{LETTER}+)?|[{UNSPACED}]{{1,2}}")
_LABEL = regex.compile(rf"(?i)(?<!{LETTER})(?:{ANSWER})(?!{LETTER})(?P<colon>[^\n.,:\d]{{0,20}}:)?\s*")
_DENIED_BEFORE = regex.compile(rf"(?ri)(?:(?<!{LETTER})|(?=n't))(?:{NOT})(?: (?:be|choose|pick|{OPTION}))* ?[(\[\"']?$")
# After a bracket, "false" may be an option's own text: "B) False".
_DENIED_AFTER = regex.compile(rf"(?: ?|[)\]] (?=is |are ))(?:[\p{{Ll}}\p{{Lo}}]{{1,8}} ?){{0,2}}?(?:{WRONG})")
_BOLD = re.compile(r"(?<!\d)\*\*(?! )[^*\n]{1,200}(?<![: ])\*\*(?!:)|<(b|strong)>[^<\n]{1,200}</\1>")
# How GSM8K's worked answers end, and those of the models that learnt from them.
_HASHES = re.compile(r"(?<=^#### )[^\n]{1,80}\Z", re.MULTILINE)
# Private-use characters that mark where each box and bold span starts and ends, while the text is normalized.
_SENTINELS = "\U000f0000\U000f0001\U000f0002\U000f0003"
# A clause with more words than this is reasoning, not a statement of the answer.
FEW_WORDS = 4
# These keep the time linear, whatever a reply repeats.
_NEAR, _MOST_LABELS = 200, 50


class Mention(NamedTuple):
    start: int
    end: int
    # None if it cannot be parsed as the wanted type, such as 4:30 for a number.
    value: Hashable
    written: str


@dataclass(frozen=True)
class Answer:
    text: str
    # The last box or answer tag, with any others in its sentence.
    boxed: list[Span]
    bold: list[Span]
    locale: str | None

    @classmethod
    def of(cls, reply: str, tidy: Callable[[str], str] = str, locale: str | None = None) -> "Answer":
        reply = re.sub(f"[{_SENTINELS}]", "\ufffd", reply)
        boxed = [*boxes(reply), *tagged_answers(reply)] or [found.span() for found in _HASHES.finditer(reply)]
        spans = _last_sentence(reply, sorted(boxed)), [found.span() for found in _BOLD.finditer(reply)]
        ends = sorted(
            (at, _SENTINELS[2 * kind + side]) for kind in (0, 1) for span in spans[kind] for side, at in enumerate(span)
        )
        cuts = [(0, ""), *ends, (len(reply), "")]
        text = tidy("".join(end + reply[at:until] for (at, end), (until, _) in pairwise(cuts)))
        places: dict[str, list[int]] = {end: [] for end in _SENTINELS}
        for nth, found in enumerate(re.finditer(f"[{_SENTINELS}]", text)):
            places[found[0]].append(found.start() - nth)
        boxed, bold = (list(zip(places[_SENTINELS[at]], places[_SENTINELS[at + 1]], strict=False)) for at in (0, 2))
        return cls(re.sub(f"[{_SENTINELS}]", "", text), boxed, bold, locale)

    def labels(self) -> list[regex.Match[str]]:
        """Each "Answer:" or "answer", the last first."""
        return list(_LABEL.finditer(self.text))[:-_MOST_LABELS:-1]

    def stated(self) -> list[Span]:
        """Where the answer is, for a check that looks for text: in the box, from "Answer:" on, or else anywhere."""
        heading = self._heading()
        return self.boxed or [(heading.start() if heading else 0, len(self.text))]

    def alone(self) -> str:
        """The text of `stated`, without "Answer:"."""
        heading = self._heading()
        start, end = (self.boxed[0][0], self.boxed[-1][1]) if self.boxed else (heading.end() if heading else 0, None)
        return self.text[start:end].strip()

    def sentence_start(self, at: int) -> int:
        return max((end.end() for end in SENTENCE_END.finditer(self.text, 0, at + 1) if end.end() <= at), default=0)

    def is_denied(self, start: int, end: int) -> bool:
        before = _DENIED_BEFORE.match(self.text, max(0, start - _NEAR), start)
        return bool(before or _DENIED_AFTER.match(self.text, end, end + _NEAR))

    def offers_either(self, start: int, end: int) -> bool:
        """Whether the text between two values makes them alternatives, as in "B or C" and "5 cats, or maybe 7"."""
        either = rf"(?<!{LETTER})(?:{_any_of(language(self.locale).either)})(?!{LETTER})"
        pattern = rf"(?i)[.:)]?(?:(?!{SENTENCE_END.pattern}).)*?\W{{0,3}}{either}\W*(?:{LETTER}+\W*)?"
        return end - start <= _NEAR and regex.fullmatch(pattern, self.text[start:end]) is not None

    def choose(
        self, mentions: Iterable[Mention], unmarked: Callable[[list[Mention]], list[Mention]], joiners: str = "/"
    ) -> Mention | None:
        """`unmarked` is the check's own rule for a reply that marks nothing. `joiners` make a list of two values."""
        candidates = [one for one in mentions if not self.is_denied(one.start, one.end)]
        chosen = next(filter(None, self._marked(candidates)), None) or unmarked(candidates)
        if len({one.value for one in chosen}) != 1 or chosen[-1].value is None:
            return None
        at = candidates.index(chosen[-1])
        beside = pairwise(candidates[max(0, at - 1) : at + 2])
        return None if any(self._are_joined(*pair, joiners) for pair in beside) else chosen[-1]

    def _heading(self) -> regex.Match[str] | None:
        """The last label that opens a sentence and ends on a colon."""
        for label in self.labels():
            before = SENTENCE_END.split(self.text[max(0, label.start() - _NEAR) : label.start()])[-1]
            if label["colon"] and word_count(before) <= 2 and label.end() < len(self.text):
                return label
        return None

    def _marked(self, candidates: list[Mention]) -> Iterator[list[Mention]]:
        """Candidates in order of preference: boxed, after each label, and bold."""
        starts = [one.start for one in candidates]

        def inside(start: int, end: int) -> list[Mention]:
            return candidates[bisect_left(starts, start) : bisect_left(starts, end)]

        def is_in_last_sentence(end: int) -> bool:
            return not SENTENCE_END.search(self.text, end, max(end, starts[-1]))

        if found := [one for span in self.boxed for one in inside(*span)[:2]]:
            yield found
        for label in self.labels():
            start, end = label.end(), self._clause_end(label.end())
            found = inside(start, end)
            # "Answer: 16 eggs are laid each day." begins the reasoning.
            if found and (word_count(self.text[start:end]) <= FEW_WORDS or is_in_last_sentence(end)):
                yield found[:1] if len(found) == 1 or word_count(self.text[start : found[0].start]) <= 1 else []
        # "**Case 1**" is a heading.
        bold = [
            one
            for start, end in self.bold
            if (found := inside(start, end))
            and (not word_count(self.text[start : found[0].start]) or is_in_last_sentence(end))
            for one in found
        ]
        last_line = self.text.rfind("\n", 0, starts[-1]) if candidates else 0
        for found in ([one for one in bold if one.start > last_line], bold):
            if len({one.value for one in found}) == 1:
                yield found

    def _clause_end(self, start: int) -> int:
        found = _CLAUSE_END.search(self.text, start, start + _NEAR)
        return found.start() if found else start

    def _are_joined(self, first: Mention, second: Mention, joiners: str) -> bool:
        if first.value == second.value:
            return False
        listed = rf"(?i)[)\]]? ?(?:[{joiners}]|,? ?(?:{_any_of(language(self.locale).both)})) ?(?:(?:{OPTION}) )?[(\[]?"
        return bool(regex.fullmatch(listed, self.text, pos=first.end, endpos=second.start)) or self.offers_either(
            first.end, second.start
        )


def word_count(text: str) -> int:
    """Two characters of an unspaced script count as one."""
    return len(_WORD.findall(text))


def _any_of(some: frozenset[str]) -> str:
    return "|".join(map(re.escape, sorted(some)))


def _last_sentence(text: str, spans: list[Span]) -> list[Span]:
    """An earlier sentence's box has been corrected by the last, but one beside it is a second answer."""
    kept = spans[-1:]
    for start, end in reversed(spans[:-1]):
        if end > kept[0][0] or SENTENCE_END.search(text[end : kept[0][0]] + "x"):
            break
        kept.insert(0, (start, end))
    return kept
