"""The rows of a user's file, whether JSON, CSV, TSV or .xlsx, or of a list from Python."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from devicemark.inputs.csv_file import read_csv
from devicemark.inputs.fields import Fields, TypedNumber
from devicemark.inputs.table import Columns, check_size
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import read_rows

_WORKBOOKS, _OTHER_WORKBOOKS = (".xlsx", ".xlsm"), (".xls", ".xlsb", ".ods", ".numbers")


def read_table(path: Path, columns: Columns) -> tuple[list[Fields], list[str]]:
    """The rows, and any warnings. The columns' aliases are not applied yet."""
    suffix, warnings = path.suffix.lower(), list[str]()
    if suffix in _OTHER_WORKBOOKS:
        raise DevicemarkError(f"{path} is in the {suffix} format, which is not read. Save it as .xlsx or as CSV.")
    if suffix in _WORKBOOKS:
        from devicemark.inputs.xlsx_file import read_xlsx

        rows, warnings = read_xlsx(path, columns)
    else:
        rows = read_json_rows(path) if is_json(path) else read_csv(path, columns)
    return rows, warnings


def is_json(path: Path) -> bool:
    """Decided by the file's extension, or else by a bracket before its first word."""
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv", *_WORKBOOKS, *_OTHER_WORKBOOKS):
        return False
    # A pipe can be read only once.
    if suffix not in (".json", ".jsonl") and path.is_file():
        with contextlib.suppress(OSError), path.open("rb") as file:
            return not re.match(rb"[^{\[]*?\w", file.read(4096))
    return True


def read_json_rows(path: Path) -> list[Fields]:
    decoder = json.JSONDecoder(parse_float=TypedNumber, object_pairs_hook=_without_repeats)
    return within_limits(path, read_rows(path, decoder=decoder))


def within_limits(source: object, objects: Iterable[tuple[str, Json]]) -> list[Fields]:
    """`objects` pairs each row with its place, for error messages."""
    rows, cells = [], 0
    for place, row in objects:
        rows.append((place, row))
        cells += len(row)
        check_size(source, len(rows), cells)
    return [Fields(place, row) for place, row in rows]


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    """Python would keep only the last value of a repeated name."""
    found = dict(pairs)
    if len(found) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise DevicemarkError(f"an object has the name {name[:40]!r} twice. Remove or rename one.")
    return found
