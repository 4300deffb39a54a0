"""One item of a likelihood suite."""

from collections.abc import Callable
from dataclasses import dataclass, field

from devicemark.core.item import ItemId
from devicemark.support.data import Json


@dataclass(frozen=True)
class Question:
    test: str
    key: str
    # One for all the options, or one for each.
    contexts: tuple[str, ...]
    endings: tuple[str, ...]
    label: int | None
    doc_hash: str
    metric: str = "acc"
    # The length that acc_norm divides by: "chars", "tokens", or None where there is no acc_norm.
    norm: str | None = "chars"
    chars: tuple[int, ...] = ()
    # ArithMark tokenizes context and ending apart. lm-eval tokenizes them as one text.
    apart: bool = True
    most_tokens: int | None = None
    facets: dict[str, str] = field(default_factory=dict)
    # Further fields of its row.
    extra: Json = field(default_factory=dict)
    # For a generated answer: the strings that end it, and from its text to what was parsed and whether that is right.
    until: tuple[str, ...] = ()
    judge: Callable[[str], tuple[str, bool]] | None = None

    @property
    def id(self) -> ItemId:
        return self.test, self.key

    @property
    def group(self) -> str:
        return " ".join(self.facets.values())

    @property
    def pairs(self) -> list[tuple[str, str]]:
        contexts = self.contexts * len(self.endings) if len(self.contexts) == 1 else self.contexts
        return list(zip(contexts, self.endings, strict=True))
