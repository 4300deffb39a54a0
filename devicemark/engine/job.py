"""A batch of greedy generations, in token ids: what every token-level runtime is asked for."""

from collections.abc import Callable
from dataclasses import dataclass

from devicemark.support.errors import RunStopped


@dataclass(frozen=True)
class Generation:
    index: int
    # The end token is included.
    ids: list[int]
    capped: bool
    # The model that a server says wrote it.
    model: str | None = None
    # From a runtime that returns text, without its end token, and counts for itself. `ids` is then empty.
    text: str | None = None
    count: int | None = None


@dataclass(frozen=True)
class Branching:
    """More prompts may join the job, each of which begins as a reply that is being written does."""

    # For each prompt: the lengths of its reply at which that is likely.
    points: list[tuple[int, ...]]
    # No branch, with its reply, is longer.
    longest: int
    # Given a prompt's index and its reply so far, adds any branches to the job and returns their indices.
    grow: Callable[[int, list[int]], range]


def _unwatched(count: int) -> None: ...


def _stop(index: int, why: str) -> None:
    raise RunStopped(f"The runtime gave no reply: {why}")


@dataclass(frozen=True)
class Job:
    prompts: list[list[int]]
    # The highest cap. `cap` gives each prompt's own.
    max_tokens: int
    # With none, every reply runs to the cap.
    stop_ids: frozenset[int]
    # Called as each reply ends, in any order.
    on_reply: Callable[[Generation], None]
    on_tokens: Callable[[int], None] = _unwatched
    # A further reason to end a reply, given its ids so far.
    is_complete: Callable[[list[int]], bool] | None = None
    # One for each prompt, where they differ.
    caps: list[int] | None = None
    # Called, with the cause, for a prompt that a server gives no reply to.
    on_failure: Callable[[int, str], None] = _stop
    # A runtime that cannot branch from its cache ignores this, and is asked for the branches in a later job.
    branching: Branching | None = None

    def cap(self, index: int) -> int:
        return self.caps[index] if self.caps else self.max_tokens

    @property
    def longest(self) -> int:
        sizes = (len(prompt) + self.cap(index) for index, prompt in enumerate(self.prompts))
        return max(self.branching.longest if self.branching else 0, *sizes)

    @property
    def rows_a_prompt(self) -> int:
        """The most sequences that one prompt can become."""
        return 1 + max(map(len, self.branching.points)) if self.branching else 1

    @property
    def is_watched(self) -> bool:
        return self.on_tokens is not _unwatched

    def ends(self, ids: list[int], index: int) -> bool:
        if ids[-1] in self.stop_ids or len(ids) >= self.cap(index):
            return True
        return self.is_complete is not None and self.is_complete(ids)

    def generation(self, index: int, ids: list[int]) -> Generation:
        """Cut at the cap and the first end token, in case a runtime went past them."""
        ids = ids[: self.cap(index)]
        ids = ids[: next((at + 1 for at, token in enumerate(ids) if token in self.stop_ids), None)]
        return Generation(index, ids, capped=len(ids) == self.cap(index) and ids[-1] not in self.stop_ids)

    def finish(self, index: int, ids: list[int]) -> None:
        self.on_reply(self.generation(index, ids))
