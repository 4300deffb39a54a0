"""What `compare` finds. These are also the fields of its JSON."""

from dataclasses import dataclass, field


@dataclass
class Levels:
    n: int
    a: float
    b: float
    difference: float
    retention: float | None


@dataclass
class McNemar:
    only_a: int
    only_b: int
    p: float


@dataclass
class Line(Levels):
    ci: list[float]
    mcnemar: McNemar
    verdict: str

    @property
    def is_clear(self) -> bool:
        """Whether the difference is more than chance explains."""
        return not self.ci[0] <= 0 <= self.ci[1] and self.mcnemar.p < 0.05


@dataclass
class TestLine(Line):
    # The keys that only A, and only B, got right.
    flipped: dict[str, list[str]]


@dataclass
class Side:
    name: str
    model: str
    thinking: str
    deviations: list[str]
    total_tokens: int | None
    median_tokens: float | None
    lost_to_thinking: int


@dataclass
class CappedThoughts:
    """The composite's change, split between the items on which a thought hit the cap and all the others."""

    n: int
    difference: float
    difference_elsewhere: float


@dataclass
class Comparison:
    a: Side
    b: Side
    battery: str
    n: int
    tests: dict[str, TestLine]
    composite: Line | None
    identical_replies: int | None
    both_answered: Levels | None
    capped_thoughts: CappedThoughts | None
    verdict: str
    notes: list[str] = field(default_factory=list)
