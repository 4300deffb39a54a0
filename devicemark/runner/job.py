"""What the planner hands to the executor."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from devicemark.batteries.order import Order
from devicemark.core.config import RunConfig
from devicemark.core.item import ReplyId
from devicemark.core.reply import Reply
from devicemark.core.spec import RunSpec
from devicemark.runtimes.local import LocalBackend
from devicemark.store.journal import Replies
from devicemark.store.writer import FolderWriter, Target
from devicemark.support.data import Json

# New replies as they end, each with the run that they belong to. None only shows that the work goes on.
NewReplies = Generator[tuple["PlannedRun", Replies] | None, None, None]


class PlannedRun(Protocol):
    """One folder to fill: a `ChatRun` or a `SuiteRun`."""

    target: Target
    spec: RunSpec
    order: Order

    def command(self, limit: int | None = None) -> str:
        """The command that repeats it, or its first `limit` items."""

    def describe_prefix(self, limit: int) -> Json:
        """The battery's fields of `RunConfig`, for a run that stops after this many items."""

    def request_hash(self, item: ReplyId) -> str:
        """Of all that the item itself adds to deciding its reply."""

    def wrote(self, folder: Path, stored: RunConfig, replies: Replies) -> bool:
        """Whether this model wrote the replies of a folder that has its identity."""

    def keep_evidence(self, folder: Path) -> None:
        """Stores whatever `wrote` will need beside the replies."""

    def configure(self, stored: RunConfig | None) -> RunConfig:
        """`stored` is what the folder recorded, if it holds replies."""

    def confirm_model(self) -> None:
        """Stops the run if the model has changed since its replies began to come."""

    def describe_runtime(self) -> Json:
        """It loads the model."""

    def reused(self, reply: Reply) -> Reply:
        """Another run's reply, as this run would have journalled it."""

    def grade(self, item: ReplyId, reply: Reply) -> Json:
        """The item's line of items.jsonl, for the progress line. It is called on a thread of its own."""

    def grade_all(self, config: RunConfig, replies: Replies) -> list[Json]:
        """The lines of these items, in the battery's order. It may add to `config` what only all together show."""


@dataclass(frozen=True)
class Job:
    """Runs of one model that are generated together: one run, a sweep, or all its rows where they advance in step."""

    title: str
    runs: Sequence[PlannedRun]
    # Given some of the runs with their folders, generates what they lack of their first so many items, or of all.
    generate: Callable[[dict[Any, FolderWriter], int | None], NewReplies]
    # The model, where it is loaded here and so can be closed and loaded again.
    backend: LocalBackend | None
    # Whether later items can keep its batch full while it waits for earlier ones.
    works_ahead: bool = True
    # What the progress line calls each run's score. With none, it gives a score for each test.
    score_names: Sequence[str] = ()
