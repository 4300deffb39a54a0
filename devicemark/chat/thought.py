"""Where a thought is among a reply's tokens: how long it is, and where a budget cuts it."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from devicemark.chat.split import Splitter
from devicemark.core.reply import Reply

# A budget shorter than the opening marker waits for it, up to this many tokens into the reply.
OPENING_TOKENS = 32


@dataclass(frozen=True)
class Prefix:
    """As much of a reply without a budget as is known."""

    ids: Sequence[int]
    # The runtime's own count. Where it returns only text, `ids` were made from that, and may be a few more or fewer.
    count: int
    is_whole: bool


@dataclass(frozen=True)
class Thoughts:
    splitter: Splitter
    encode: Callable[[str], list[int]]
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
