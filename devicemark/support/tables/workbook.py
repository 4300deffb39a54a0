"""The sheets of an .xlsx file, as lines of cells."""

import re
import warnings
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

import openpyxl
from openpyxl.utils.cell import coordinate_to_tuple

from devicemark.support.errors import DevicemarkError, first_line
from devicemark.support.files import MAX_FILE_BYTES, too_big
from devicemark.support.tables.cells import Cell, Line, workbook_cell

_MOST_ROWS = 2**20
_NO_VALUE = (
    "is a formula with no saved value. Open the file in a spreadsheet and save it. If it is text that begins "
    "with =, store it as Text, or use CSV."
)
# Cells by row, from 1, and by column, from 0.
Grid = dict[int, dict[int, Cell]]


def read_sheets(path: Path) -> dict[str, list[Line]]:
    """The sheets that are neither hidden nor empty, by name."""
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive, warnings.catch_warnings(action="ignore"):
            if sum(part.file_size for part in archive.infolist()) > MAX_FILE_BYTES:
                raise too_big(f"{path}, unpacked,")
            # A library that cannot calculate saves 0 for each formula, and asks the spreadsheet to do it.
            uncalculated = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            grids = {one.title: _grid(one, uncalculated) for one in book.worksheets if one.sheet_state == "visible"}
    except DevicemarkError:
        raise
    except Exception as error:
        # A damaged workbook fails in whichever of zip, XML and openpyxl meets the damage first.
        raise DevicemarkError(
            f"Cannot read {path} as a workbook ({first_line(error)}). Save it again as .xlsx, with no password."
        ) from error
    return {
        name: [Line(f"{path}, sheet {name!r}, row {row}", grid[row]) for row in sorted(grid)]
        for name, grid in grids.items()
        if grid
    }


def _grid(sheet: Any, uncalculated: bool) -> Grid:
    # Some programs state a wrong size, which would hide rows.
    sheet.reset_dimensions()
    grid: Grid = {}
    for row, cells in enumerate(islice(sheet.iter_rows(), _MOST_ROWS), 1):
        for column, cell in enumerate(cells):
            if cell.value is not None and str(cell.value).strip():
                grid.setdefault(row, {})[column] = workbook_cell(cell.value, cell.number_format or "General")
    # openpyxl's streaming reader tells of neither formulas nor merged cells beside the values.
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            tag = element.tag.rpartition("}")[2]
            if tag == "c" and element.get("r") and _lacks_its_value(element, uncalculated):
                row, column = coordinate_to_tuple(element.attrib["r"])
                grid.setdefault(row, {})[column - 1] = Cell("=", problem=_NO_VALUE)
            elif tag == "mergeCell":
                _fill_down(grid, element.attrib["ref"])
            elif tag == "row":
                element.clear()
    return grid


def _lacks_its_value(cell: Any, uncalculated: bool) -> bool:
    if cell.find("{*}f") is None:
        return False
    saved = cell.findtext("{*}v")
    return (not saved and cell.get("t") != "str") or (uncalculated and saved == "0")


def _fill_down(grid: Grid, merged: str) -> None:
    """A cell that is merged over several rows belongs to each of them."""
    first, _, last = merged.partition(":")
    (top, column), (bottom, _) = coordinate_to_tuple(first), coordinate_to_tuple(last or first)
    if cell := grid.get(top, {}).get(column - 1):
        for row in range(top + 1, min(bottom, _MOST_ROWS) + 1):
            if row in grid:
                grid[row][column - 1] = cell
