"""Executing a job: lock its folders, journal the replies that they lack, and grade them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from devicemark.core.item import ItemId
from devicemark.core.reply import Reply
from devicemark.core.wording import words
from devicemark.runner.generate import RepliesMissing
from devicemark.runner.job import Job, PlannedRun
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.store.journal import Replies
from devicemark.store.writer import FolderWriter
from devicemark.support import machine
from devicemark.support.errors import RunStopped
from devicemark.support.reporter import Reporter


def execute_all(jobs: list[Job], reporter: Reporter) -> list[RunFolder]:
    """An item that gets no reply stops neither its own job nor the next."""
    # A fault in a later folder must show before the first one's hours of work.
    for run in [run for job in jobs for run in job.runs][1:]:
        with FolderWriter(run.target, reporter) as writer:
            if run.target.identity.thinking_budget is not None:
                run.configure(writer.stored if writer.replies else None)
    folders, missing = [], []
    for job in jobs:
        try:
            folders += _execute(job, reporter)
        except RepliesMissing as error:
            missing.append(str(error))
    if missing:
        remedy = "The rest are kept, and nothing was scored as wrong. Fix the cause, then give the same command again."
        raise RunStopped("\n".join([*missing, remedy]))
    return folders


def _execute(job: Job, reporter: Reporter) -> list[RunFolder]:
    with ExitStack() as stack:
        runs = {stack.enter_context(FolderWriter(run.target, reporter)): run for run in job.runs}
        for writer, run in runs.items():
            if writer.stored and writer.replies and not run.wrote(writer.stored, writer.replies):
                writer.start_over()
        pending = {writer: _begin(run, writer, reporter) for writer, run in runs.items()}
        # A folder that lacks nothing is finished first, or it would record the others' time as its own.
        folders = {writer: _finish(run, writer) for writer, run in runs.items() if not pending[writer]}
        if unfinished := [writer for writer in runs if pending[writer]]:
            total = sum(len(run.item_ids) for run in job.runs)
            reporter.begin(job.title, total, total - sum(pending.values()), unfinished[0].config.max_tokens)
            peak = machine.PeakMemory()
            try:
                with peak:
                    _generate(job, runs, reporter)
            finally:
                for writer in unfinished:
                    writer.config.peak_memory_mb = max(peak.megabytes, writer.config.peak_memory_mb)
            reporter.end()
        for writer in unfinished:
            writer.config.runtime = runs[writer].describe_runtime()
            folders[writer] = _finish(runs[writer], writer)
        return [folders[writer] for writer in runs]


def _begin(run: PlannedRun, writer: FolderWriter, reporter: Reporter) -> int:
    """Returns the number of replies that the folder lacks."""
    config = run.configure(writer.stored if writer.replies else None)
    for notice in config.notices:
        (reporter.warn if notice.is_warning else reporter.say)(words(notice))
    pending = sum(item not in writer.replies for item in run.item_ids)
    if pending:
        config.runtime, config.hardware, config.command = run.describe_runtime(), machine.hardware(), run.command
        config.resumed_items = len(run.item_ids) - pending
        writer.begin(config)
        writer.log(f"{pending} items to do, {config.resumed_items} resumed, thinking {config.thinking}.")
    else:
        reporter.say(f"All {len(run.item_ids)} replies are already in {writer.path}.")
        writer.begin(config)
    return pending


def _generate(job: Job, runs: dict[FolderWriter, PlannedRun], reporter: Reporter) -> None:
    """Each reply is journalled before it is graded, so neither a crash nor a slow check costs any generation."""
    names = dict(zip(runs, job.score_names, strict=False))
    # This grading is only for the progress line. A check that fails here fails again at the finish, and is raised then.
    grader = ThreadPoolExecutor(max_workers=1)

    def report(writer: FolderWriter, item: ItemId, reply: Reply) -> None:
        tally = recompute.tally(runs[writer].grade(item, reply))
        reporter.item(names.get(writer, item[0]), tally)

    def grade(writer: FolderWriter, replies: Replies) -> None:
        for item, reply in replies.items():
            grader.submit(report, writer, item, reply)

    try:
        for writer in runs:
            grade(writer, writer.replies)
        with closing(job.generate(list(runs))) as new_replies:
            for writer, replies in new_replies:
                grade(writer, writer.append(replies))
        grader.shutdown()
    finally:
        grader.shutdown(cancel_futures=True)


def _finish(run: PlannedRun, writer: FolderWriter) -> RunFolder:
    return writer.finish(run.grade_all(writer.config, {item: writer.replies[item] for item in run.item_ids}))
