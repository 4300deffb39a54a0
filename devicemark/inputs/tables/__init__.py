"""A user's file of rows, whether JSON, CSV, TSV or .xlsx, as people really save them."""

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

from devicemark.inputs.fields import Fields
from devicemark.inputs.tables.columns import Columns
from devicemark.inputs.tables.delimited import read_delimited
from devicemark.inputs.tables.json_rows import read_json_rows
from devicemark.inputs.tables.rows import named_rows
from devicemark.support.errors import DevicemarkError, some
from devicemark.support.files import MAX_FILE_BYTES, too_big

_WORKBOOKS, _OTHER_WORKBOOKS = (".xlsx", ".xlsm"), (".xls", ".xlsb", ".ods", ".numbers")


class Table(NamedTuple):
    rows: list[Fields]
    warnings: list[str]


def read_table(path: Path, columns: Columns) -> Table:
    table = _read_table(path, columns)
    columns.apply_aliases(table.rows)
    return table


def _read_table(path: Path, columns: Columns) -> Table:
    suffix = path.suffix.lower()
    if is_json(path):
        return Table(read_json_rows(path), [])
    if suffix in _OTHER_WORKBOOKS:
        raise DevicemarkError(f"{path} is in the {suffix} format, which is not read. Save it as .xlsx or as CSV.")
    if suffix in _WORKBOOKS:
        return _read_workbook(path, columns)
    lines, separator = read_delimited(path, columns)
    return Table(list(named_rows(path, lines, columns, separator)), [])


def is_json(path: Path) -> bool:
    """By the file's name, or where that does not tell, by a bracket before its first word."""
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv", *_WORKBOOKS, *_OTHER_WORKBOOKS):
        return False
    # A pipe can be read only once.
    if suffix not in (".json", ".jsonl") and path.is_file():
        with contextlib.suppress(OSError), path.open("rb") as file:
            return not re.match(rb"[^{\[]*?\w", file.read(4096))
    return True


def _read_workbook(path: Path, columns: Columns) -> Table:
    from devicemark.inputs.tables.workbook import read_sheets

    sheets = read_sheets(path)
    tables = {}
    for name, lines in sheets.items():
        header = next((at for at, line in enumerate(lines) if columns.is_header(line)), None)
        if header is not None:
            tables[name] = lines[header:]
    if not tables:
        raise columns.no_header(path, [line for lines in sheets.values() for line in lines[:20]])
    if len(tables) > 1:
        raise DevicemarkError(
            f"{path} has such a table on each of the sheets {some(list(map(repr, tables)))}. Hide all but one, or "
            "put their rows on one sheet, with a `test` column."
        )
    [(name, lines)] = tables.items()
    # A workbook stores a repeated text once, so its own size does not bound this.
    if sum(len(cell.text) for line in lines for cell in line.cells.values()) > MAX_FILE_BYTES:
        raise too_big(f"{path}, unpacked,")
    warnings = []
    if others := [repr(other) for other in sheets if other != name]:
        warnings.append(f"{path}: only the sheet {name!r} is read. It is the one with a header, unlike {some(others)}.")
    return Table(list(named_rows(path, lines, columns)), warnings)


def unread_columns(rows: list[Fields]) -> list[str]:
    """Those that hold something, and that were asked of no row. Each is spelled as in the file."""
    read = set().union(*(row.names_read for row in rows))
    filled = {plain: written for row in rows for plain, written in row.filled_names().items()}
    return [written for plain, written in filled.items() if plain not in read]
