"""What a runtime is asked for: a reply to messages or, one level down, a continuation of token ids."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from devicemark.core.item import ItemId
from devicemark.core.messages import Messages
from devicemark.core.reply import Reply


@dataclass(frozen=True)
class Decoding:
    """Decoding is greedy, with no penalty."""

    # The cap, thinking included.
    max_tokens: int
    # The position of the template's thinking switch.
    thinking: bool = False


@dataclass(frozen=True)
class Request:
    item: ItemId
    messages: Messages
    decoding: Decoding
    # Token ids that the reply is forced to begin with. They count toward `max_tokens`.
    prefill: tuple[int, ...] = ()
    # The lengths of the reply at which other requests may branch from it. See `Partial`.
    branch_points: tuple[int, ...] = ()

    @property
    def max_tokens(self) -> int:
        return self.decoding.max_tokens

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
