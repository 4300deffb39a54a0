"""The tokens that close a thought at a budget, as the model itself would write them."""

from collections.abc import Callable
from dataclasses import dataclass

from devicemark.chat.families import CLOSING_SPACE, CLOSING_SPACE_BY_TEMPLATE, Markers
from devicemark.chat.template import DUMMY_MESSAGE, Template, Vocabulary
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError

Encode = Callable[[str], list[int]]


@dataclass(frozen=True)
class Closing:
    text: str
    ids: tuple[int, ...]


def closing_for(markers: Markers, message: str, arguments: Json, vocabulary: Vocabulary, encode: Encode) -> Closing:
    """`arguments` switch the template's thinking on."""
    before, after = space_around(markers, vocabulary.template, arguments)
    text, token = message + before + markers.close + after, vocabulary.token_id(markers.close)
    if token is None:
        return Closing(text, tuple(_in_mid_text(text, encode)))
    return Closing(text, (*_in_mid_text(message + before, encode), token, *_in_mid_text(after, encode)))


def space_around(markers: Markers, template: Template | None, arguments: Json) -> tuple[str, str]:
    """How the template writes a thought's end, which is how the model was taught to. Else the family's usual way."""
    if template:
        before, closed, after = _between_thought_and_answer(template, arguments).partition(markers.close)
        if closed and not (before + after).strip():
            return before, after
        for words, space in CLOSING_SPACE_BY_TEMPLATE.items():
            if words in template.source:
                return space
    return CLOSING_SPACE.get(markers, ("", ""))


def _between_thought_and_answer(template: Template, arguments: Json) -> str:
    thought, answer = "Let me recall it.", "It is Paris."
    reply = {"role": "assistant", "content": answer, "reasoning_content": thought, "thinking": thought}
    try:
        text = template.render([{"role": "user", "content": DUMMY_MESSAGE}, reply], arguments, for_reply=False)
    except DevicemarkError:
        return ""
    return text.partition(thought)[2].partition(answer)[0]


def _in_mid_text(text: str, encode: Encode) -> list[int]:
    """SentencePiece puts a space before a text that stands alone, so it is encoded after a digit."""
    lead, both = encode("0"), encode("0" + text)
    return both[len(lead) :] if both[: len(lead)] == lead else encode(text)
