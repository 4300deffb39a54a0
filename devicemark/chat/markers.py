"""The markers in replies: a known family's, or tags that a fine-tune invents and names for what they hold."""

import re
from collections import Counter
from collections.abc import Iterator

from devicemark.chat.families import KNOWN_MARKERS, MARKER_VARIANTS, PROSE, Markers

_TAG = r"(?:<\|?\w[\w :-]{0,40}\|?>|\[[A-Z][A-Z _]{2,40}\])"
_OF_A_THOUGHT = re.compile(r"(?i)think|thought|reason|working|analysis|reflect|scratch|rationale|\bcot\b|思考")
_OF_AN_ANSWER = re.compile(
    r"(?i)\W+(?:(?:start|begin)[ _](?:of_)?)?(?:(?:final[ _]?)?(?:answer|solution|response)|output|final)\W+"
    r"|<\|(?:begin_of_box|START_TEXT)\|>"
)
_ENDS = {"start": "end", "begin": "end", "START": "END", "BEGIN": "END", "Start": "End", "Begin": "End"}
# Limits the search for answer tags, so that a reply of nothing but tags takes linear time.
_MOST_TAGS = 50
_MOST_INVENTED_TAGS = 5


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
    """Yields the start and end of the text inside each closed answer tag."""
    openers = [found for found in re.finditer(_TAG, text) if _OF_AN_ANSWER.fullmatch(found[0])]
    for opener in openers[-_MOST_TAGS:]:
        if (end := text.find(pair_of(opener[0]).close, opener.end())) >= 0:
            yield opener.end(), end


def normalized(text: str, markers: Markers) -> str:
    for pattern, usual in MARKER_VARIANTS.get(markers, ()):
        text = re.sub(pattern, usual, text)
    return text


def opens(text: str, markers: Markers) -> bool:
    return normalized(text, markers).lstrip().startswith(markers.opener)


def closes(text: str, markers: Markers) -> bool:
    return markers.close in normalized(text, markers)


def markers_in_use(texts: list[str], expects_thoughts: bool, prompt_may_open: bool = True) -> Counter[Markers]:
    """How many replies hold a thought between each pair of markers. A marker that a reply only quotes is no thought."""
    tags = Counter(tag for text in texts for tag in (opening_tag(text), closed_thought(text)) if tag)
    invented = [
        tag for tag, _ in tags.most_common(_MOST_INVENTED_TAGS) if _holds_thoughts(tag, texts, expects_thoughts)
    ]
    uses = Counter[Markers]()
    for markers in dict.fromkeys([*KNOWN_MARKERS, *invented]):
        counted = [text for text in texts if expects_thoughts or not is_empty(text, markers)]
        opened, closed = ([text for text in counted if shows(text, markers)] for shows in (opens, closes))
        if markers == PROSE:
            uses[markers] = len(opened) if closed and expects_thoughts else 0
        elif prompt_may_open and len(closed) * 2 > len(texts):
            uses[markers] = max(len(opened), len(closed))
        elif closed or len(opened) * 2 > len(texts):
            uses[markers] = len(opened)
    return +uses


def is_empty(text: str, markers: Markers) -> bool:
    """Whether the reply closes its thought before anything is in it."""
    return text.lstrip().removeprefix(markers.opener).lstrip().startswith(markers.close)


def _holds_thoughts(tag: Markers, texts: list[str], expects_thoughts: bool) -> bool:
    """Judged by the tag's name, or else by whether most replies open with it and then give an answer."""
    if is_answer(tag) or is_thought(tag):
        return is_thought(tag)
    after = (text.partition(tag.close)[2].strip() for text in texts if opens(text, tag))
    next_tags = [opening_tag(rest) for rest in after if rest]
    return sum(is_answer(one) if one else expects_thoughts for one in next_tags) * 2 > len(texts)
