"""One attempt at a run, of either kind: lock its folder, do what the journal lacks, and finish it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from devicemark.folder.reader import Run
from devicemark.folder.writer import Claim, FolderWriter
from devicemark.records import ItemId, Row, Setup, row_id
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

    def settle(self, begun: Setup | None) -> Setup:
        """What the run is. `begun` is what the folder recorded, if it holds results."""

    def runtime(self) -> Json:
        """Loads the model, and describes what runs it."""

    def produce(self, pending: list[ItemId], keep: Keep, folder: FolderWriter) -> None: ...

    def grade(self, result: Json) -> Row:
        """For the progress line. It runs beside `produce`, on a thread of its own."""

    def finish(self, results: list[Json], folder: FolderWriter) -> Run: ...


def attempt(work: Work, reporter: Reporter) -> Run:
    with FolderWriter(work.claim) as folder:
        setup = work.settle(folder.begun if folder.journal else None)
        for notice in setup.notices:
            reporter.say(notice)
        if pending := [key for key in work.ids if key not in folder.journal]:
            setup.runtime, setup.hardware, setup.command = work.runtime(), machine.hardware(), work.command
            setup.resumed_items = len(work.ids) - len(pending)
            folder.begin(setup)
            folder.log(f"{len(pending)} items to do, {setup.resumed_items} resumed, thinking {setup.thinking}.")
            _produce(work, pending, folder, reporter)
            folder.setup.runtime = work.runtime()
        else:
            reporter.say(f"All {len(work.ids)} replies are already in {folder.path}.")
            folder.begin(setup)
        return work.finish([folder.journal[key] for key in work.ids], folder)


def _produce(work: Work, pending: list[ItemId], folder: FolderWriter, reporter: Reporter) -> None:
    # A slow check must not stall the model. One that fails here is met again at the finish, with every reply safe.
    grader = ThreadPoolExecutor(max_workers=1)

    def show(result: Json) -> None:
        row = work.grade(result)
        reporter.item(row.test, row.tally)

    def keep(results: list[Json]) -> None:
        new = [result for result in results if row_id(result) not in folder.journal]
        folder.append(new)
        for result in new:
            grader.submit(show, result)

    reporter.begin(folder.path.name, len(work.ids), folder.setup.resumed_items)
    peak = machine.PeakMemory()
    try:
        for result in folder.journal.values():
            grader.submit(show, result)
        with peak:
            work.produce(pending, keep, folder)
        grader.shutdown()
    finally:
        grader.shutdown(cancel_futures=True)
        folder.setup.peak_memory_mb = max(peak.megabytes, folder.setup.peak_memory_mb)
    reporter.end()
