"""The journal: one result a line, on disk before anything else reads it."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from devicemark.records import ItemId, Likelihoods, Reply, row_id
from devicemark.support.data import Json

JOURNAL = "journal.jsonl"


def read_journal(folder: Path) -> dict[ItemId, Json]:
    """A line that a crash tore or an editor spoilt is no result: its item is simply done again."""
    rows: dict[ItemId, Json] = {}
    if (folder / JOURNAL).exists():
        with (folder / JOURNAL).open(encoding="utf-8-sig", errors="replace") as file:
            for row in map(_whole_row, file):
                if row and _is_a_result(row):
                    rows.setdefault(row_id(row), row)
    return rows


def end_last_line(folder: Path) -> None:
    """Makes ready for appending. A whole row that only lacks its line end is kept."""
    path = folder / JOURNAL
    content = path.read_bytes() if path.exists() else b""
    start = max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
    if _whole_row(content[start:].decode("utf-8-sig", "replace")):
        with path.open("ab") as file:
            file.write(b"\n")
    elif start < len(content):
        os.truncate(path, start)


def append(folder: Path, rows: Iterable[Json]) -> None:
    with (folder / JOURNAL).open("ab") as file:
        file.writelines(json.dumps(row).encode() + b"\n" for row in rows)
        file.flush()
        os.fsync(file.fileno())


def _whole_row(line: str) -> Json | None:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) and row.keys() > {"test", "key"} else None


def _is_a_result(row: Json) -> bool:
    try:
        if "loglikelihoods" in row:
            Likelihoods.model_validate(row)
            return True
        reply = Reply.from_row(row)
    except ValidationError:
        return False
    return reply.reply is not None or reply.answer is not None
