"""A CSV or TSV file. A row is refused if an unquoted separator may have split one of its cells."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Literal

from devicemark.inputs.fields import Fields, plain_name
from devicemark.inputs.table import Columns, Line, check_size
from devicemark.support.errors import DevicemarkError, counted
from devicemark.support.files import MAX_ROW_CHARS, read_text, too_long

_SEPARATORS = ",;\t|"
# How far into the file the header may be.
_CHARS_SEARCHED, _LINES_SEARCHED = 2**17, 200
_LINE = re.compile(r".+\n?|\n")
# The line under a Markdown table's header, and the fence around a table that was copied from a page.
_MARKDOWN = re.compile(r"[|: ]*---[-|: ]*\n?|```\w*\s*")
# A sentence or a number that was split at a separator, which is written here as NUL.
_SENTENCE = re.compile(r"[\w)\"'’”]\0 \S")
_THOUSANDS = re.compile(r"(?<![\d.])\d{1,3}\0\d{3}(?!\d)")
_NUMBER = re.compile(rf"{_THOUSANDS.pattern}|\d\0\d+(?![\d.])")


def read_csv(path: Path, columns: Columns) -> list[Fields]:
    # Files that were joined have a BOM each, and old Windows tools end a file with Ctrl-Z.
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").rstrip("\x1a")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    skipped, separator = _find_header(path, text[:_CHARS_SEARCHED], columns)
    # A spreadsheet may save a million empty rows below the last one.
    end = text.find("\n", len(text.rstrip(f"{separator} \n")))
    lines, cells = list[Line](), 0
    for line in _lines(path, text if end < 0 else text[:end], skipped, separator):
        if line.cells and not _MARKDOWN.fullmatch(line.written):
            lines.append(line)
        # Empty lines take time to skip, so they count towards the limit too.
        cells += max(line.width, 8)
        check_size(path, len(lines) - 1, cells)
    quoting = _QuotingCheck(lines[0], lines[1:], separator, columns)
    for row in lines[1:]:
        if problem := quoting.joined_rows(row) or quoting.wrong_width(row) or quoting.split_cell(row):
            raise DevicemarkError(f"{row.place}: {problem}")
    return list(columns.named_rows(path, lines, separator))


def _find_header(path: Path, top: str, columns: Columns) -> tuple[int, str]:
    """The number of lines above the header, and the separator that splits it into the needed columns."""
    stated, tried = re.match(r'"?sep=([^"\n])', top, re.IGNORECASE), []
    for skipped, written in enumerate(top.split("\n")[:_LINES_SEARCHED]):
        for separator in stated[1] if stated else _SEPARATORS:
            cells = next(csv.reader([written], delimiter=separator, skipinitialspace=True))
            tried.append(Line(f"{path}, line {skipped + 1}", _filled(cells)))
            if columns.is_header(tried[-1]):
                return skipped, separator
    raise columns.no_header(path, tried)


def _lines(path: Path, text: str, skipped: int, separator: str) -> Iterator[Line]:
    header = next(islice(_LINE.finditer(text), skipped, None))
    place, start, end = f"{path}, line {skipped + 1}", header.start(), 0

    def text_lines() -> Iterator[str]:
        nonlocal end
        for found in _LINE.finditer(text, header.start()):
            end = found.end()
            if end - start > MAX_ROW_CHARS:
                raise too_long(place, MAX_ROW_CHARS)
            yield found[0]

    # A program that quotes cells doubles each mark inside one. Many write TSV with no quoting at all.
    never_doubled = separator == "\t" and '"' not in header[0] and '""' not in text[start:]
    raw = never_doubled and re.search(r'(?<=[^\t\n])"[^\t\n]', text[start:])
    quoting: Literal[0, 3] = csv.QUOTE_NONE if raw else csv.QUOTE_MINIMAL
    spaced = f"{separator} " in header[0]
    reader = csv.reader(text_lines(), delimiter=separator, skipinitialspace=spaced, quoting=quoting, strict=True)
    try:
        for cells in reader:
            written = text[start:end]
            # A program would have quoted a cell that begins with a space and a quotation mark. A person typed this.
            if not raw and ' "' in written and any(cell.startswith(' "') and cell in written for cell in cells):
                cells = next(csv.reader([written], delimiter=separator, skipinitialspace=True, strict=True))
            yield Line(place, _filled(cells), len(cells), written)
            place, start = f"{path}, line {skipped + reader.line_num + 1}", end
    except csv.Error as error:
        raise DevicemarkError(
            f"{place}: a cell that begins with a quotation mark does not end with one. If the file was cut short, "
            'remove this row. Otherwise quote the whole cell and double each mark in it: """Hi"" is it".'
        ) from error


def _filled(cells: list[str]) -> dict[int, str]:
    return {column: cell for column, cell in enumerate(cells) if cell.strip()}


class _QuotingCheck:
    """Finds rows that were split or joined for lack of quotes. Each public method returns a problem, or None."""

    def __init__(self, header: Line, rows: list[Line], separator: str, columns: Columns) -> None:
        self._header, self._separator = header, separator
        ours = {
            name: at for at, cell in reversed(header.cells.items()) if (name := columns.names.get(plain_name(cell)))
        }
        present = ([ours[name] for name in group if name in ours] for group in columns.needed)
        self._needed = [places[0] for places in present if places]
        self._last_read = max(ours.values())
        self._prose = {ours[name] for name in columns.prose if name in ours}
        # The optional columns that refuse arbitrary text.
        strict = set(columns.optional) - {"test", "key", "group", *columns.prose}
        self._strict = {at for name, at in ours.items() if name in strict}
        # Some programs end every row but the header with a separator. Under three rows, that may be chance.
        self._narrowest = min(rows if len(rows) >= 3 else [*rows, header], key=lambda row: row.width)
        # Where a space follows every separator, it is no sign of a sentence.
        self._is_spaced = all(row.written.count(f"{separator} ") >= max(row.cells) for row in rows)
        self._split_numbers = self._columns_of_split_numbers(rows)

    def joined_rows(self, row: Line) -> str | None:
        """TSV is often written with no quoting, so a quotation mark may be the text's own."""
        if self._separator != "\t" or not any("\t" in cell and "\n" in cell for cell in row.cells.values()):
            return None
        lines = [_filled(line.split("\t")) for line in row.written.split("\n") if line.strip()]
        if not all(column in line for line in lines for column in self._needed):
            return None
        return (
            f"a cell begins with a quotation mark, and takes in {len(lines)} lines that each look like a row. If they "
            'are rows, quote that cell and double each mark in it: """Hi"" is it". If not, save the file as CSV.'
        )

    def wrong_width(self, row: Line) -> str | None:
        if row.width > max(self._header.width, self._narrowest.width) or max(row.cells) >= self._header.width:
            remedy = f"Give each column a heading, and put a cell that holds {self._separator!r} in double quotes."
        elif row.width <= max(self._needed):
            remedy = "Put a cell that holds a line break in double quotes. Otherwise complete this row, or remove it."
        else:
            return None
        return f"the row has {counted(row.width, 'cell')}, and the header {self._header.width}. {remedy}"

    def split_cell(self, row: Line) -> str | None:
        """A row that omits its blank last cells can have a split cell and still be no wider than the header."""
        if max(row.cells) <= max(self._needed):
            return None
        column = self._split_numbers.get(row.place, None if self._is_spaced else self._split_at(row, _SENTENCE))
        context, remedy, last_heading = "", "put the first in double quotes", max(self._header.cells)
        if row.width > self._narrowest.width > max(self._needed):
            other = self._narrowest.place.rpartition(", ")[2]
            context = f"the row has {row.width} cells, and {other} has {self._narrowest.width}, so "
            remedy = "give every row as many cells as the header"
        elif last_heading in row.cells and last_heading + 1 in row.cells:
            context, remedy = "the row has a cell with no heading, so ", "give each column a heading"
        if context and column is None:
            column = min(self._unquoted_pairs(row), key=lambda one: one not in self._prose, default=None)
        if column is None:
            return None
        both = f"{row.cells[column][-30:]}{self._separator}{row.cells[column + 1][:30]}"
        return f"{context}{both!r} may be one cell or two. If one, put it in double quotes. If two, {remedy}."

    def _columns_of_split_numbers(self, rows: list[Line]) -> dict[str, int]:
        """The split column, by row. 12,500 counts as split only if no other row has a number in the last column."""
        last = max((max(row.cells) for row in rows), default=0)
        reaching = [row for row in rows if last in row.cells]
        numeric = [row for row in reaching if row.cells[last][0].isdigit()]
        if 1 < len(numeric) == len(rows) and self._narrowest.width == self._header.width:
            return {}
        pattern = _NUMBER if len(numeric) == len(reaching) < len(rows) else _THOUSANDS
        found = {row.place: column for row in numeric if (column := self._split_at(row, pattern)) is not None}
        return found if len(found) == len(numeric) else {}

    def _split_at(self, row: Line, pattern: re.Pattern[str]) -> int | None:
        pairs = self._unquoted_pairs(row).items()
        return next((column for column, joint in pairs if column in self._prose and pattern.search(joint)), None)

    def _unquoted_pairs(self, row: Line) -> dict[int, str]:
        """By column, the text around each separator that may be inside a cell. The search runs right to left."""
        pairs = {}
        for column in reversed(range(min(max(row.cells), self._last_read + 1))):
            left, right = row.cells.get(column, ""), row.cells.get(column + 1, "")
            joint = f"{left[-8:]}\0{right[:8]}"
            # Joining two earlier cells would move this blank into a needed column.
            if not right and column in self._needed:
                break
            # Text that was pushed into a strict column is refused there, unless it is a number.
            if right and column + 1 in self._strict and not re.search(r"\d\0\d|\0 +\d", joint):
                break
            if left and right and any(f"{left}{self._separator}{gap}{right}" in row.written for gap in ("", " ")):
                pairs[column] = joint
        return pairs
