"""Rows of a CSV or TSV file whose text may have been cut apart or joined, because a cell lacks its quotes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from devicemark.inputs.fields import plain_name
from devicemark.inputs.tables.columns import Columns
from devicemark.support.errors import DevicemarkError, counted

# How the halves of a cell meet, with a NUL for the separator.
_SENTENCE = re.compile(r"[\w)\"'’”]\0 \S")
_THOUSANDS = re.compile(r"(?<![\d.])\d{1,3}\0\d{3}(?!\d)")
_NUMBER = re.compile(rf"{_THOUSANDS.pattern}|\d\0\d+(?![\d.])")
# With fewer rows than this, a separator at the end of each is no sign of how the file was written.
_ROWS_FOR_A_HABIT = 3


class Record(NamedTuple):
    line: int
    cells: list[str]
    # As it stands in the file, with its quotes.
    written: str

    def has(self, column: int) -> bool:
        return column < len(self.cells) and bool(self.cells[column].strip())

    @property
    def last_filled(self) -> int:
        return next(column for column in reversed(range(len(self.cells))) if self.has(column))


def refuse_split_rows(path: Path, records: list[Record], separator: str, columns: Columns) -> None:
    """`records` begin with the header, and none is empty."""
    header, *rows = records
    layout = _Layout(header, rows, separator, columns)
    for row in rows:
        if problem := layout.swallowed_rows(row) or layout.wrong_width(row) or layout.split_cell(row):
            raise DevicemarkError(f"{path}, line {row.line}: {problem}")


class _Layout:
    def __init__(self, header: Record, rows: list[Record], separator: str, columns: Columns) -> None:
        self._header, self._separator, self._past_headings = header, separator, header.last_filled + 1
        names = list(map(plain_name, header.cells))
        self._needed = columns.needed_among(names)
        self._last_read = max(column for column, name in enumerate(names) if name in columns.names)
        self._prose = {column for column, name in enumerate(names) if name in columns.prose}
        self._validated = {column for column, name in enumerate(names) if name in columns.validated}
        widths = rows if len(rows) >= _ROWS_FOR_A_HABIT else [*rows, header]
        self._narrowest = min(widths, key=lambda row: len(row.cells))
        # Where a space follows every separator, it tells nothing.
        self._is_spaced = all(row.written.count(f"{separator} ") >= row.last_filled for row in rows)
        self._split_numbers = self._rows_with_split_numbers(rows)

    def _rows_with_split_numbers(self, rows: list[Record]) -> dict[int, int]:
        """By line, the column. 12,500 is also two honest cells, unless no other number is in the last column."""
        last = max((row.last_filled for row in rows), default=0)
        reaching = [row for row in rows if row.has(last) and row.cells[last][0].isdigit()]
        if 1 < len(reaching) == len(rows) and len(self._narrowest.cells) == len(self._header.cells):
            return {}
        pattern = _NUMBER if len(reaching) == sum(row.has(last) for row in rows) < len(rows) else _THOUSANDS
        found = {row.line: column for row in reaching if (column := self._split_at(row, pattern)) is not None}
        return found if len(found) == len(reaching) else {}

    def swallowed_rows(self, row: Record) -> str | None:
        """TSV is often written with no quoting, so a quotation mark may be the text's own."""
        if self._separator != "\t" or not any("\t" in cell and "\n" in cell for cell in row.cells):
            return None
        lines = [Record(0, line.split("\t"), line) for line in row.written.split("\n") if line.strip()]
        if not all(line.has(column) for line in lines for column in self._needed):
            return None
        return (
            f"a cell begins with a quotation mark, and takes in {len(lines)} lines that each look like a row. If they "
            'are rows, quote that cell and double each mark in it: """Hi"" is it". If not, save the file as CSV.'
        )

    def wrong_width(self, row: Record) -> str | None:
        width, headings = len(row.cells), len(self._header.cells)
        # Some programs end every row but the header with a separator.
        if width > max(headings, len(self._narrowest.cells)) or row.last_filled >= headings:
            remedy = f"Give each column a heading, and put a cell that holds {self._separator!r} in double quotes."
        elif width <= max(self._needed):
            remedy = "Put a cell that holds a line break in double quotes. Otherwise complete this row, or remove it."
        else:
            return None
        return f"the row has {counted(width, 'cell')}, and the header {headings}. {remedy}"

    def split_cell(self, row: Record) -> str | None:
        """Only a row that has a cell to spare can be a shorter row with one of its cells cut in two."""
        if row.last_filled <= max(self._needed):
            return None
        width, fewest, context = len(row.cells), len(self._narrowest.cells), ""
        column = self._split_numbers.get(row.line, None if self._is_spaced else self._split_at(row, _SENTENCE))
        remedy = "put the first in double quotes"
        if width > fewest > max(self._needed):
            context = f"the row has {width} cells, and line {self._narrowest.line} has {fewest}, so "
            remedy = "give every row as many cells as the header"
        elif row.has(self._past_headings - 1) and row.has(self._past_headings):
            context, remedy = "the row has a cell with no heading, so ", "give each column a heading"
        if context and column is None:
            column = min(self._unquoted_pairs(row), key=lambda one: one not in self._prose, default=None)
        if column is None:
            return None
        both = f"{row.cells[column][-30:]}{self._separator}{row.cells[column + 1][:30]}"
        return f"{context}{both!r} may be one cell or two. If one, put it in double quotes. If two, {remedy}."

    def _split_at(self, row: Record, pattern: re.Pattern[str]) -> int | None:
        pairs = (column for column in self._unquoted_pairs(row) if column in self._prose)
        return next((column for column in pairs if pattern.search(_join(row, column))), None)

    def _unquoted_pairs(self, row: Record) -> Iterator[int]:
        """Each column whose cell and the next could be one, from the right, up to a cell that is surely in place."""
        for column in reversed(range(min(row.last_filled, self._last_read + 1))):
            left, right = row.cells[column : column + 2]
            if not right.strip():
                # Moved to the left, this blank would fall in a needed column.
                if column in self._needed:
                    return
            # Text that was pushed into such a column is refused there, unless it is a number.
            elif column + 1 in self._validated and not re.search(r"\d\0\d|\0 +\d", _join(row, column)):
                return
            elif left.strip() and any(f"{left}{self._separator}{gap}{right}" in row.written for gap in ("", " ")):
                yield column


def _join(row: Record, column: int) -> str:
    return f"{row.cells[column][-8:]}\0{row.cells[column + 1][:8]}"
