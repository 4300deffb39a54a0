"""Generating a validated reply to each item of a chat job. An item that fails never blocks the others."""

from collections.abc import Iterable
from contextlib import closing
from itertools import product

from devicemark.core.config import RunConfig
from devicemark.core.events import Failed, Finished, Generated
from devicemark.core.item import ReplyId, label
from devicemark.core.reply import Reply
from devicemark.core.request import Request
from devicemark.runner.branches import Branches
from devicemark.runner.chat_run import ChatRun
from devicemark.runner.job import NewReplies
from devicemark.runner.reuse import stored_thoughts
from devicemark.runtimes.validation import InvalidReply, LostText, validate_reply
from devicemark.store.writer import FolderWriter
from devicemark.support.errors import DevicemarkError, RunStopped, counted, some
from devicemark.support.reporter import Reporter

_TRIES_FOR_LOST_TEXT = 3
_REASONS_SHOWN = 8
# An item, and the position of the thinking switch.
_Key = tuple[ReplyId, bool]


class RepliesMissing(RunStopped):
    """The runtime works, but some items have no reply."""


def generate_chat(reporter: Reporter, runs: dict[ChatRun, FolderWriter], horizon: int | None) -> NewReplies:
    """The runs differ only in their thinking and its budget. The items that failed are recorded in each folder."""
    generation, writers = _Generation(runs, horizon, reporter), list(runs.values())
    try:
        yield from generation.run()
    except RepliesMissing:
        pass
    except RunStopped as stop:
        if generation.failures:
            raise RunStopped(f"{stop}\n{_failure_report(writers, generation.failures)}") from stop
        raise
    finally:
        failed = list(dict.fromkeys(label(request.item) for request in generation.failures))
        for config in (writer.config for writer in writers):
            config.failed_items = [*(item for item in config.failed_items if item not in failed), *failed]
    if generation.failures:
        raise RepliesMissing(_failure_report(writers, generation.failures))
    for writer in writers:
        writer.config.failed_items = []


class _Generation:
    def __init__(self, runs: dict[ChatRun, FolderWriter], horizon: int | None, reporter: Reporter) -> None:
        # The runs share their runtime and their items, so the first stands for all.
        self._runs, self._first, self._reporter = runs, next(iter(runs)), reporter
        self._by_row = {(run.thinking, run.budget): run for run in runs}
        # With a horizon, items are needed in their order, so none after a failure is of use.
        self._stops_at_a_failure = horizon is not None
        # Why each of these has no reply.
        self.failures: dict[Request, str] = {}
        if len({_adds_bos(writer.config) for writer in runs.values()}) > 1:
            raise DevicemarkError(
                f"{list(runs)[-1].target.path} was begun with prompts that lack the model's BOS token, so its rows "
                "cannot be generated together. Choose another --name or --out."
            )
        items = self._first.order.first(horizon)
        if not self._stops_at_a_failure:
            # Items that failed before go last, so that one which brings the server down cannot block the rest.
            failed = {name: place for place, name in enumerate(runs[self._first].config.failed_items)}
            items.sort(key=lambda item: failed.get(label(item), -1))
        self._items: dict[_Key, Branches] = {}
        for item, thinking in product(items, dict.fromkeys(run.thinking for run in runs)):
            if lacking := [run for run in runs if run.thinking == thinking and item not in runs[run].replies]:
                self._items[item, thinking] = Branches(lacking[0], item, [run.budget for run in lacking])

    def run(self) -> NewReplies:
        same_model, writers = self._first.same_model, self._runs.values()
        if budgeted := next((run for run in self._runs if run.budget is not None), None):
            for item, reply in stored_thoughts(budgeted, self._runs, self._reporter):
                if branches := self._items.get((item, budgeted.thinking)):
                    branches.reuse(reply)
        # A runtime that cannot branch as it generates gets the answers' requests once the thoughts have come.
        while True:
            requests = [request for branches in self._items.values() for request in branches.new_requests()]
            yield from self._ready(self._items)
            if not requests:
                break
            if same_model:
                same_model.begin(requests, [writer.config for writer in writers], self.failures)
            yield from self._ask(requests, _TRIES_FOR_LOST_TEXT)
        if self.failures:
            # Otherwise it is confirmed when a folder is finished.
            self._first.confirm_model()

    def _ask(self, requests: list[Request], tries: int) -> NewReplies:
        with closing(self._first.runtime.generate(requests)) as events:
            for event in events:
                if isinstance(event, Generated):
                    self._reporter.tokens(event.tokens)
                    yield None
                    continue
                key = event.request.item, event.request.decoding.thinking
                if isinstance(event, Failed):
                    self._fail(event.request, event.reason)
                elif isinstance(event, Finished):
                    yield from self._take(event.request, event.reply, tries)
                else:
                    event.branches.extend(self._items[key].grown(event.request, event.token_ids))
                yield from self._ready([key])

    def _take(self, request: Request, reply: Reply, tries: int) -> NewReplies:
        try:
            reply = validate_reply(request, reply, self._first.runtime.info.served_as)
        except InvalidReply as fault:
            if isinstance(fault, LostText) and tries > 1:
                yield from self._ask([request], tries - 1)
            else:
                self._fail(request, str(fault))
            return
        self.failures.pop(request, None)
        if self._first.same_model:
            self._first.same_model.check(request, reply)
        self._items[request.item, request.decoding.thinking].finished(request, reply)

    def _fail(self, request: Request, reason: str) -> None:
        self.failures[request] = reason
        if self._stops_at_a_failure:
            raise RepliesMissing

    def _ready(self, keys: Iterable[_Key]) -> NewReplies:
        for item, thinking in keys:
            for budget, reply in self._items[item, thinking].take_replies():
                run = self._by_row[thinking, budget]
                self._runs[run].log(f"{label(item)}: {reply.generated_tokens} tokens{', capped' * bool(reply.capped)}")
                yield run, {item: run.with_counts(reply)}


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
