"""Executing a job: lock its folders, journal the replies that they lack, and grade them."""

import math
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from devicemark.core.config import EarlyStop
from devicemark.core.item import ReplyId
from devicemark.core.reply import Reply
from devicemark.runner.generate import RepliesMissing
from devicemark.runner.job import Job, NewReplies
from devicemark.runner.open_run import OpenRun
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.store.journal import Replies
from devicemark.store.writer import FolderWriter
from devicemark.support import machine
from devicemark.support.errors import RunStopped
from devicemark.support.reporter import Reporter

RESUME = "The rest are kept, and nothing was scored as wrong. Fix the cause, then give the same command again."


def check_folders(jobs: list[Job], reporter: Reporter) -> None:
    """A fault in a later folder must show before the first one's hours of work."""
    for run in [run for job in jobs for run in job.runs][1:]:
        with FolderWriter(run.target, reporter) as writer:
            if run.target.identity.thinking_budget is not None:
                run.configure(writer.stored if writer.replies else None)


def execute_all(jobs: list[Job], reporter: Reporter) -> list[RunFolder]:
    """An item that gets no reply stops neither its own job nor the next."""
    check_folders(jobs, reporter)
    folders, missing = [], []
    for job in jobs:
        try:
            folders += _execute(job, reporter)
        except RepliesMissing as error:
            reporter.end()
            missing.append(str(error))
    if missing:
        raise RunStopped("\n".join([*missing, RESUME]))
    return folders


def _execute(job: Job, reporter: Reporter) -> list[RunFolder]:
    with Execution(job, reporter) as execution:
        if execution.unfinished:
            with showing_progress(job.title, [execution], reporter):
                execution.advance(None, None)
            execution.finish(execution.unfinished)
        return execution.folders


class Execution:
    """Entering it locks the job's folders. `advance` can be called again, and carries on with the same batch."""

    def __init__(self, job: Job, reporter: Reporter) -> None:
        self.job, self._reporter, self._stack = job, reporter, ExitStack()
        self._new_replies: NewReplies | None = None
        self.grader: _Grader | None = None
        # What this command has spent on it.
        self.seconds, self.generated = 0.0, 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            writers = [stack.enter_context(FolderWriter(run.target, self._reporter)) for run in self.job.runs]
            # A server's hardware and memory are unknown.
            hardware = self.job.backend.hardware() if self.job.backend else {}
            pairs = zip(self.job.runs, writers, strict=True)
            self.runs = [OpenRun(run, writer, hardware, self._reporter) for run, writer in pairs]
            # A folder that lacks nothing is finished first, or it would record the others' time as its own.
            for run in self.runs:
                if not run.pending:
                    run.finish()
            stack.callback(self.pause)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    @property
    def unfinished(self) -> list[OpenRun]:
        return [run for run in self.runs if not run.folder]

    @property
    def folders(self) -> list[RunFolder]:
        return [run.folder for run in self.runs if run.folder]

    def advance(self, goal: int | None, horizon: int | None, deadline: float = math.inf) -> None:
        """Generates until each run has its first `goal` items, or all. A new batch takes items up to `horizon`."""
        runs, start = {run.run: run for run in self.unfinished}, time.monotonic()
        waiting = {
            (run, item) for run in runs for item in run.order.first(goal) if item not in runs[run].writer.replies
        }
        if not waiting:
            return
        peak = machine.PeakMemory(self.job.backend.resident_bytes if self.job.backend else lambda: 0)
        try:
            with peak:
                # With no goal the generator runs to its end, where it reports what failed.
                while (waiting or (goal is None and self._new_replies)) and time.monotonic() < deadline:
                    if self._new_replies is None:
                        self._new_replies = self.job.generate({run: runs[run].writer for run in runs}, horizon)
                    try:
                        new = next(self._new_replies)
                    except StopIteration:
                        self._new_replies = None
                        continue
                    if new:
                        self._add(runs[new[0]], new[1])
                        waiting -= {(new[0], item) for item in new[1]}
        finally:
            self.seconds += time.monotonic() - start
            for run in runs.values() if peak.megabytes else ():
                run.writer.config.peak_memory_mb = max(peak.megabytes, run.writer.config.peak_memory_mb)
        for run in runs.values():
            run.record_runtime()

    def finish(self, runs: list[OpenRun], stops: Mapping[OpenRun, tuple[int, EarlyStop]] = {}) -> None:
        """A run that stops early has its number of items in `stops`."""
        for run in self.job.runs if runs else ():
            run.confirm_model()
        for one in runs:
            one.finish(*stops.get(one, ()))

    def pause(self) -> None:
        """Gives up the requests in flight."""
        if self._new_replies:
            self._new_replies.close()
            self._new_replies = None

    def _add(self, run: OpenRun, replies: Replies) -> None:
        """Each reply is journalled before it is graded, so neither a crash nor a slow check costs any generation."""
        new = run.add(replies)
        self.generated += len(new)
        if self.grader:
            self.grader.submit(run, new)


class _Grader:
    """It grades only for the progress line. A check that fails here fails again at the finish, and is raised then."""

    def __init__(self, names: dict[OpenRun, str], reporter: Reporter) -> None:
        self._names, self._reporter, self.thread = names, reporter, ThreadPoolExecutor(max_workers=1)

    def submit(self, run: OpenRun, replies: Replies) -> None:
        for item, reply in replies.items():
            self.thread.submit(self._report, run, item, reply)

    def _report(self, run: OpenRun, item: ReplyId, reply: Reply) -> None:
        self._reporter.item(self._names.get(run, item[0]), recompute.tally(run.run.grade(item, reply)))


@contextmanager
def showing_progress(title: str, executions: list[Execution], reporter: Reporter) -> Iterator[None]:
    runs = [run for one in executions for run in one.runs]
    names = {run: name for one in executions for run, name in zip(one.runs, one.job.score_names, strict=False)}
    total, grader = sum(run.size for run in runs), _Grader(names, reporter)
    caps = [run.writer.config.max_tokens or 0 for run in runs]
    unit = "item" if total == sum(run.n_items for run in runs) else "sample"
    reporter.begin(title, total, total - sum(run.pending for run in runs), max(caps) or None, unit)
    try:
        for execution in executions:
            execution.grader = grader
        for run in runs:
            grader.submit(run, run.writer.replies)
        yield
        grader.thread.shutdown()
    finally:
        grader.thread.shutdown(cancel_futures=True)
    reporter.end()
