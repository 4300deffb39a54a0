"""The lines of a CSV or TSV file."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from devicemark.support.errors import DevicemarkError
from devicemark.support.files import MAX_FILE_BYTES, read_utf8
from devicemark.support.tables.cells import Line, text_cell
from devicemark.support.tables.columns import Columns

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 200


class Delimited(NamedTuple):
    lines: list[Line]
    separator: str


def read_delimited(path: Path, columns: Columns) -> Delimited:
    """From the header on. The separator is the one that makes a header of some line."""
    # Files that were joined have a BOM each, and old Windows tools end a file with Ctrl-Z.
    text = read_utf8(path).replace("\n\ufeff", "\n").rstrip("\x1a")
    stated = re.match(r'"?sep=([^"\n])', text, re.IGNORECASE)
    top = list(islice(io.StringIO(text), _LINES_SEARCHED))
    tried = []
    with _long_cells():
        for skipped, written in enumerate(top):
            for separator in stated[1] if stated else _SEPARATORS:
                cells = next(csv.reader([written], delimiter=separator, skipinitialspace=True))
                tried.append(_line(f"{path}, line {skipped + 1}", cells))
                if columns.is_header(tried[-1]):
                    spaced = f"{separator} " in written
                    return Delimited(list(_lines(path, text, skipped, separator, spaced)), separator)
    raise columns.no_header(path, tried)


def _lines(path: Path, text: str, skipped: int, separator: str, spaced: bool) -> Iterator[Line]:
    rest = islice(io.StringIO(text), skipped, None)
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=spaced, strict=True)
    while True:
        place = f"{path}, line {skipped + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise DevicemarkError(
                f"{place}: a cell that begins with a quotation mark does not end with one. If the file was cut "
                'short, remove this row. Otherwise quote the whole cell and double each mark in it: """Hi"" is it".'
            ) from error
        if cells is None:
            return
        if (line := _line(place, cells)).cells:
            yield line


def _line(place: str, cells: list[str]) -> Line:
    return Line(place, {column: text_cell(text) for column, text in enumerate(cells) if text.strip()}, len(cells))


@contextmanager
def _long_cells() -> Iterator[None]:
    """The csv module's own limit is 128 KiB, for the whole process."""
    before = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(before)
