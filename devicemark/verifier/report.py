"""What `verify` found in one folder."""

from dataclasses import asdict, dataclass, field

from devicemark.core.item import ReplyId, label
from devicemark.support.data import Json


@dataclass(frozen=True)
class ForcingSummary:
    """What teacher forcing found. In JSON it is `reading`."""

    model: str
    tolerance: str
    items: list[str]
    passed: int
    # Over the replies that passed: all tokens, those just below the top logit, and the largest such gap.
    tokens: int
    near_ties: int
    widest_gap: float


@dataclass
class Report:
    folder: str
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Verdicts of another release that today's rules would change.
    changed_verdicts: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    # Short names of the checks that were skipped for want of a file, for the headline.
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

    def item_problem(self, item: ReplyId, *problems: str) -> None:
        self.problems += [f"{label(item)}: {problem}" for problem in problems]
