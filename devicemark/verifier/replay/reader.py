"""What the reading pass asks of a runtime."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Choices:
    """The model's view of one position. A gap is how far a token's logit lies below the first choice's."""

    # The likeliest tokens with their gaps, from the first choice down.
    likeliest: dict[int, float]
    # The token that the reply was guessed to have here. Its gap is infinite where the runtime does not tell it.
    guess: int
    guess_gap: float
    # The first choice's logit, on whose size its rounding depends. 0 where the runtime does not tell it.
    top_logit: float = 0

    @property
    def first(self) -> int:
        return next(iter(self.likeliest))


class Reader(Protocol):
    # The most guesses that are worth giving at once.
    most_guesses: int

    def read(self, prompt: list[int], reply: list[int], guesses: list[int]) -> list[Choices]:
        """What follows `reply`, and then each guess in turn. It may stop after any guess."""
