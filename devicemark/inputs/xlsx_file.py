"""An .xlsx file. A cell is read as it shows, or refused where that may not be what was typed."""

import datetime
import re
import warnings
import zipfile
from collections import Counter
from decimal import Decimal, localcontext
from itertools import dropwhile
from pathlib import Path
from typing import IO, Any

import openpyxl
from babel.dates import format_date, format_time
from babel.numbers import format_decimal
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet.cell_range import CellRange

from devicemark.inputs.fields import AS_TEXT, Cell, Fields
from devicemark.inputs.table import MAX_ROWS, TOP_ROWS, Columns, Line, check_limit
from devicemark.support.errors import DevicemarkError, first_line, some
from devicemark.support.files import MAX_FILE_BYTES, too_big

# A workbook's cell takes several times as long to read as a text file's.
MAX_WORKBOOK_CELLS = 1_000_000
MAX_MERGES = 100_000
# What a spreadsheet keeps of a number and of a text.
_DIGITS, _MOST_CHARS = 15, 32767
_TRIM = "Delete the sheets, rows and columns that are not needed, even empty ones, or split it into parts."
_NO_VALUE = (
    "is a formula with no saved value. Open the file in a spreadsheet and save it. If it is text that begins "
    "with =, store it as Text, or use CSV."
)
_TAG = re.compile(rb"<(?:\w+:)?(c|row)[\s/>]")
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref\s*=\s*["']([A-Z]+\d+:[A-Z]+\d+)""")
# The formats that each spreadsheet shows in its user's locale, and those that libraries give a date by default.
_DEFAULT_DATES = ("mm-dd-yy", "m/d/yy h:mm", "yyyy-mm-dd h:mm:ss", "yyyy-mm-dd hh:mm:ss")
_WHOLE_DATE = re.compile(r"(?=.*d)(?=.*m)(?=.*y)(?:(?:dd?|mm?|yy|yyyy)[-/.]){2}(?:dd?|mm?|yy|yyyy)")
# In a number format: a currency, a quoted or escaped literal, and then colours and padding, which show nothing.
_MARKUP = re.compile(r'\[\$([^\]-]*)[^\]]*\]|"([^"]*)"|\\(.)|\[[A-Za-z]+\d*\]|[_*].')
# Digits in a pattern that means the same to Excel and to Babel, between two literals.
_NUMBER_FORMAT = re.compile(r"([^\d#?.,]*)(#*0+|#+|#+,(?:##[#0]|#00|000))(\.0*#*)?([^\d#?.,]*)")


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
    """Those that are neither hidden nor empty, by name."""
    merges, sheets, count = _merges_within_limits(path, zipfile.ZipFile(file)), {}, 0
    # openpyxl gives either the formulas or their saved values.
    formulas = openpyxl.load_workbook(file, read_only=True, keep_links=False)
    reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
    reader.read()
    parts = {sheet.name: part.target for sheet, part in reader.parser.find_sheets()}
    # A library that cannot calculate saves 0 for each formula, and asks the spreadsheet to do it.
    uncalculated = bool(re.search(rb'fullCalcOnLoad="(1|true)"', reader.archive.read(reader.parser.workbook_part_name)))
    for name in (sheet.title for sheet in formulas.worksheets if sheet.sheet_state == "visible"):
        pair: list[Any] = [reader.wb[name], formulas[name]]
        for sheet in pair:
            # Some programs state a wrong size, which would hide rows.
            sheet.reset_dimensions()
        rows: dict[int, dict[int, str]] = {}
        for number, (saved, typed) in enumerate(zip(*pair, strict=True), 1):
            # openpyxl fills in the rows above a stored cell and the cells to its left, so those count too.
            count += len(saved)
            check_limit(path, count, MAX_WORKBOOK_CELLS, "cells", _TRIM)
            check_limit(path, number, 2**20, "rows", _TRIM)
            texts = (_text(cell, twin.data_type == "f", uncalculated) for cell, twin in zip(saved, typed, strict=True))
            if cells := {column: text for column, text in enumerate(texts) if text}:
                rows[number] = cells
        # A cell that is merged over several rows belongs to each of them.
        for merged in merges.get(parts[name], []):
            if text := rows.get(merged.min_row, {}).get(merged.min_col - 1):
                for number in filter(rows.__contains__, range(merged.min_row, merged.max_row + 1)):
                    rows[number][merged.min_col - 1] = text
        sheets[name] = [Line(f"{path}, sheet {name!r}, row {at}", dict(sorted(rows[at].items()))) for at in rows]
    return {name: lines for name, lines in sheets.items() if lines}


def _merges_within_limits(path: Path, archive: zipfile.ZipFile) -> dict[str, list[CellRange]]:
    """By the sheet's file in the archive. openpyxl gives merges only after it has made every cell that they cover."""
    if sum(part.file_size for part in archive.infolist()) > MAX_FILE_BYTES:
        raise too_big(f"{path}, unpacked,")
    parts = {name: archive.read(name) for name in archive.namelist() if name.endswith(".xml")}
    # Counting tags is far quicker than parsing them. A cell and its text take fewer than 12.
    check_limit(path, sum(xml.count(b"<") for xml in parts.values()) / 12, MAX_WORKBOOK_CELLS, "cells", _TRIM)
    sheets = {name: xml for name, xml in parts.items() if b"sheetData" in xml}
    tags = Counter(tag for xml in sheets.values() for tag in _TAG.findall(xml))
    check_limit(path, tags[b"row"] - TOP_ROWS, MAX_ROWS, "rows", _TRIM)
    check_limit(path, tags[b"c"], MAX_WORKBOOK_CELLS, "cells", _TRIM)
    found = {name: _MERGE.findall(xml) for name, xml in sheets.items()}
    check_limit(path, sum(map(len, found.values())), MAX_MERGES, "merged ranges", "Unmerge its cells.")
    merges = {name: [CellRange(one.decode()) for one in ranges] for name, ranges in found.items()}
    covered = sum(one.size["rows"] * one.size["columns"] for ranges in merges.values() for one in ranges)
    check_limit(path, covered, MAX_WORKBOOK_CELLS, "merged cells", "Unmerge its cells.")
    return merges


def _text(cell: Any, is_formula: bool, uncalculated: bool) -> str:
    match value := cell.value:
        # The type is "str" where a formula's saved value is the empty text.
        case None:
            return Cell("=", problem=_NO_VALUE) if is_formula and cell.data_type != "str" else ""
        case bool():
            return str(value).lower()
        case 0 if is_formula and uncalculated:
            return Cell("=", problem=_NO_VALUE)
        case int() | float():
            return _number(Decimal(f"{value:.{_DIGITS}g}"), cell.number_format or "General")
        case datetime.date() | datetime.time() | datetime.timedelta():
            return _date(value, (cell.number_format or "").lower().replace("\\", "").removesuffix(";@"))
    # A workbook writes a control character, such as a carriage return, as _x000D_.
    text = re.sub(r"_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
    if len(text) == _MOST_CHARS:
        return Cell(text, problem=f"was cut at a cell's limit of {_MOST_CHARS:,} characters. Use CSV or JSON Lines.")
    return re.sub(r"\r\n?", "\n", text) if value.strip() else ""


def _date(value: object, pattern: str) -> str:
    """A format that lacks the year or the day hides what was typed: 1/2 and 3-4 both become dates."""
    if isinstance(value, datetime.time) and pattern in ("h:mm", "hh:mm"):
        return format_time(value, pattern.replace("h", "H"), locale="en")
    if isinstance(value, datetime.date) and pattern in _DEFAULT_DATES:
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, datetime.date) and _WHOLE_DATE.fullmatch(pattern):
        return format_date(value, pattern.replace("m", "M"), locale="en")
    return Cell(str(value), problem=f"is stored as a date or time ({value}), not as it was typed. {AS_TEXT}")


def _number(number: Decimal, pattern: str) -> Cell:
    plain = f"{number:f}"
    if abs(number) >= 10**_DIGITS:
        return Cell(plain, number, f"is stored as {plain}, and a spreadsheet keeps only {_DIGITS} digits. {AS_TEXT}")
    if pattern.lower() in ("general", "@"):
        return Cell(plain, number)
    parts = _NUMBER_FORMAT.fullmatch(_MARKUP.sub(r"\1\2\3", pattern.split(";")[0]))
    if not parts:
        return Cell(plain, number, f"holds {plain}, shown in the format {pattern!r}. {AS_TEXT}")
    before, whole, decimals, after = parts.groups("")
    size = abs(number) * 100 if "%" in re.sub(r'"[^"]*"|\\.', "", pattern) else abs(number)
    # Excel allows 30 decimals, and Decimal works to 28 digits unless told otherwise.
    with localcontext(prec=2 * _DIGITS + len(decimals)):
        digits = format_decimal(size, whole + decimals, locale="en")
    shown = f"{'-' if number < 0 else ''}{before}{digits}{after}".strip()
    if Decimal(digits.replace(",", "")) != size:
        return Cell(shown, number, f"holds {plain} but shows {shown}. Enter the one that you mean, in a Text cell.")
    return Cell(shown, number)
