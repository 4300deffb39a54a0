"""What a kind of test must say: its item's fields, how a user writes one, and the verdict on an answer."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import TypeAdapter

from devicemark.checks.workers import Workers
from devicemark.inputs.fields import Fields
from devicemark.records import ItemId, Verdict
from devicemark.support.data import Json

_adapter: Any = functools.cache(TypeAdapter)
FLOORS = ("must_pass", "min_score")


class Doubt(NamedTuple):
    """Why a user's item may not be scored as its author expects."""

    # With its cure, in the same words for every item that has it.
    problem: str
    value: str


@dataclass(frozen=True)
class Item(ABC):
    """One question. A subclass adds the fields that its verdict needs."""

    title: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    verdict_type: ClassVar[type[Verdict]] = Verdict
    worded_otherwise_by_replica: ClassVar[tuple[str, ...]] = ()

    test: str
    key: str
    prompt: str
    group: str = ""
    # The item's own system prompt.
    system: str | None = dataclasses.field(default=None, kw_only=True)
    # Floors for the gate: the item must be right, and its test must score this many points.
    must_pass: bool | None = dataclasses.field(default=None, kw_only=True)
    min_score: float | None = dataclasses.field(default=None, kw_only=True)

    @property
    def id(self) -> ItemId:
        return self.test, self.key

    @property
    def keeps_wrapper(self) -> bool:
        """Whether a wrapper such as <answer> is a part of what is judged."""
        return False

    @classmethod
    @abstractmethod
    def read(cls, fields: Fields, test: str, key: str, prompt: str, group: str) -> Self:
        """From a row of a user's battery."""

    @abstractmethod
    def verdict(self, answer: str, workers: Workers) -> Verdict: ...

    @classmethod  # noqa: B027
    def prepare(cls, items: Sequence[Self], workers: Workers) -> None:
        """Proves, before any reply is generated, that these items can be scored."""

    def doubts(self) -> Iterable[Doubt]:
        return ()

    def rules_since(self) -> int:
        """The scoring version since which an answer gets today's verdict."""
        return 3

    def replica_excuse(self, answer: str, theirs: Verdict, ours: Verdict, capped: bool, workers: Workers) -> str | None:
        """Why the replica's scorer would honestly give its other verdict, if it would."""
        return None

    def stated_fields(self) -> Json:
        """What the item is hashed by. A floor decides no reply or verdict, so changing one keeps the run."""
        return {name: value for name, value in vars(self).items() if value is not None and name not in FLOORS}

    def row_fields(self) -> Json:
        """What the battery decides of the item's line in items.jsonl."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return given | {"prompt_chars": len(self.prompt)}

    @classmethod
    def from_row(cls, row: Json) -> Self:
        given = {field.name: row[field.name] for field in dataclasses.fields(cls) if field.name in row}
        item: Self = _adapter(cls).validate_python(given)
        return item


class ParsedVerdict(Verdict):
    """For a test that reads one value from the answer. A copy without text has no `parsed`."""

    parsed: str | None = None
    parsed_how: str | None = None
