"""One attempt at a run, of either kind: lock its folder, do what the journal lacks, and finish it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Protocol

from devicemark.records import ItemId, Row, Setup, row_id
from devicemark.store.reader import Run
from devicemark.store.writer import Claim, FolderWriter
from devicemark.support import machine
from devicemark.support.data import Json
from devicemark.support.reporter import Reporter

# Journals these lines.
Keep = Callable[[list[Json]], None]


class Work(Protocol):
    """What differs between a chat battery and a likelihood suite. A result is a line of the journal."""

    claim: Claim
    ids: list[ItemId]
    command: str

    def wrote(self, begun: Setup, journal: dict[ItemId, Json]) -> bool:
        """Whether this model wrote the results of a folder that has its identity."""

    def settle(self, begun: Setup | None) -> Setup:
        """What the run is. `begun` is what the folder recorded, if it holds results."""

    def runtime(self) -> Json:
        """Loads the model, and describes what runs it."""

    def produce(self, pending: list[ItemId], keep: Keep, folder: FolderWriter) -> None: ...

    def grade(self, result: Json) -> Row:
        """For the progress line. It runs beside `produce`, on a thread of its own."""

    def finish(self, results: list[Json], folder: FolderWriter) -> Run: ...


class Underway:
    """A folder that is locked and begun."""

    def __init__(self, work: Work, writer: FolderWriter, reporter: Reporter) -> None:
        self.work, self.writer = work, writer
        self.on_result: Callable[[Json], object] = lambda result: None
        setup = work.settle(writer.begun if writer.journal else None)
        for notice in setup.notices:
            reporter.say(notice)
        self.pending = dict.fromkeys(key for key in work.ids if key not in writer.journal)
        if self.pending:
            setup.runtime, setup.hardware, setup.command = work.runtime(), machine.hardware(), work.command
            setup.resumed_items = len(work.ids) - len(self.pending)
            writer.begin(setup)
            writer.log(f"{len(self.pending)} items to do, {setup.resumed_items} resumed, thinking {setup.thinking}.")
        else:
            reporter.say(f"All {len(work.ids)} replies are already in {writer.path}.")
            writer.begin(setup)

    def keep(self, results: list[Json]) -> None:
        new = [result for result in results if row_id(result) not in self.writer.journal]
        self.writer.append(new)
        for result in new:
            self.on_result(result)

    def finish(self) -> Run:
        if self.pending:
            self.writer.setup.runtime = self.work.runtime()
        return self.work.finish([self.writer.journal[key] for key in self.work.ids], self.writer)


def attempt(work: Work, reporter: Reporter) -> Run:
    def produce(folders: list[Underway]) -> None:
        work.produce(list(folders[0].pending), folders[0].keep, folders[0].writer)

    return attempt_together([work], produce, reporter, work.claim.path.name, [None])[0]


def attempt_together(
    works: Sequence[Work],
    produce: Callable[[list[Underway]], None],
    reporter: Reporter,
    title: str,
    names: Sequence[str | None],
) -> list[Run]:
    """For folders that are filled at once. The progress line scores each under its name, or else by test."""
    with ExitStack() as stack:
        writers = [stack.enter_context(FolderWriter(work.claim, reporter.say)) for work in works]
        for work, writer in zip(works, writers, strict=True):
            if writer.begun and writer.journal and not work.wrote(writer.begun, writer.journal):
                writer.start_afresh()
        folders = [Underway(work, writer, reporter) for work, writer in zip(works, writers, strict=True)]
        # One that lacks nothing is finished first, or it would record the others' time as its own.
        done = [None if folder.pending else folder.finish() for folder in folders]
        if pending := sum(len(folder.pending) for folder in folders):
            total = sum(len(work.ids) for work in works)
            reporter.begin(title, total, total - pending)
            _watch(produce, folders, names, reporter)
            reporter.end()
        return [run or folder.finish() for run, folder in zip(done, folders, strict=True)]


def _watch(
    produce: Callable[[list[Underway]], None], folders: list[Underway], names: Sequence[str | None], reporter: Reporter
) -> None:
    # A slow check must not stall the model. One that fails here is met again at the finish, with every reply safe.
    grader, peak = ThreadPoolExecutor(max_workers=1), machine.PeakMemory()

    def follow(folder: Underway, name: str | None) -> None:
        def show(result: Json) -> None:
            row = folder.work.grade(result)
            reporter.item(name or row.test, row.tally)

        folder.on_result = lambda result: grader.submit(show, result)
        for result in folder.writer.journal.values():
            folder.on_result(result)

    try:
        for folder, name in zip(folders, names, strict=True):
            follow(folder, name)
        with peak:
            produce(folders)
        grader.shutdown()
    finally:
        grader.shutdown(cancel_futures=True)
        for setup in (folder.writer.setup for folder in folders if folder.pending):
            setup.peak_memory_mb = max(peak.megabytes, setup.peak_memory_mb)
