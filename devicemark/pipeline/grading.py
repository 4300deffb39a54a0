"""From replies to a finished folder. Everything here is derived, and can be done again."""

from devicemark.chat.split import Splitter
from devicemark.folder.reader import Run
from devicemark.folder.rows import chat_row
from devicemark.folder.writer import FolderWriter
from devicemark.records import Reply, Row
from devicemark.support.errors import counted
from devicemark.tasks.item import Item
from devicemark.tasks.scorer import Scorer


def graded_row(item: Item, reply: Reply, splitter: Splitter, scorer: Scorer) -> Row:
    parts = splitter.split(reply)
    return chat_row(item, reply, parts, scorer.verdict(item, parts.answer))


def finish_folder(
    folder: FolderWriter, items: list[Item], replies: list[Reply], splitter: Splitter, scorer: Scorer
) -> Run:
    informed = splitter.having_seen(replies)
    rows = [graded_row(item, reply, informed, scorer) for item, reply in zip(items, replies, strict=True)]
    notices = list(folder.setup.notices)
    if informed.prompt_opens_thought and splitter.prompt_opens_thought is None:
        notices.append("A reply closes a thought that it did not open, so the prompt is taken to open every thought.")
    if notice := splitter.marker_notice(replies):
        notices.append(notice)
    if not splitter.thinking:
        notices += _stray_thoughts(rows, splitter)
    folder.setup.notices = list(dict.fromkeys(notices))
    return folder.finish(rows)


def _stray_thoughts(rows: list[Row], splitter: Splitter) -> list[str]:
    notices = []
    answers = [row.answer or "" for row in rows]
    if marked := sum(Splitter(False).has_markers(answer) or splitter.has_markers(answer) for answer in answers):
        holders = counted(marked, "reply holds", "replies hold")
        notices.append(f"Warning: {holders} thinking markers with thinking off. Such a reply is scored whole.")
    if apart := sum(bool(row.thinking) for row in rows):
        thinkers = counted(apart, "reply", "replies")
        notices.append(f"Warning: {thinkers} came with a thought, but the row is not labelled as thinking.")
    return notices
