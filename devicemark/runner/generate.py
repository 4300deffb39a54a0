"""Generating a validated reply to each item of a chat job. An item that fails never blocks the others."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from devicemark.core.config import RunConfig
from devicemark.core.events import Failed, Finished, Generated
from devicemark.core.item import ItemId, label
from devicemark.core.reply import Reply
from devicemark.core.request import Request
from devicemark.runner.branches import Branches
from devicemark.runner.chat_run import ChatRun
from devicemark.runner.job import NewReplies
from devicemark.runtimes.validation import InvalidReply, LostText, validate_reply
from devicemark.store.journal import JOURNAL, read_journal
from devicemark.store.setup_file import read_config
from devicemark.store.writer import FolderWriter
from devicemark.support.errors import DevicemarkError, RunStopped, counted, some
from devicemark.support.reporter import Reporter

_TRIES_FOR_LOST_TEXT = 3
_REASONS_SHOWN = 8


class RepliesMissing(RunStopped):
    """Every item of a job was requested, and some have no reply."""


def generate_chat(runs: list[ChatRun], reporter: Reporter, writers: list[FolderWriter]) -> NewReplies:
    """The runs differ only in their thinking budgets. The items that failed are recorded in each folder."""
    generation = _Generation(runs, writers, reporter)
    try:
        yield from generation.run()
    except RunStopped as stop:
        if generation.failures:
            raise RunStopped(f"{stop}\n{_failure_report(writers, generation.failures)}") from stop
        raise
    finally:
        failed = list(dict.fromkeys(label(request.item) for request in generation.failures))
        for config in (writer.config for writer in writers):
            config.failed_items = [*(item for item in config.failed_items if item not in failed), *failed]
    if generation.failures:
        reporter.end()
        raise RepliesMissing(_failure_report(writers, generation.failures))
    for writer in writers:
        writer.config.failed_items = []


class _Generation:
    def __init__(self, runs: list[ChatRun], writers: list[FolderWriter], reporter: Reporter) -> None:
        # The runs share their runtime and their prompts, so the first stands for all.
        self._first, self._writers, self._reporter = runs[0], writers, reporter
        self._by_budget = {run.budget: (run, writer) for run, writer in zip(runs, writers, strict=True)}
        # Why each of these has no reply.
        self.failures: dict[Request, str] = {}
        if len({_adds_bos(writer.config) for writer in writers}) > 1:
            raise DevicemarkError(
                f"{writers[-1].path} was begun with prompts that lack the model's BOS token, so a sweep cannot share "
                "its thoughts. Choose another --name or --out."
            )
        # Items that failed before go last, so that one which brings the server down cannot block the rest.
        failed = {name: place for place, name in enumerate(writers[0].config.failed_items)}
        self._items: dict[ItemId, Branches] = {}
        for item in sorted(self._first.item_ids, key=lambda item: failed.get(label(item), -1)):
            if budgets := [budget for budget, (_, writer) in self._by_budget.items() if item not in writer.replies]:
                self._items[item] = Branches(self._first, item, budgets)

    def run(self) -> NewReplies:
        same_model = self._first.same_model
        if self._first.budget is not None:
            for item, reply in self._stored_thoughts():
                if item in self._items:
                    self._items[item].reuse(reply)
        # A runtime that cannot branch as it generates gets the answers' requests once the thoughts have come.
        while True:
            requests = [request for branches in self._items.values() for request in branches.new_requests()]
            yield from self._ready(self._items)
            if not requests:
                break
            if same_model:
                configs = [writer.config for writer in self._writers if not writer.finished]
                same_model.begin(requests, configs, self.failures)
            for _ in range(_TRIES_FOR_LOST_TEXT):
                requests, asked = [], requests
                if asked:
                    yield from self._ask(asked, again=requests)
        if same_model:
            same_model.end()

    def _ask(self, requests: list[Request], again: list[Request]) -> NewReplies:
        """Requests that are worth repeating are added to `again`."""
        with closing(self._first.runtime.generate(requests)) as events:
            for event in events:
                if isinstance(event, Generated):
                    self._reporter.tokens(event.tokens)
                    continue
                request, branches = event.request, self._items[event.request.item]
                if isinstance(event, Failed):
                    self.failures[request] = event.reason
                elif not isinstance(event, Finished):
                    event.branches.extend(branches.grown(request, event.token_ids))
                elif reply := self._validated(request, event.reply, again):
                    branches.finished(request, reply)
                yield from self._ready([request.item])

    def _validated(self, request: Request, reply: Reply, again: list[Request]) -> Reply | None:
        try:
            reply = validate_reply(request, reply, self._first.runtime.info.served_as)
        except InvalidReply as fault:
            self.failures[request] = str(fault)
            if isinstance(fault, LostText):
                again.append(request)
            return None
        self.failures.pop(request, None)
        if self._first.same_model:
            self._first.same_model.check(request, reply)
        return reply

    def _ready(self, items: Iterable[ItemId]) -> NewReplies:
        for item in items:
            for budget, reply in self._items[item].take_replies():
                run, writer = self._by_budget[budget]
                yield writer, {item: run.with_thinking_tokens(reply)}
                writer.log(f"{label(item)}: {reply.generated_tokens} tokens{', capped' if reply.capped else ''}")

    def _stored_thoughts(self) -> Iterator[tuple[ItemId, Reply]]:
        """The replies of every folder in --out that holds this run under any budget. One with no budget comes first."""
        target, adds_bos = self._first.target, _adds_bos(self._writers[0].config)
        target, found = replace(target, identity=target.identity.without_budget()), {}
        for folder in sorted(journal.parent for journal in target.path.parent.glob(f"*/{JOURNAL}")):
            try:
                config = read_config(folder)
            except DevicemarkError:
                continue
            is_same = config and config.identity and not target.differences(config.identity.without_budget())
            if config and is_same and _adds_bos(config) == adds_bos:
                found[folder] = config
        own = {writer.path for writer in self._writers}
        for folder, config in sorted(found.items(), key=lambda pair: pair[1].thinking_budget is not None):
            replies = read_journal(folder)
            if folder in own or self._first.wrote(config, replies):
                if config.thinking_budget is None:
                    self._reporter.say(f"The thoughts in {folder} are used, and not written again.")
                yield from replies.items()


def _adds_bos(config: RunConfig) -> bool:
    return bool(config.chat and config.chat.bos_added)


def _failure_report(writers: list[FolderWriter], failures: dict[Request, str]) -> str:
    reasons = {request.item: reason for request, reason in failures.items()}
    by_reason: dict[str, list[str]] = {}
    for item, reason in reasons.items():
        by_reason.setdefault(reason, []).append(label(item))
    lines = [f"  {some(items)}: {reason}" for reason, items in by_reason.items()]
    if len(lines) > _REASONS_SHOWN:
        rest = [item for items in list(by_reason.values())[_REASONS_SHOWN:] for item in items]
        lines[_REASONS_SHOWN:] = [f"  {some(rest)}: other causes"]
    names = some([writer.path.name for writer in writers])
    return "\n".join([f"In {names}, {counted(len(reasons), 'item has', 'items have')} no reply:", *lines])
