"""From replies to the lines of items.jsonl. All of this is derived, and `devicemark score` can do it again."""

from dataclasses import replace

from devicemark.chat.profile import Profile
from devicemark.chat.split import Splitter
from devicemark.core.config import RunConfig
from devicemark.core.item import Item, reply_id
from devicemark.core.notices import Notice
from devicemark.core.reply import Reply
from devicemark.store.items import chat_line
from devicemark.store.journal import Replies
from devicemark.support.data import Json
from devicemark.tasks.scorer import Scorer


def grade(
    item: Item, sample: int | None, reply: Reply, splitter: Splitter, scorer: Scorer, call_opener: str | None = None
) -> Json:
    parts = splitter.split(reply, item.keeps_wrapper)
    return chat_line(item, sample, reply, parts, scorer.verdict(item, parts.answer, bool(reply.capped), call_opener))


def grade_all(config: RunConfig, items: list[Item], by_id: Replies, splitter: Splitter, scorer: Scorer) -> list[Json]:
    """The lines of these items. It also adds to `config` what the replies show of the model's thinking."""
    samples = range(config.samples) if config.samples > 1 or config.sampling else [None]
    rows = [(item, sample, by_id[reply_id(item.id, sample)]) for item in items for sample in samples]
    replies = [reply for *_, reply in rows]
    splitter = relabel_if_it_thinks(config, splitter, replies)
    informed = splitter.having_seen(replies)
    lines = [grade(*row, informed, scorer, config.call_opener) for row in rows]
    if scorer.checks:
        config.checks_sha256 = scorer.checks.sha256
    notices = list(config.notices)
    if informed.prompt_opens_thought and splitter.prompt_opens_thought is None:
        notices.append(Notice(code="prompt_opens_thought"))
    if notice := splitter.marker_notice(replies):
        notices.append(notice)
    if not splitter.thinking:
        notices += _stray_thoughts(lines, replies, splitter)
    config.notices = list(dict.fromkeys(notices))
    return lines


def relabel_if_it_thinks(config: RunConfig, splitter: Splitter, replies: list[Reply]) -> Splitter:
    """One probe cannot show that a model never thinks. Unless the user stated the mode, the replies decide."""
    if config.thinking != "none" or config.chat is None or "--thinking-mode" in config.command.split():
        return splitter
    markers, count = splitter.unexpected_thoughts(replies)
    if not count:
        return splitter
    profile = replace(Profile.from_config(config.chat), mode="always", markers=markers, prompt_opens_thought=None)
    profile = replace(profile, prompt_opens_thought=profile.splitter(True).having_seen(replies).prompt_opens_thought)
    config.thinking, config.chat = "always", config.chat.model_copy(update=profile.describe())
    kept = [notice for notice in config.notices if notice.code not in ("markers_while_off", "thoughts_while_off")]
    config.notices = [*kept, Notice(code="replies_think", count=count)]
    return profile.splitter(True)


def _stray_thoughts(lines: list[Json], replies: list[Reply], splitter: Splitter) -> list[Notice]:
    notices = []
    markers = splitter.unexpected_thoughts(replies)[0]
    splitters = (Splitter(False), splitter, *([Splitter(False, (markers,))] if markers else []))
    if marked := sum(any(one.has_markers(line["answer"]) for one in splitters) for line in lines):
        notices.append(Notice(code="markers_while_off", count=marked))
    if apart := sum(bool(line["thinking"]) for line in lines):
        notices.append(Notice(code="thoughts_while_off", count=apart))
    return notices
