"""An .xlsx file. A cell is refused if its stored value may differ from what the user typed or sees."""

import datetime
import math
import re
import warnings
import zipfile
from collections import Counter
from decimal import Decimal
from itertools import dropwhile
from pathlib import Path
from typing import IO, Any

import openpyxl
from babel.dates import format_date, format_time
from babel.numbers import format_decimal
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.worksheet.cell_range import CellRange

from devicemark.inputs.fields import AS_TEXT, Cell, Fields
from devicemark.inputs.table import MAX_ROWS, Columns, Line, check_limit
from devicemark.support.errors import DevicemarkError, first_line, some
from devicemark.support.files import MAX_FILE_BYTES, too_big

# A workbook's cell takes several times as long to read as a text file's.
MAX_WORKBOOK_CELLS = 1_000_000
_TITLE_ROWS = 200
# Excel's own limits.
_MAX_DIGITS, _MAX_CHARS, _MAX_SHEET_ROWS = 15, 32767, 2**20
_TRIM = "Delete the sheets, rows and columns that are not needed, even empty ones, or split it into parts."
_NO_VALUE = (
    "is a formula with no saved value. Open the file in a spreadsheet and save it. If it is text that begins "
    "with =, store it as Text, or use CSV."
)
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref\s*=\s*["']([A-Z]+\d+:[A-Z]+\d+)""")
_CELL_OR_ROW = re.compile(rb"<(?:\w+:)?(c|row)[\s/>]")
# A spreadsheet shows the first two in its user's locale, and libraries write the others by default.
_DEFAULT_DATES = ("mm-dd-yy", "m/d/yy h:mm", "yyyy-mm-dd h:mm:ss", "yyyy-mm-dd hh:mm:ss")
_WHOLE_DATE = re.compile(r"(?=.*d)(?=.*m)(?=.*y)(?:(?:dd?|mm?|yy|yyyy)(?:[-/.]|$)){3}")
# In a number format: a currency, a quoted or escaped literal, and then colours and padding, which show nothing.
_MARKUP = re.compile(r'\[\$([^\]-]*)[^\]]*\]|"([^"]*)"|\\(.)|\[[A-Za-z]+\d*\]|[_*].')
_DIGITS_IN_TEXT = re.compile(r"([^\d#?.,]*)((?:[#0]+,)*[#0]+(?:\.0*#*)?)([^\d#?.,]*)")


def read_xlsx(path: Path, columns: Columns) -> tuple[list[Fields], list[str]]:
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheets = _read_sheets(path, file)
    except DevicemarkError:
        raise
    except Exception as error:
        # A damaged workbook fails in whichever of zip, XML and openpyxl meets the damage first.
        raise DevicemarkError(
            f"Cannot read {path} as a workbook ({first_line(error)}). Save it again as .xlsx, with no password."
        ) from error
    names = [name for name, lines in sheets.items() if any(map(columns.is_header, lines))]
    if not names:
        raise columns.no_header(path, [line for lines in sheets.values() for line in lines[:20]])
    if len(names) > 1:
        raise DevicemarkError(
            f"{path} has such a table on each of the sheets {some(list(map(repr, names)))}. Hide all but one, or "
            "put their rows on one sheet, with a `test` column."
        )
    lines = list(dropwhile(lambda line: not columns.is_header(line), sheets.pop(names[0])))
    # A workbook stores a repeated text once, so its own size does not bound this.
    if sum(len(cell) for line in lines for cell in line.cells.values()) > MAX_FILE_BYTES:
        raise too_big(f"{path}, unpacked,")
    others = some(list(map(repr, sheets)))
    warning = f"{path}: only the sheet {names[0]!r} is read. It is the one with a header, unlike {others}."
    return list(columns.named_rows(path, lines)), [warning] if sheets else []


def _read_sheets(path: Path, file: IO[bytes]) -> dict[str, list[Line]]:
    """The sheets that are neither hidden nor empty, by name."""
    archive = zipfile.ZipFile(file)
    _check_archive(path, archive)
    saved = _saved_cells(path, file)
    # A library that cannot calculate saves 0 for each formula and sets this flag, which openpyxl always reports as set.
    uncalculated = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
    sheets = {}
    # Only a full load gives the merged ranges. It has the formulas in place of their saved values.
    for sheet in openpyxl.load_workbook(file, keep_links=False).worksheets:
        rows: dict[int, dict[int, str]] = {}
        for cell in saved[sheet.title] if sheet.sheet_state == "visible" else ():
            if text := _text(cell, sheet.cell(cell.row, cell.column).data_type == "f", uncalculated):
                rows.setdefault(cell.row, {})[cell.column - 1] = text
        # A cell that is merged over several rows belongs to each of them.
        for merged in sheet.merged_cells.ranges:
            if first := rows.get(merged.min_row, {}).get(merged.min_col - 1):
                for row in rows.keys() & range(merged.min_row, merged.max_row + 1):
                    rows[row][merged.min_col - 1] = first
        place = f"{path}, sheet {sheet.title!r}, row"
        sheets[sheet.title] = [Line(f"{place} {row}", dict(sorted(rows[row].items()))) for row in sorted(rows)]
    return {name: lines for name, lines in sheets.items() if lines}


def _check_archive(path: Path, archive: zipfile.ZipFile) -> None:
    if sum(part.file_size for part in archive.infolist()) > MAX_FILE_BYTES:
        raise too_big(f"{path}, unpacked,")
    # Counting tags takes a small part of the time that parsing takes, and openpyxl creates every merged cell.
    tags, merged = Counter[bytes](), 0
    for xml in filter(lambda xml: b"sheetData" in xml, map(archive.read, archive.namelist())):
        for tag in _CELL_OR_ROW.finditer(xml):
            tags[tag[1]] += 1
            check_limit(path, tags[b"c"], MAX_WORKBOOK_CELLS, "cells", _TRIM)
            check_limit(path, tags[b"row"] - _TITLE_ROWS, MAX_ROWS, "rows", _TRIM)
        for found in _MERGE.finditer(xml):
            merged += math.prod(CellRange(found[1].decode()).size.values())
            check_limit(path, merged, MAX_WORKBOOK_CELLS, "merged cells", "Unmerge its cells.")


def _saved_cells(path: Path, file: IO[bytes]) -> dict[str, list[Any]]:
    """Each sheet's cells, with the saved values of formulas. They are streamed, so that the limits apply early."""
    book: Any = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    cells, count = {sheet.title: list[Any]() for sheet in book.worksheets}, 0
    for sheet in book.worksheets:
        # Some programs state a wrong size, which would hide rows.
        sheet.reset_dimensions()
        for number, row in enumerate(sheet, 1):
            # openpyxl pads a row with empty cells to the left of a stored one, so those count too.
            count += len(row)
            check_limit(path, count, MAX_WORKBOOK_CELLS, "cells", _TRIM)
            check_limit(path, number, _MAX_SHEET_ROWS, "rows", _TRIM)
            cells[sheet.title] += (cell for cell in row if cell is not EMPTY_CELL)
    return cells


def _text(cell: Any, is_formula: bool, uncalculated: bool) -> str:
    number_format = cell.number_format or "General"
    match value := cell.value:
        # The type is "str" where a formula's saved value is the empty text.
        case None:
            return Cell("=", problem=_NO_VALUE) if is_formula and cell.data_type != "str" else ""
        case bool():
            return str(value).lower()
        case 0 if is_formula and uncalculated:
            return Cell("=", problem=_NO_VALUE)
        case int() | float():
            return _number(Decimal(f"{value:.{_MAX_DIGITS}g}"), number_format)
        case datetime.date() | datetime.time() | datetime.timedelta():
            return _date(value, number_format.lower().replace("\\", "").removesuffix(";@"))
    # A workbook writes a control character, such as a carriage return, as _x000D_.
    text = re.sub(r"_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
    if len(text) == _MAX_CHARS:
        return Cell(text, problem=f"was cut at a cell's limit of {_MAX_CHARS:,} characters. Use CSV or JSON Lines.")
    return re.sub(r"\r\n?", "\n", text) if value.strip() else ""


def _date(value: object, shape: str) -> str:
    """A format that lacks the year or the day hides what was typed: 1/2 and 3-4 both become dates."""
    if isinstance(value, datetime.time) and shape in ("h:mm", "hh:mm"):
        return format_time(value, shape.replace("h", "H"), locale="en")
    if isinstance(value, datetime.date) and shape in _DEFAULT_DATES:
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, datetime.date) and _WHOLE_DATE.fullmatch(shape):
        return format_date(value, shape.replace("m", "M"), locale="en")
    return Cell(str(value), problem=f"is stored as a date or time ({value}), not as it was typed. {AS_TEXT}")


def _number(number: Decimal, number_format: str) -> Cell:
    plain, pattern = f"{number:f}", number_format.split(";")[0]
    if abs(number) >= 10**_MAX_DIGITS:
        return Cell(plain, number, f"is stored as {plain}, and a spreadsheet keeps only 15 digits. {AS_TEXT}")
    if pattern.lower() in ("general", "@"):
        return Cell(plain, number)
    parts = _DIGITS_IN_TEXT.fullmatch(_MARKUP.sub(lambda markup: "".join(markup.groups("")), pattern))
    if not parts:
        return Cell(plain, number, f"holds {plain}, shown in the format {number_format!r}. {AS_TEXT}")
    size = abs(number) * (100 if "%" in _MARKUP.sub("", pattern) else 1)
    digits = format_decimal(size, parts[2], locale="en")
    shown = f"{'-' * (number < 0)}{parts[1]}{digits}{parts[3]}".strip()
    if Decimal(digits.replace(",", "") or 0) != size:
        return Cell(shown, number, f"holds {plain} but shows {shown}. Enter the one that you mean, in a Text cell.")
    return Cell(shown, number)
