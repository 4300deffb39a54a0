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
    # Whether the difference is more than chance explains.
    is_clear: bool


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
class CauseChange:
    """The items that each run lost to one cause, and that cause's part in the composite's change."""

    a: int
    b: int
    difference: float


@dataclass
class GateCheck:
    loss: float
    # The least loss that would have failed, margin included. None where no loss could have.
    smallest_loss_shown: float | None
    failed: bool


@dataclass
class Gate:
    failed: bool
    margin: float
    composite: GateCheck | None
    tests: dict[str, GateCheck]
    verdict: str
    reach: str
    warnings: list[str]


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
    causes: dict[str, CauseChange] = field(default_factory=dict)
    other_system_prompt: bool = False
    gate: Gate | None = None


@dataclass
class Speed:
    device: str
    decode_tokens_per_second: float | None
    peak_memory_mb: float | None


@dataclass
class Entry:
    """One run among several. Its scores are on all its items."""

    name: str
    model: str
    quantization: str | None
    thinking: str
    n: int
    score: float | None
    tests: dict[str, float]
    size_on_disk_mb: float | None
    median_seconds: float | None
    speeds: list[Speed]
    against_first: Comparison | None


@dataclass
class LineupGate:
    failed: bool
    verdict: str


@dataclass
class Lineup:
    battery: str
    runs: list[Entry]
    notes: list[str]
    gate: LineupGate | None = None
