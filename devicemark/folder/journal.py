"""The journal: one result a line, on disk before anything else reads it."""

import json
import os
from pathlib import Path

from devicemark.records import ItemId, Json, row_id

JOURNAL = "journal.jsonl"


def read_journal(folder: Path) -> dict[ItemId, Json]:
    """A line torn by a crash is no result: its item is simply done again."""
    rows: dict[ItemId, Json] = {}
    if (folder / JOURNAL).exists():
        with (folder / JOURNAL).open("rb") as file:
            for line in file:
                try:
                    row = json.loads(line)
                    if line.endswith(b"\n") and len(row) > 2:
                        rows.setdefault(row_id(row), row)
                except (ValueError, LookupError, TypeError):
                    continue
    return rows


def drop_torn_line(folder: Path) -> None:
    path = folder / JOURNAL
    if path.exists():
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)


def append(folder: Path, rows: list[Json]) -> None:
    with (folder / JOURNAL).open("ab") as file:
        file.write("".join(json.dumps(row) + "\n" for row in rows).encode())
        file.flush()
        os.fsync(file.fileno())
