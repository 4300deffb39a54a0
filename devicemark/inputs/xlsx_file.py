"""An .xlsx file. A cell is refused if its stored value may differ from what the user typed or sees."""

import datetime
import re
import warnings
import zipfile
from decimal import Decimal
from itertools import dropwhile
from pathlib import Path
from typing import IO, Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.worksheet.cell_range import CellRange

from devicemark.inputs.fields import AS_TEXT, Cell, Fields
from devicemark.inputs.table import Columns, Line, check_limit
from devicemark.support.errors import DevicemarkError, first_line, some
from devicemark.support.files import MAX_FILE_BYTES, too_big

# A workbook's cell takes several times as long to read as a text file's.
MAX_WORKBOOK_CELLS = 1_000_000
# Excel's own limits.
_MAX_DIGITS, _MAX_CHARS, _MAX_SHEET_ROWS = 15, 32767, 2**20
_TRIM = "Delete the sheets, rows and columns that are not needed, even empty ones, or split it into parts."
_NO_VALUE = (
    "is a formula with no saved value. Open the file in a spreadsheet and save it. If it is text that begins "
    "with =, store it as Text, or use CSV."
)
_AS_SHOWN = f"{AS_TEXT} Or save the sheet as CSV, which keeps each cell as it is shown."
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref\s*=\s*["']([A-Z]+\d+:[A-Z]+\d+)""")
_ISO_DATES = ("yyyy-mm-dd", "yyyy-mm-dd h:mm:ss", "yyyy-mm-dd hh:mm:ss")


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
    # openpyxl creates every cell of a merged range as it loads, so a huge range would exhaust the memory.
    covered = 0
    for merged in (found for name in archive.namelist() for found in _MERGE.finditer(archive.read(name))):
        size = CellRange(merged[1].decode()).size
        covered += size["rows"] * size["columns"]
        check_limit(path, covered, MAX_WORKBOOK_CELLS, "merged cells", "Unmerge its cells.")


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
    number_format = (cell.number_format or "General").lower().removesuffix(";@")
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
        case datetime.date() if number_format.replace("\\", "") in _ISO_DATES:
            return str(value)[:10] if number_format.endswith("dd") else str(value).removesuffix(" 00:00:00")
        # A spreadsheet turns 1/2 and 3-4 into dates, and shows a date in its user's locale.
        case datetime.date() | datetime.time() | datetime.timedelta():
            return Cell(str(value), problem=f"is stored as a date or time ({value}), not as it was typed. {_AS_SHOWN}")
    # A workbook writes a control character, such as a carriage return, as _x000D_.
    text = re.sub(r"_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
    if len(text) == _MAX_CHARS:
        return Cell(text, problem=f"was cut at a cell's limit of {_MAX_CHARS:,} characters. Use CSV or JSON Lines.")
    return re.sub(r"\r\n?", "\n", text) if value.strip() else ""


def _number(number: Decimal, number_format: str) -> Cell:
    plain = f"{number:f}"
    if abs(number) >= 10**_MAX_DIGITS:
        return Cell(
            plain, number, f"is stored as {plain}, and a spreadsheet keeps only {_MAX_DIGITS} digits. {AS_TEXT}"
        )
    if number_format in ("general", "@"):
        return Cell(plain, number)
    # Python's own formatting covers 0, 0.00 and 0%, which a spreadsheet applies as the user types.
    if simple := re.fullmatch(r"0(?:\.(0+))?(%?)", number_format):
        decimals, percent = simple.groups("")
        shown = f"{number:.{len(decimals)}{percent or 'f'}}"
        if Decimal(shown.removesuffix("%")) == number * (100 if percent else 1):
            return Cell(shown, number)
    return Cell(plain, number, f"holds {plain}, but is shown in the format {number_format!r}. {_AS_SHOWN}")
