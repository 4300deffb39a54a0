"""A planned run with its folder locked: what it has, what it lacks, and finishing it."""

from devicemark.core.config import EarlyStop, RunConfig
from devicemark.core.result import Result, by_item
from devicemark.core.wording import words
from devicemark.runner.job import PlannedRun
from devicemark.runner.reuse import reuse_replies
from devicemark.store.folder import RunFolder
from devicemark.store.items import read_result
from devicemark.store.journal import Replies
from devicemark.store.naming import start_time
from devicemark.store.reuse import MIXED, arithmetic_of
from devicemark.store.writer import FolderWriter
from devicemark.support import machine
from devicemark.support.data import Json
from devicemark.support.reporter import Reporter


class OpenRun:
    def __init__(self, run: PlannedRun, writer: FolderWriter, hardware: Json, reporter: Reporter) -> None:
        """Keeps the folder's replies if they are this model's, and adds those that other runs have."""
        self.run, self.writer = run, writer
        # Its replies, and its items.
        self.size, self.n_items = len(run.order.first()), len(run.order.items())
        self.folder: RunFolder | None = None
        self._has_generated = False
        if writer.stored and writer.replies and not run.wrote(writer.path, writer.stored, writer.replies):
            writer.start_over()
        if writer.stored and writer.stored.reused_items and run.spec.folder.no_reuse:
            writer.start_over("with reused replies", start_time(writer.stored))
        stored = writer.stored if writer.replies else None
        # A folder that stopped early never gets smaller.
        self._fewest = (stored.limit or 0) if stored and stored.early_stop else 0
        config = run.configure(stored)
        if run.spec.folder.step is not None:
            config.step = run.spec.folder.step
        for notice in config.notices:
            (reporter.warn if notice.is_warning else reporter.say)(words(notice))
        if not self.pending:
            reporter.say(f"All {self.size} replies are already in {writer.path}.")
            if stored and stored.early_stop:
                config.command = run.command()
            writer.begin(config)
            return
        config.hardware = hardware
        self._describe_attempt(config, stored)
        writer.begin(config)
        if not run.spec.folder.no_reuse:
            reuse_replies(run, writer, reporter)
        writer.log(f"{self.pending} items to do, {config.resumed_items} resumed, thinking {config.thinking}.")

    @property
    def pending(self) -> int:
        return sum(item not in self.writer.replies for item in self.run.order.first())

    def has(self, count: int) -> bool:
        """Whether its first so many items are done."""
        return all(item in self.writer.replies for item in self.run.order.first(count))

    def add(self, replies: Replies) -> Replies:
        """Journals those that it lacks, and returns them."""
        if not self._has_generated:
            self.run.keep_evidence(self.writer.path)
        self._has_generated = True
        return self.writer.append(replies, self.run.request_hash)

    def results(self, count: int) -> list[Result]:
        """Of its first so many items, as a folder of only those would have them."""
        replies = {item: self.writer.replies[item] for item in self.run.order.replies_to(self.run.order.ids[:count])}
        return by_item(list(map(read_result, self.run.grade_all(self.writer.config.model_copy(deep=True), replies))))

    def finish(self, count: int | None = None, stop: EarlyStop | None = None) -> None:
        """With its first `count` items, unless it has them all. Later replies stay in the journal."""
        config, count = self.writer.config, max(count, self._fewest) if count and self.pending else None
        if count:
            for name, value in self.run.describe_prefix(count).items():
                setattr(config, name, value)
            config.early_stop, config.command = stop, self.run.command(count)
            config.deviations = [one for one in config.deviations if one.code != "limit"]
        replies = {item: self.writer.replies[item] for item in self.run.order.first(count)}
        self.folder = self.writer.finish(self.run.grade_all(config, replies))

    def record_runtime(self) -> None:
        """Its counts, while the model is still loaded."""
        if self._has_generated:
            self.writer.config.runtime, self._has_generated = self.run.describe_runtime(), False

    def _describe_attempt(self, config: RunConfig, stored: RunConfig | None) -> None:
        config.runtime, config.command = self.run.describe_runtime(), self.run.command()
        config.packages = machine.packages()
        config.resumed_items, config.reused_items = self.size - self.pending, stored.reused_items if stored else 0
        arithmetic = arithmetic_of(config)
        config.arithmetic = arithmetic if stored is None or arithmetic_of(stored) == arithmetic else MIXED
