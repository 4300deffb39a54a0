"""What the planner hands to the executor."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Protocol

from devicemark.core.config import RunConfig
from devicemark.core.item import ItemId
from devicemark.core.reply import Reply
from devicemark.store.journal import Replies
from devicemark.store.writer import FolderWriter, Target
from devicemark.support.data import Json

# New replies as they end, each with the folder that they belong in.
NewReplies = Generator[tuple[FolderWriter, Replies], None, None]


class PlannedRun(Protocol):
    """One folder to fill: a `ChatRun` or a `SuiteRun`."""

    target: Target
    item_ids: list[ItemId]
    command: str

    def wrote(self, stored: RunConfig, replies: Replies) -> bool:
        """Whether this model wrote the replies of a folder that has its identity."""

    def configure(self, stored: RunConfig | None) -> RunConfig:
        """`stored` is what the folder recorded, if it holds replies."""

    def describe_runtime(self) -> Json:
        """It loads the model."""

    def grade(self, item: ItemId, reply: Reply) -> Json:
        """The item's line of items.jsonl, for the progress line. It is called on a thread of its own."""

    def grade_all(self, config: RunConfig, replies: Replies) -> list[Json]:
        """The final lines. It may add to `config` what only all the replies together show."""


@dataclass(frozen=True)
class Job:
    """Runs that are generated together: one run, or those of a sweep, which share their thoughts."""

    title: str
    runs: Sequence[PlannedRun]
    # Given each run's folder, generates the replies that they lack.
    generate: Callable[[list[FolderWriter]], NewReplies]
    # What the progress line calls each run's score. With none, it gives a score for each test.
    score_names: Sequence[str] = ()
