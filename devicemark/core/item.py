"""One question of a chat battery. Each kind of test in `tasks/` is a subclass."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from pydantic import TypeAdapter

from devicemark.core.messages import Messages, Tools, conversation, system_of, turns_of
from devicemark.core.result import Verdict
from devicemark.support.data import Json

if TYPE_CHECKING:
    from devicemark.checks.user_checks import UserChecks
    from devicemark.checks.workers import Workers
    from devicemark.inputs.fields import Fields

# An item's test and key.
ItemId = tuple[str, str]
# The first sample's reply is known by its item alone, and each later one has its index too.
ReplyId = ItemId | tuple[str, str, int]
FLOORS = ("must_pass", "min_score")
_adapter: Any = functools.cache(TypeAdapter)


def reply_id(item: ItemId, sample: int | None) -> ReplyId:
    return (*item, sample) if sample else item


def sample_of(reply: ReplyId) -> int:
    return reply[2] if len(reply) == 3 else 0


def label(reply: ReplyId) -> str:
    return " ".join(reply[:2]) + (f" (sample {sample})" if (sample := sample_of(reply)) else "")


class Doubt(NamedTuple):
    """Why a user's item may not be scored as its author expects."""

    # With its remedy, in the same words for every item that has it.
    problem: str
    value: str


class Context(NamedTuple):
    """What a verdict may need beside the answer."""

    workers: "Workers"
    checks: "UserChecks | None" = None
    capped: bool = False
    # As in `ChatConfig`.
    call_opener: str | None = None


@dataclass(frozen=True)
class Item(ABC):
    """A subclass adds the fields that its verdict needs, and implements `read` and `verdict`."""

    title: ClassVar[str]
    # Other names for the test in a user's file.
    aliases: ClassVar[tuple[str, ...]] = ()
    verdict_type: ClassVar[type[Verdict]] = Verdict
    # Fields of the verdict that `verify` does not compare in the replica's folders.
    worded_otherwise_by_replica: ClassVar[tuple[str, ...]] = ()

    test: str
    key: str
    messages: Messages
    group: str = ""
    tools: Tools | None = dataclasses.field(default=None, kw_only=True, hash=False)
    # Floors for the gate: the item must be right, and its test must score this many points.
    must_pass: bool | None = dataclasses.field(default=None, kw_only=True)
    min_score: float | None = dataclasses.field(default=None, kw_only=True)

    @property
    def id(self) -> ItemId:
        return self.test, self.key

    @property
    def prompt(self) -> str:
        """The last message, which the model replies to."""
        return self.messages[-1].content

    @property
    def system(self) -> str | None:
        """The item's own system prompt."""
        return system_of(self.messages)

    @property
    def keeps_wrapper(self) -> bool:
        """Whether a wrapper such as <answer> is a part of what is judged."""
        return False

    @classmethod
    @abstractmethod
    def read(cls, fields: "Fields", test: str, key: str, messages: Messages, group: str) -> Self:
        """From a row of a user's battery."""

    @abstractmethod
    def verdict(self, answer: str, context: Context) -> Verdict: ...

    @classmethod  # noqa: B027
    def prepare(cls, items: Sequence[Self], context: Context) -> None:
        """Raises, before any reply is generated, if these items cannot be scored."""

    def problem(self) -> str | None:
        """Why a user's item cannot be scored as a whole, with the remedy."""
        return None

    def doubts(self) -> Iterable[Doubt]:
        return ()

    def rules_since(self) -> int:
        """The scoring version since which an answer gets today's verdict."""
        return 3

    def replica_excuse(
        self, answer: str, theirs: Verdict, ours: Verdict, capped: bool, workers: "Workers"
    ) -> str | None:
        """The known difference in the replica's scorer that explains its other verdict, if one does."""
        return None

    def hashed_fields(self) -> Json:
        """A floor decides no reply or verdict, so a run resumes after one is changed."""
        return {name: value for name, value in self._fields().items() if name not in FLOORS}

    def as_json(self) -> Json:
        """The item's part of its line in items.jsonl."""
        return self._fields() | {"prompt_chars": len(self.prompt)}

    @classmethod
    def from_json(cls, line: Json) -> Self:
        fields = {field.name: line[field.name] for field in dataclasses.fields(cls) if field.name in line}
        messages = conversation(line["prompt"], line.get("system"), line.get("messages"))
        item: Self = _adapter(cls).validate_python(fields | {"messages": messages})
        return item

    def _fields(self) -> Json:
        """The protocol stores the messages as `prompt` and `system`. Only a conversation has `messages` too."""
        fields = vars(self) | {"messages": turns_of(self.messages), "system": self.system, "prompt": self.prompt}
        return {name: value for name, value in fields.items() if value is not None}
