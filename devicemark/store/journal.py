"""The journal: one raw reply a line, on disk before anything else reads it."""

import json
import operator
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from devicemark.core.item import ReplyId, reply_id
from devicemark.core.reply import Reply
from devicemark.support.data import Json, json_hash

JOURNAL = "journal.jsonl"
# In a sampled run on a server: some greedy replies, by which its weights can be known again.
GREEDY_JOURNAL = "journal-greedy.jsonl"
Replies = dict[ReplyId, Reply]


class Entry(NamedTuple):
    item: ReplyId
    reply: Reply
    # Of what was asked, so that a run of another battery can find the reply.
    request_sha256: str


def read_journal(folder: Path) -> Replies:
    replies: Replies = {}
    for entry in read_entries(folder):
        replies.setdefault(entry.item, entry.reply)
    return replies


def read_entries(folder: Path, name: str = JOURNAL) -> list[Entry]:
    """A line that a crash or an editor damaged is skipped, so its item is generated again."""
    if not (folder / name).exists():
        return []
    with (folder / name).open(encoding="utf-8-sig", errors="replace") as file:
        return list(filter(None, map(_parse, file)))


def append(
    folder: Path, replies: Replies, request_hash: Callable[[ReplyId], str] | None = None, name: str = JOURNAL
) -> None:
    hashes = ({"request_sha256": request_hash(item)} if request_hash else {} for item in replies)
    lines = map(operator.or_, _lines(replies), hashes)
    with (folder / name).open("ab") as file:
        file.writelines(json.dumps(line).encode() + b"\n" for line in lines)
        file.flush()
        os.fsync(file.fileno())


def repair_last_line(folder: Path) -> None:
    """Call it before appending. A torn line is removed, and one that only lacks its line end is kept."""
    path = folder / JOURNAL
    content = path.read_bytes() if path.exists() else b""
    start = max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
    if _parse(content[start:].decode("utf-8-sig", "replace")):
        with path.open("ab") as file:
            file.write(b"\n")
    elif start < len(content):
        os.truncate(path, start)


def replies_hash(replies: Replies) -> str:
    return json_hash(_lines(replies))


def _lines(replies: Replies) -> list[Json]:
    return [dict(zip(("test", "key", "sample"), item, strict=False)) | one.as_json() for item, one in replies.items()]


def _parse(line: str) -> Entry | None:
    try:
        fields = json.loads(line)
        item, reply = (
            reply_id((fields["test"], str(fields["key"])), int(fields.get("sample", 0))),
            Reply.from_json(fields),
        )
    except (ValidationError, ValueError, LookupError, TypeError, RecursionError):
        return None
    if not isinstance(item[0], str):
        return None
    entry = Entry(item, reply, str(fields.get("request_sha256", "")))
    if reply.loglikelihoods:
        return entry if reply.tokens is not None and reply.truncated is not None else None
    return entry if reply.text is not None or reply.answer is not None else None
