"""What a runtime is asked for: a reply to messages or, one level down, a continuation of token ids."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from devicemark.core.item import ReplyId, sample_of
from devicemark.core.messages import Messages, Tools, conversation_hash
from devicemark.core.reply import Reply
from devicemark.core.sampling import Draws, Sampling
from devicemark.support.data import json_hash


@dataclass(frozen=True)
class Decoding:
    """No penalty is ever applied."""

    # The cap, thinking included.
    max_tokens: int
    # The position of the template's thinking switch.
    thinking: bool = False
    # None is greedy.
    sampling: Sampling | None = None


@dataclass(frozen=True)
class Request:
    item: ReplyId
    messages: Messages
    decoding: Decoding
    # Token ids that the reply is forced to begin with. They count toward `max_tokens`.
    prefill: tuple[int, ...] = ()
    # The lengths of the reply at which other requests may branch from it. See `Partial`.
    branch_points: tuple[int, ...] = ()
    tools: Tools | None = field(default=None, hash=False)

    @property
    def max_tokens(self) -> int:
        return self.decoding.max_tokens

    @property
    def sha256(self) -> str:
        """Of all that the item adds to deciding the reply. Its key is no part, since keys move as a file is edited."""
        asked, sample = conversation_hash(self.messages, self.tools), sample_of(self.item)
        return json_hash([asked, sample]) if sample else asked

    @property
    def draws(self) -> Draws | None:
        sampling = self.decoding.sampling
        return Draws(sampling, json_hash([sampling.seed, self.sha256]), len(self.prefill)) if sampling else None

    def with_max_tokens(self, max_tokens: int) -> "Request":
        return replace(self, decoding=replace(self.decoding, max_tokens=max_tokens))


# Compared by identity: two items may have the same prompt.
@dataclass(frozen=True, eq=False)
class TokenRequest:
    prompt: list[int]
    max_tokens: int
    # With none, the reply runs to `max_tokens`.
    stop_ids: frozenset[int] = frozenset()
    # A further reason to end the reply, given its ids so far.
    should_stop: Callable[[list[int]], bool] | None = None
    branch_points: tuple[int, ...] = ()
    # The most tokens that a branch can add to this prompt.
    branch_max_tokens: int = 0
    # None is greedy.
    draws: Draws | None = None

    @property
    def max_length(self) -> int:
        """The context that it needs, or that any of its branches does."""
        return len(self.prompt) + max(self.max_tokens, self.branch_max_tokens)

    def is_finished(self, ids: list[int]) -> bool:
        if ids[-1] in self.stop_ids or len(ids) >= self.max_tokens:
            return True
        return self.should_stop is not None and self.should_stop(ids)

    def reply(self, ids: list[int]) -> Reply:
        """Cut at the cap and at the first stop token, in case a runtime went past them."""
        ids = ids[: self.max_tokens]
        ids = ids[: next((at + 1 for at, token in enumerate(ids) if token in self.stop_ids), None)]
        capped = len(ids) == self.max_tokens and ids[-1] not in self.stop_ids
        return Reply(generated_tokens=len(ids), token_ids=ids, capped=capped)
