"""The sheets of an .xlsx file, as lines of cells."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl
from openpyxl.worksheet.cell_range import CellRange

from devicemark.inputs.tables.cells import Cell, Line, workbook_cell
from devicemark.inputs.tables.limits import MAX_MERGES, MAX_ROWS, MAX_WORKBOOK_CELLS, TOP_ROWS, over_limit
from devicemark.support.errors import DevicemarkError, first_line
from devicemark.support.files import MAX_FILE_BYTES, too_big

_NO_VALUE = (
    "is a formula with no saved value. Open the file in a spreadsheet and save it. If it is text that begins "
    "with =, store it as Text, or use CSV."
)
_TRIM = "Delete the sheets, rows and columns that are not needed, even empty ones, or split it into parts."
_UNMERGE = "Unmerge its cells."
# A cell and its text take about eight tags.
_MOST_TAGS = 12 * MAX_WORKBOOK_CELLS
_TAG = re.compile(rb"<(?:\w+:)?(c|f|row)[\s/>]")
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref\s*=\s*["']([A-Z]+\d+:[A-Z]+\d+)""")
# Cells by row, from 1, and by column, from 0.
Grid = dict[int, dict[int, Cell]]


class _Survey(NamedTuple):
    # By the name of the sheet's part in the archive. openpyxl's streaming reader does not tell of them.
    merges: dict[str, list[CellRange]]
    has_formulas: bool


def read_sheets(path: Path) -> dict[str, list[Line]]:
    """The sheets that are neither hidden nor empty, by name."""
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive, warnings.catch_warnings(action="ignore"):
            survey = _survey(path, archive)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            grids: dict[str, Grid] = {sheet.title: {} for sheet in book.worksheets}
            for name, row, column, cell in _cells(path, book):
                if cell.value is not None and str(cell.value).strip():
                    grids[name].setdefault(row, {})[column] = workbook_cell(cell.value, cell.number_format or "General")
                elif cell.data_type == "str":
                    # A formula's saved value is the empty text.
                    grids[name].setdefault(row, {})[column] = Cell("")
            if survey.has_formulas:
                # A library that cannot calculate saves 0 for each formula, and asks the spreadsheet to do it.
                uncalculated = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
                _mark_formulas(
                    path, openpyxl.load_workbook(file, read_only=True, keep_links=False), grids, uncalculated
                )
            for sheet in book.worksheets:
                _fill_down(grids[sheet.title], survey.merges.get(vars(sheet)["_worksheet_path"], []))
    except DevicemarkError:
        raise
    except Exception as error:
        # A damaged workbook fails in whichever of zip, XML and openpyxl meets the damage first.
        raise DevicemarkError(
            f"Cannot read {path} as a workbook ({first_line(error)}). Save it again as .xlsx, with no password."
        ) from error
    sheets = {name: list(_lines(f"{path}, sheet {name!r}", grid)) for name, grid in grids.items()}
    return {name: lines for name, lines in sheets.items() if lines}


def _survey(path: Path, archive: zipfile.ZipFile) -> _Survey:
    """Applies the limits by counting tags, which takes a small part of the time that parsing them does."""
    if sum(part.file_size for part in archive.infolist()) > MAX_FILE_BYTES:
        raise too_big(f"{path}, unpacked,")
    merges, tags, rows, cells, formulas = dict[str, list[CellRange]](), 0, 0, 0, 0
    for name in (name for name in archive.namelist() if name.endswith(".xml")):
        xml = archive.read(name)
        tags += xml.count(b"<")
        if tags <= _MOST_TAGS and b"sheetData" in xml:
            found = _TAG.findall(xml)
            rows, cells, formulas = rows + found.count(b"row"), cells + found.count(b"c"), formulas + found.count(b"f")
            ranges = _MERGE.findall(xml)
            if len(ranges) + sum(map(len, merges.values())) > MAX_MERGES:
                raise over_limit(path, MAX_MERGES, "merged ranges", _UNMERGE)
            merges[name] = [CellRange(one.decode()) for one in ranges]
        if rows > MAX_ROWS + TOP_ROWS:
            raise over_limit(path, MAX_ROWS, "rows", _TRIM)
        if cells > MAX_WORKBOOK_CELLS or tags > _MOST_TAGS:
            raise over_limit(path, MAX_WORKBOOK_CELLS, "cells", _TRIM)
    if sum(one.size["rows"] * one.size["columns"] for ranges in merges.values() for one in ranges) > MAX_WORKBOOK_CELLS:
        raise over_limit(path, MAX_WORKBOOK_CELLS, "merged cells", _UNMERGE)
    return _Survey(merges, formulas > 0)


def _cells(path: Path, book: Any) -> Iterator[tuple[str, int, int, Any]]:
    """Of the visible sheets. openpyxl makes up each cell to the left of a stored one, so those count too."""
    count = 0
    for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
        # Some programs state a wrong size, which would hide rows.
        sheet.reset_dimensions()
        for row, cells in enumerate(sheet.iter_rows(), 1):
            count += len(cells)
            if count > MAX_WORKBOOK_CELLS or row > 2**20:
                raise over_limit(path, MAX_WORKBOOK_CELLS, "cells", _TRIM)
            yield from ((sheet.title, row, column, cell) for column, cell in enumerate(cells))


def _mark_formulas(path: Path, book: Any, grids: dict[str, Grid], uncalculated: bool) -> None:
    for name, row, column, cell in _cells(path, book):
        if cell.data_type == "f":
            saved = grids[name].setdefault(row, {}).get(column)
            if saved is None or (uncalculated and saved.number == 0):
                grids[name][row][column] = Cell("=", problem=_NO_VALUE)


def _fill_down(grid: Grid, merges: list[CellRange]) -> None:
    """A cell that is merged over several rows belongs to each of them."""
    for merged in merges:
        if cell := grid.get(merged.min_row, {}).get(merged.min_col - 1):
            for row in range(merged.min_row + 1, merged.max_row + 1):
                if row in grid:
                    grid[row][merged.min_col - 1] = cell


def _lines(sheet: str, grid: Grid) -> Iterator[Line]:
    for row in sorted(grid):
        if cells := {column: cell for column, cell in sorted(grid[row].items()) if cell.text}:
            yield Line(f"{sheet}, row {row}", cells)
