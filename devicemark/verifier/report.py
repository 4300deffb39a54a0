"""What `verify` found in one folder."""

from dataclasses import asdict, dataclass, field

from devicemark.core.item import ItemId, label
from devicemark.support.data import Json


@dataclass(frozen=True)
class ForcingSummary:
    """What teacher forcing found. In JSON it is `reading`."""

    model: str
    tolerance: str
    items: list[str]
    passed: int
    # Of the replies that passed: their tokens, those that were not quite the first choice, and by how much at most.
    tokens: int
    near_ties: int
    widest_gap: float


@dataclass
class Report:
    folder: str
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Of a folder that another release scored.
    changed_verdicts: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    # The short names of what a whole folder would have let us check.
    gaps: list[str] = field(default_factory=list)
    # What can be neither confirmed nor refuted here, and must not be trusted.
    unproven: list[str] = field(default_factory=list)
    reading: ForcingSummary | None = None

    @property
    def status(self) -> str:
        if self.errors:
            return "unreadable"
        return "not sound" if self.problems else "unproven" if self.unproven else "sound"

    @property
    def headline(self) -> str:
        if self.status == "sound" and self.gaps:
            return f"SOUND IN PART (not checked: {', '.join(self.gaps)})"
        return self.status.upper()

    def as_json(self) -> Json:
        return {"status": self.status, **asdict(self)}

    def gap(self, name: str, why: str) -> None:
        self.not_checked.append(why)
        if name not in self.gaps:
            self.gaps.append(name)

    def item_problem(self, item: ItemId, *problems: str) -> None:
        self.problems += [f"{label(item)}: {problem}" for problem in problems]
