"""Taking replies from the other runs in --out. A server must first show that it holds the weights that wrote them."""

from collections.abc import Iterator
from typing import Any

from devicemark.batteries.order import grouped
from devicemark.core.config import RunConfig
from devicemark.core.item import ReplyId
from devicemark.core.reply import Reply
from devicemark.runner.job import PlannedRun
from devicemark.store.reuse import matching_folders, replies_in
from devicemark.store.writer import FolderWriter
from devicemark.support.errors import counted
from devicemark.support.reporter import Reporter


def reuse_replies(run: PlannedRun, writer: FolderWriter, reporter: Reporter) -> None:
    config, requests = writer.config, grouped(run.order.first(), run.request_hash)
    for folder, other in matching_folders(run.target, config):
        has_same_budget = _budget(other) == _budget(config)
        if folder == writer.path or not (has_same_budget or config.thinking_budget is None):
            continue
        found = replies_in(folder, other, config, requests)
        # A reply whose thought no budget cut is the reply with no budget.
        usable = {item: reply for item, reply in found.items() if has_same_budget or not reply.thought_cut}
        if (new := {item: usable[item] for item in usable if item not in writer.replies}) and run.wrote(
            folder, other, found
        ):
            run.keep_evidence(writer.path)
            config.reused_items += len(new)
            if other.repeatability == "rough":
                config.repeatability = "rough"
            writer.append({item: run.reused(reply) for item, reply in new.items()}, run.request_hash)
            writer.save()
            reporter.say(f"Reusing {counted(len(new), 'reply', 'replies')} from {folder}.")


def stored_thoughts(
    run: PlannedRun, sweep: dict[Any, FolderWriter], reporter: Reporter
) -> Iterator[tuple[ReplyId, Reply]]:
    """This run's replies under every other budget. Those with no budget come first."""
    config, requests = sweep[run].config, grouped(run.order.first(), run.request_hash)
    own = {writer.path for writer in sweep.values()}
    for folder, other in sorted(matching_folders(run.target, config), key=lambda pair: _budget(pair[1]) is not None):
        if folder not in own and run.spec.folder.no_reuse:
            continue
        replies = replies_in(folder, other, config, requests)
        if replies and (folder in own or run.wrote(folder, other, replies)):
            if other.thinking_budget is None:
                reporter.say(f"The thoughts in {folder} are used, and not written again.")
            yield from replies.items()


def _budget(config: RunConfig) -> tuple[object, ...] | None:
    if config.thinking_budget is None or config.chat is None:
        return None
    return config.thinking_budget, config.chat.closing_ids, config.chat.markers
