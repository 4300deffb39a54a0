"""A thought in tokens: its length, where a budget cuts it, and the tokens that then close it."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from devicemark.chat.families import CLOSING_SPACE, CLOSING_SPACE_BY_TEMPLATE, Markers
from devicemark.chat.split import Splitter
from devicemark.chat.template import Template, Vocabulary
from devicemark.core.reply import Reply
from devicemark.support.data import Json

Encode = Callable[[str], list[int]]
# A budget shorter than the opening marker waits for it, up to this many tokens into the reply.
OPENING_TOKENS = 32


@dataclass(frozen=True)
class Prefix:
    """The tokens so far of a reply that is generated without a budget."""

    ids: Sequence[int]
    # The runtime's own count. Where it returns only text, `ids` were made from that, and may be a few more or fewer.
    count: int
    is_whole: bool


@dataclass(frozen=True)
class Thoughts:
    splitter: Splitter
    encode: Encode
    decode: Callable[[list[int]], str]

    def length(self, reply: Reply) -> int | None:
        """The tokens before the closing marker. None where the reply shows no thought."""
        text, ids = reply.text or "", reply.token_ids
        if self.splitter.split_text(text).unclosed:
            return reply.generated_tokens
        end = self.splitter.thought_end(text)
        if end is None:
            return None
        if ids is None:
            return min(len(self.encode(text[:end])), reply.generated_tokens or 0)
        return bisect_right(range(1, len(ids) + 1), end, key=lambda count: len(self.decode(ids[:count])))

    def answer_start(self, reply: Reply) -> int | None:
        """The tokens up to and including the first that shows some of the answer. None where there is no answer."""
        ids, answer, start = reply.token_ids or [], self.splitter.split(reply).answer, reply.thinking_tokens or 0
        for count in range(start + 1, min(len(ids), start + OPENING_TOKENS) + 1) if answer else ():
            shown = self.splitter.split(Reply(self.decode(ids[:count]))).answer
            if shown and answer.startswith(shown):
                return count
        return None

    def cut(self, prefix: Prefix, budget: int, latest: int) -> int | Literal["uncut", "unknown"]:
        """After how many of the ids the thought is closed. A cut past `latest` would leave no room for an answer."""
        for count in range(budget, min(max(budget, OPENING_TOKENS), latest) + 1):
            if prefix.is_whole and count >= prefix.count:
                break
            if count > prefix.count:
                return "unknown"
            text = self.decode(list(prefix.ids[:count]))
            if self.splitter.split_text(text).unclosed:
                return min(count, len(prefix.ids))
            if self.splitter.thought_end(text) is not None:
                break
        return "uncut"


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
    """The white space around the closing marker: the template's, which the model was trained on, or its family's."""
    if template:
        thought, answer = "Let me recall it.", "It is Paris."
        reply = {"role": "assistant", "content": answer, "reasoning_content": thought, "thinking": thought}
        between = template.history([reply], arguments).partition(thought)[2].partition(answer)[0]
        before, closed, after = between.partition(markers.close)
        if closed and not (before + after).strip():
            return before, after
        for words, space in CLOSING_SPACE_BY_TEMPLATE.items():
            if words in template.source:
                return space
    return CLOSING_SPACE.get(markers, ("", ""))


def _in_mid_text(text: str, encode: Encode) -> list[int]:
    """SentencePiece puts a space before a text that stands alone, so it is encoded after a digit."""
    lead, both = encode("0"), encode("0" + text)
    return both[len(lead) :] if both[: len(lead)] == lead else encode(text)
