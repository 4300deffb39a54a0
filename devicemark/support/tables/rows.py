"""A table's lines as rows with named fields."""

import ast
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from devicemark.support.errors import DevicemarkError
from devicemark.support.fields import Fields, plain_name
from devicemark.support.files import MAX_ROW_CHARS, too_long
from devicemark.support.tables.cells import Cell, Line
from devicemark.support.tables.columns import Columns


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

    def key(self) -> str:
        # A data frame with an empty row turns the key 7 into 7.0.
        return re.sub(r"^(\d+)\.0$", r"\1", super().key())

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
        return self._cells.get(plain_name(name), Cell(""))


def named_rows(lines: list[Line], columns: Columns, separator: str | None = None) -> Iterator[TableFields]:
    """`lines` begin with the header."""
    header, *body = lines
    headings, known = _headings(header, columns), columns.names
    ours = {column for column, name in headings.items() if plain_name(name) in known}
    # Some programs end every row but the header with a separator.
    width = max(header.width, min((line.width for line in body), default=0))
    for line in body:
        if sum(len(cell.text) for cell in line.cells.values()) > MAX_ROW_CHARS:
            raise too_long(line.place, MAX_ROW_CHARS)
        if columns.is_header(line):
            if list(map(plain_name, _headings(line, columns).values())) != list(map(plain_name, headings.values())):
                raise DevicemarkError(f"{line.place}: a second header, unlike the first. Keep one table to a file.")
        elif separator and (line.width > width or max(line.cells) >= header.width):
            raise DevicemarkError(
                f"{line.place}: the row has {line.width} cells, and the header {header.width}. Give each column a "
                f"heading, and put a cell that holds {separator!r} in double quotes."
            )
        elif ours & line.cells.keys():
            # The first column of a data frame's file is its index, with no heading.
            unnamed = {f"column {at + 1}": cell for at, cell in line.cells.items() if at and at not in headings}
            named = {name: line.cells.get(column, Cell("")) for column, name in headings.items()}
            yield TableFields(line.place, unnamed | named, separator)


def _headings(header: Line, columns: Columns) -> dict[int, str]:
    headings = {column: cell.text.strip() for column, cell in sorted(header.cells.items())}
    plain = list(map(plain_name, headings.values()))
    if twice := next((name for one, name in columns.names.items() if plain.count(one) > 1), None):
        raise DevicemarkError(f"{header.place}: two columns are called `{twice}`. Remove or rename one.")
    return headings
