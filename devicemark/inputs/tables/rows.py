"""A table's lines as rows with named fields."""

import ast
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from devicemark.inputs.fields import Fields, plain_name
from devicemark.inputs.tables.cells import Cell, Line
from devicemark.inputs.tables.columns import Columns
from devicemark.inputs.tables.limits import check_size
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import MAX_ROW_CHARS, too_long

_BLANK = Cell("")


class TableFields(Fields):
    """Every value is text, as its cell shows it. A blank cell is an empty string."""

    in_table = True

    def __init__(self, place: str, cells: dict[str, Cell], separator: str | None) -> None:
        super().__init__(place, {name: cell.text for name, cell in cells.items()})
        self._cells = {plain_name(name): cell for name, cell in cells.items()}
        self.separator = separator

    def get(self, name: str) -> Any:
        if problem := self._cell(name).problem:
            raise self.error(f"`{name}` {problem}")
        return super().get(name)

    def rename(self, old: str, new: str) -> None:
        super().rename(old, new)
        self._cells[new] = self._cell(old)

    def _numeral(self, name: str) -> str:
        if (number := self._cell(name).number) is None:
            return super()._numeral(name)
        self.names_read.add(plain_name(name))
        return f"{number:f}"

    def _list(self, name: str) -> Any:
        # A data frame writes a list as Python does.
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return parse((self.get(name) or "").strip())
        return None

    def _cell(self, name: str) -> Cell:
        return self._cells.get(plain_name(name), _BLANK)


def named_rows(path: Path, lines: list[Line], columns: Columns, separator: str | None = None) -> Iterator[TableFields]:
    """`lines` begin with the header."""
    header, *body = lines
    check_size(path, len(body), len(body) * len(header.cells))
    headings = _headings(header, columns)
    ours = {column for column, name in headings.items() if plain_name(name) in columns.names}
    for line in body:
        if sum(len(cell.text) for cell in line.cells.values()) > MAX_ROW_CHARS:
            raise too_long(line.place, MAX_ROW_CHARS)
        if columns.is_header(line):
            if list(map(plain_name, _headings(line, columns).values())) != list(map(plain_name, headings.values())):
                raise DevicemarkError(f"{line.place}: a second header, unlike the first. Keep one table to a file.")
        elif ours & line.cells.keys():
            # The first column of a data frame's file numbers its rows, and has no heading.
            unnamed = {
                f"column {at + 1}": cell
                for at, cell in line.cells.items()
                if at not in headings and (at or not cell.text.isdigit())
            }
            named = {name: line.cells.get(column, _BLANK) for column, name in headings.items()}
            yield TableFields(line.place, unnamed | named, separator)


def _headings(header: Line, columns: Columns) -> dict[int, str]:
    headings, seen = {}, set()
    for column, cell in sorted(header.cells.items()):
        name, plain = cell.text.strip(), plain_name(cell.text)
        if plain in seen and plain in columns.names:
            raise DevicemarkError(f"{header.place}: two columns are called `{columns.names[plain]}`. Rename one.")
        # What pandas calls a column that had no heading.
        if not plain.startswith("unnamed:"):
            headings[column] = f"{name} (column {column + 1})" if plain in seen else name
        seen.add(plain)
    return headings
