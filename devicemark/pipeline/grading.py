"""From replies to a finished folder. Everything here is derived, and can be done again."""

from devicemark.chat.split import Splitter
from devicemark.folder.reader import RunFolder
from devicemark.folder.rows import item_row
from devicemark.folder.writer import FolderWriter
from devicemark.records import Item, ItemId, Reply
from devicemark.support import machine
from devicemark.support.data import Json
from devicemark.support.errors import counted
from devicemark.tasks.scorer import Scorer


def graded_row(item: Item, reply: Reply, splitter: Splitter, scorer: Scorer) -> Json:
    parts = splitter.split(reply)
    return item_row(item, reply, parts, scorer.verdict(item, parts.answer))


def finish_folder(
    writer: FolderWriter,
    items: list[Item],
    replies: dict[ItemId, Reply],
    splitter: Splitter,
    scorer: Scorer,
    notices: list[str],
) -> RunFolder:
    informed = splitter.having_seen(replies.values())
    rows = [graded_row(item, replies[item.id], informed, scorer) for item in items]
    notices = list(notices)
    if informed.prompt_opens_thought and splitter.prompt_opens_thought is None:
        notices.append("A reply closes a thought that it did not open, so the prompt is taken to open every thought.")
    if notice := splitter.marker_notice(replies.values()):
        notices.append(notice)
    if not splitter.thinking:
        if marked := sum(
            Splitter(False).has_markers(row["answer"]) or splitter.has_markers(row["answer"]) for row in rows
        ):
            holders = counted(marked, "reply holds", "replies hold")
            notices.append(f"Warning: {holders} thinking markers with thinking off. Such a reply is scored whole.")
        if apart := sum(bool(row["thinking"]) for row in rows):
            thinkers = counted(apart, "reply", "replies")
            notices.append(f"Warning: {thinkers} came with a thought, but the row is not labelled as thinking.")
    writer.record({"notices": list(dict.fromkeys(notices)), "packages": machine.packages()})
    for notice in notices:
        writer.log(notice)
    return writer.finish(rows, writer.setup["battery_version"], writer.setup["max_tokens"])
