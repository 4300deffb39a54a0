"""The lines of a CSV or TSV file."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from devicemark.inputs.tables.cells import Line, text_cell
from devicemark.inputs.tables.columns import Columns
from devicemark.inputs.tables.limits import TOP_ROWS, check_size
from devicemark.inputs.tables.splits import Record, refuse_split_rows
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import MAX_ROW_CHARS, read_text, too_long

_SEPARATORS = ",;\t|"
_CHARS_SEARCHED = 2**17
_LINE = re.compile(r".+\n?|\n")
# The line under a Markdown table's header, and the fence around a table that was copied from a page.
_RULE = re.compile(r"[|: ]*---[-|: ]*\n?|```\w*\s*")


class Delimited(NamedTuple):
    lines: list[Line]
    separator: str


def read_delimited(path: Path, columns: Columns) -> Delimited:
    """From the header on. The separator is the one that makes a header of some line."""
    # Files that were joined have a BOM each, and old Windows tools end a file with Ctrl-Z.
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").rstrip("\x1a")
    with _long_cells():
        skipped, separator = _find_header(path, text[:_CHARS_SEARCHED], columns)
        records, cells = list[Record](), 0
        for record in _records(path, _without_empty_end(text, separator), skipped, separator):
            if "".join(record.cells).strip() and not _RULE.fullmatch(record.written):
                records.append(record)
            # An empty line takes as long to pass over as several cells.
            cells += max(len(record.cells), 8)
            check_size(path, len(records) - 1, cells)
    refuse_split_rows(path, records, separator, columns)
    return Delimited([_line(path, record.line, record.cells) for record in records], separator)


def _find_header(path: Path, top: str, columns: Columns) -> tuple[int, str]:
    """How many lines stand above it, and its separator."""
    stated = re.match(r'"?sep=([^"\n])', top, re.IGNORECASE)
    tried = []
    for skipped, written in enumerate(top.split("\n")[:TOP_ROWS]):
        for separator in stated[1] if stated else _SEPARATORS:
            cells = next(csv.reader([written], delimiter=separator, skipinitialspace=True))
            tried.append(_line(path, skipped + 1, cells))
            if columns.is_header(tried[-1]):
                return skipped, separator
    raise columns.no_header(path, tried)


def _without_empty_end(text: str, separator: str) -> str:
    """A spreadsheet may save a million empty rows below the last one."""
    end = text.find("\n", len(text.rstrip(f"{separator} \n")))
    return text if end < 0 else text[:end]


def _records(path: Path, text: str, skipped: int, separator: str) -> Iterator[Record]:
    line, start, end = skipped + 1, 0, 0

    def lines() -> Iterator[str]:
        nonlocal end
        for found in islice(_LINE.finditer(text), skipped, None):
            end = found.end()
            if end - start > MAX_ROW_CHARS:
                raise too_long(f"{path}, line {line}", MAX_ROW_CHARS)
            yield found[0]

    header = next(islice(_LINE.finditer(text), skipped, None))
    start = header.start()
    spaced, plain = f"{separator} " in header[0], separator == "\t" and _is_unquoted(header[0], text[start:])
    quoting: Literal[0, 3] = csv.QUOTE_NONE if plain else csv.QUOTE_MINIMAL
    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=spaced, quoting=quoting, strict=True)
    try:
        for cells in reader:
            written = text[start:end]
            # A program would have quoted a cell that begins with a space and a quotation mark. A person typed this.
            if not plain and ' "' in written and any(cell.startswith(' "') and cell in written for cell in cells):
                cells = next(csv.reader([written], delimiter=separator, skipinitialspace=True, strict=True))
            yield Record(line, cells, written)
            line, start = skipped + reader.line_num + 1, end
    except csv.Error as error:
        raise DevicemarkError(
            f"{path}, line {line}: a cell that begins with a quotation mark does not end with one. If the file was "
            'cut short, remove this row. Otherwise quote the whole cell and double each mark in it: """Hi"" is it".'
        ) from error


def _is_unquoted(header: str, text: str) -> bool:
    """A program that quotes cells doubles each mark inside one. Many write TSV with the text as it stands."""
    return '"' not in header and '""' not in text and re.search(r'(?<=[^\t\n])"[^\t\n]', text) is not None


def _line(path: Path, number: int, cells: list[str]) -> Line:
    filled = {column: text_cell(text) for column, text in enumerate(cells) if text.strip()}
    return Line(f"{path}, line {number}", filled)


@contextmanager
def _long_cells() -> Iterator[None]:
    """The csv module's own limit is 128 KiB, for the whole process."""
    before = csv.field_size_limit(MAX_ROW_CHARS)
    try:
        yield
    finally:
        csv.field_size_limit(before)
