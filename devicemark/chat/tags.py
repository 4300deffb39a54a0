"""Tags that no family's row lists. Fine-tuned models invent their own, but name them for what they hold."""

import re
from collections.abc import Iterator

from devicemark.chat.families import Markers

_TAG = r"(?:<\|?\w[\w :-]{0,40}\|?>|\[[A-Z][A-Z _]{2,40}\])"
_OF_A_THOUGHT = re.compile(r"(?i)think|thought|reason|working|analysis|reflect|scratch|rationale|\bcot\b|思考")
_OF_AN_ANSWER = re.compile(
    r"(?i)\W+(?:(?:start|begin)[ _](?:of_)?)?(?:(?:final[ _]?)?(?:answer|solution|response)|output|final)\W+"
    r"|<\|(?:begin_of_box|START_TEXT)\|>"
)
_ENDS = {"start": "end", "begin": "end", "START": "END", "BEGIN": "END", "Start": "End", "Begin": "End"}
# An answer's tag is looked for this many times, so that a reply of nothing but tags takes linear time.
_MOST_TAGS = 50


def pair_of(opener: str) -> Markers:
    """`<x>` is closed by `</x>`, and `<start_x>` by `<end_x>`."""
    closer, is_named = re.subn(rf"(?<![A-Za-z])(?:{'|'.join(_ENDS)})(?![a-z])", lambda word: _ENDS[word[0]], opener)
    return Markers(opener, closer if is_named else re.sub(r"^(<\|?|\[)", r"\1/", opener))


def opening_tag(text: str) -> Markers | None:
    found = re.match(rf"\s*({_TAG})", text)
    return pair_of(found[1]) if found else None


def opened_thought(header: str) -> Markers | None:
    """The thought that the end of a prompt opens. `<end_thought>` and `<no_think>` open none."""
    found = re.search(rf"({_TAG})\s*\Z", header[-100:])
    if not found or re.search(r"(?i)(?<![a-z])(?:end|no)", found[1]):
        return None
    return markers if is_thought(markers := pair_of(found[1])) else None


def closed_thought(text: str) -> Markers | None:
    """The thought that a reply's first closing tag ends, which the prompt may have opened."""
    found = re.search(r"(?i)<\|?(?:/|end_)[\w :-]{1,40}\|?>", text)
    if not found:
        return None
    openers = (re.sub(r"(?i)/|end(?=_)", word, found[0], count=1) for word in ("", "start", "START"))
    return next((one for one in map(pair_of, openers) if one.close == found[0] and is_thought(one)), None)


def is_thought(markers: Markers) -> bool:
    return _OF_A_THOUGHT.search(markers.open) is not None


def is_answer(markers: Markers) -> bool:
    return _OF_AN_ANSWER.fullmatch(markers.open) is not None


def names_an_answer_tag(text: str) -> bool:
    return any(_OF_AN_ANSWER.fullmatch(tag) for tag in re.findall(_TAG, text.replace("</", "<")))


def tagged_answers(text: str) -> Iterator[tuple[int, int]]:
    """Where what each closed answer tag holds starts and ends."""
    openers = [found for found in re.finditer(_TAG, text) if _OF_AN_ANSWER.fullmatch(found[0])]
    for opener in openers[-_MOST_TAGS:]:
        if (end := text.find(pair_of(opener[0]).close, opener.end())) >= 0:
            yield opener.end(), end
