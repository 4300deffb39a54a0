"""What `verify` found in one folder."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import TypeVar

from devicemark.batteries import named_battery
from devicemark.core.item import ItemId, label
from devicemark.store.folder import RunFolder
from devicemark.store.keyed_hashes import are_equal
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError

_Battery = TypeVar("_Battery")


@dataclass(frozen=True)
class Reading:
    """What a model made of the replies."""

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
    reading: Reading | None = None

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

    def find_battery(
        self, run: RunFolder, file: str | None, load: Callable[[str, int | None], _Battery]
    ) -> _Battery | None:
        """One that cannot be had is noted as not checked, unless it is the file that the user gave."""
        name, seed = named_battery(run.metrics.version)
        try:
            if not (name or file):
                raise DevicemarkError("It is not a built-in battery: give its file with --battery.")
            return load(name or str(file), seed)
        except DevicemarkError as error:
            if file and not name:
                raise
            self.gap("the items", f"that the items, prompts and golds are the battery's. {error}")
            return None

    def check_keys(self, run: RunFolder, expected: Sequence[ItemId]) -> None:
        present, asked = [row.id for row in run.results], set(expected)
        self.problems += [f"{label(key)}: it is missing" for key in sorted(asked - set(present))]
        self.problems += [f"{label(key)}: it is not in the battery" for key in present if key not in asked]
        if sorted(present) == sorted(expected) and present != list(expected):
            self.notes.append("The items are not in battery order, which moves the bootstrap interval a little.")
        self.checked.append(f"the {len(expected)} items of {run.config.battery}: none missing, repeated or foreign")

    def check_description(self, run: RunFolder, described: Json) -> None:
        """What setup.json says of its battery. A user's file may have been renamed since."""
        free = ["battery", "battery_title"] if run.has_own_battery else []
        if run.has_own_battery and run.config.hash_key:
            free += ["battery_version", "prompts_sha256", "items_sha256"]
            is_same = are_equal(run.metrics.version, run.config.hash_key, described["battery_version"], None)
            if is_same is None:
                self.gap("the items", "that the prompts and golds are the battery's: only the copy's maker can tell")
            elif not is_same:
                self.problems.append("`battery_version` in setup.json is not the battery's")
        self.problems += [
            f"`{name}` in setup.json is not the battery's"
            for name, value in described.items()
            if not run.is_foreign and name not in free and run.setup.get(name) != value
        ]
