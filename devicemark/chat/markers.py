"""Which markers a reply uses, and which a run's replies use."""

import re
from collections import Counter

from devicemark.chat.families import KNOWN_MARKERS, PROSE, SPELLINGS, Markers
from devicemark.chat.tags import closed_thought, is_answer, is_thought, opening_tag

_MOST_TAGS = 5


def respelled(text: str, markers: Markers) -> str:
    for pattern, usual in SPELLINGS.get(markers, ()):
        text = re.sub(pattern, usual, text)
    return text


def opens(text: str, markers: Markers) -> bool:
    return respelled(text, markers).lstrip().startswith(markers.opener)


def closes(text: str, markers: Markers) -> bool:
    return markers.close in respelled(text, markers)


def markers_in_use(texts: list[str], expects_thoughts: bool, prompt_may_open: bool = True) -> Counter[Markers]:
    """How many replies hold a thought between each pair of markers. A marker that a reply only quotes is no thought."""
    tags = Counter(tag for text in texts for tag in (opening_tag(text), closed_thought(text)) if tag)
    invented = [tag for tag, _ in tags.most_common(_MOST_TAGS) if _holds_thoughts(tag, texts, expects_thoughts)]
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
    """By its name, or since most replies open with it and then go on to their answer."""
    if is_answer(tag) or is_thought(tag):
        return is_thought(tag)
    after = (text.partition(tag.close)[2].strip() for text in texts if opens(text, tag))
    next_tags = [opening_tag(rest) for rest in after if rest]
    return sum(is_answer(one) if one else expects_thoughts for one in next_tags) * 2 > len(texts)
