"""From replies to a finished folder. Everything here is derived, and can be done again."""

from dataclasses import replace

from devicemark.chat.profile import Profile
from devicemark.chat.split import Splitter
from devicemark.records import ChatSetup, Reply, Row, Setup
from devicemark.store.reader import Run
from devicemark.store.rows import chat_row
from devicemark.store.writer import FolderWriter
from devicemark.support.errors import counted
from devicemark.tasks.item import Item
from devicemark.tasks.scorer import Scorer


def graded_row(item: Item, reply: Reply, splitter: Splitter, scorer: Scorer) -> Row:
    parts = splitter.split(reply, item.keeps_wrapper)
    return chat_row(item, reply, parts, scorer.verdict(item, parts.answer))


def correct_the_label(setup: Setup, splitter: Splitter, replies: list[Reply]) -> Splitter:
    """One probe question cannot show that a model never thinks. Unless the user said so, the replies decide."""
    if setup.thinking != "none" or setup.chat is None or "--thinking-mode" in setup.command.split():
        return splitter
    markers, count = splitter.unexpected_thoughts(replies)
    if not count:
        return splitter
    profile = replace(Profile.from_description(setup.chat.as_json()), mode="always", markers=markers)
    opens = replace(profile, prompt_opens_thought=None).splitter(True).having_seen(replies).prompt_opens_thought
    profile = replace(profile, prompt_opens_thought=opens)
    setup.thinking, setup.chat = "always", ChatSetup(**setup.chat.as_json() | profile.describe())
    holders = counted(count, "reply holds", "replies hold")
    kept = [notice for notice in setup.notices if "with thinking off" not in notice and "with a thought" not in notice]
    setup.notices = [*kept, f"{holders} a thought, so the row is labelled `always`."]
    return profile.splitter(True)


def finish_folder(
    folder: FolderWriter, items: list[Item], replies: list[Reply], splitter: Splitter, scorer: Scorer
) -> Run:
    splitter = correct_the_label(folder.setup, splitter, replies)
    informed = splitter.having_seen(replies)
    rows = [graded_row(item, reply, informed, scorer) for item, reply in zip(items, replies, strict=True)]
    notices = list(folder.setup.notices)
    if informed.prompt_opens_thought and splitter.prompt_opens_thought is None:
        notices.append("A reply closes a thought that it did not open, so the prompt is taken to open every thought.")
    if notice := splitter.marker_notice(replies):
        notices.append(notice)
    if not splitter.thinking:
        notices += _stray_thoughts(rows, replies, splitter)
    folder.setup.notices = list(dict.fromkeys(notices))
    return folder.finish(rows)


def _stray_thoughts(rows: list[Row], replies: list[Reply], splitter: Splitter) -> list[str]:
    notices = []
    answers = [row.answer or "" for row in rows]
    markers = splitter.unexpected_thoughts(replies)[0]
    known = (Splitter(False), splitter, *([Splitter(False, (markers,))] if markers else []))
    if marked := sum(any(one.has_markers(answer) for one in known) for answer in answers):
        holders = counted(marked, "reply holds", "replies hold")
        notices.append(f"Warning: {holders} thinking markers with thinking off. Such a reply is scored whole.")
    if apart := sum(bool(row.thinking) for row in rows):
        thinkers = counted(apart, "reply", "replies")
        notices.append(f"Warning: {thinkers} came with a thought, but the row is not labelled as thinking.")
    return notices
