"""The board as Markdown, CSV and parquet."""

import csv
import io
from pathlib import Path

import pyarrow
import pyarrow.parquet

from devicemark.core.metrics import Figure
from devicemark.report.board.board_md import board_md
from devicemark.report.board.devices import devices_of
from devicemark.report.board.entries import Entry
from devicemark.report.board.ranking import Group
from devicemark.stats.causes import CAUSES
from devicemark.support.data import Json, whole_characters
from devicemark.support.files import write_whole

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")
_ENDS = ("", "_low", "_high")


def flat_rows(groups: list[Group]) -> list[Json]:
    devices = devices_of([speed for group in groups for row in group.rows for speed in row.speeds])
    parts = [(row, _leading(row, group), _trailing(row, devices)) for group in groups for row in group.rows]
    _, leading, trailing = parts[0]
    tests = _test_columns([name for group in groups for name in group.tests], {*leading, *trailing})
    flat = []
    for row, leading, trailing in parts:
        scores: Json = {}
        for test, column in tests.items():
            scores |= _with_interval(column, row.tests.get(test))
        fields = leading | scores | trailing
        flat.append({name: whole_characters(v) if isinstance(v, str) else v for name, v in fields.items()})
    return flat


def _leading(row: Entry, group: Group) -> Json:
    fields = {name: getattr(row, name) for name in ("name", "model", "thinking", "runtime", "rank", "tied", "n")}
    fields |= {"battery": group.title, "partial": group.partial, "credit": group.credit, "caution": group.caution}
    return fields | _with_interval("composite", row.composite)


def _trailing(row: Entry, devices: dict[str, str]) -> Json:
    plain = ("answered", "median_tokens", "median_seconds", "quantization", "thinking_budget", "size_on_disk_mb")
    fields = {name: getattr(row, name) for name in (*plain, "lost_to_thinking")}
    fields |= {f"lost_{cause}": row.losses[cause].items if row.losses else None for cause in CAUSES}
    for key, device in devices.items():
        fields[whole_characters(f"decode_tokens_per_second on {device}")] = row.speed_on(key).decode
        fields[whole_characters(f"peak_memory_mb on {device}")] = row.speed_on(key).memory
    return fields


def _with_interval(column: str, figure: Figure | None) -> Json:
    values = (figure.value, *figure.ci) if figure else (None, None, None)
    return {column + end: value for end, value in zip(_ENDS, values, strict=True)}


def _test_columns(tests: list[str], taken: set[str]) -> dict[str, str]:
    """A test may have any name. One that would overwrite another column gets `test_` in front."""
    columns = {}
    for test in dict.fromkeys(tests):
        column = whole_characters(test)
        while any(column + end in taken for end in _ENDS):
            column = f"test_{column}"
        columns[test] = column
        taken = taken | {column + end for end in _ENDS}
    return columns


def write_tables(groups: list[Group], out: Path) -> None:
    rows = flat_rows(groups)
    write_whole(out / "board.md", board_md(groups))
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell) for cell in line] for line in [rows[0], *(row.values() for row in rows)])
    write_whole(out / "board.csv", text.getvalue())
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), out / "board.parquet")


def _as_text(cell: object) -> object:
    """A spreadsheet would run such a cell."""
    is_formula = isinstance(cell, str) and (cell.startswith(_STARTS_A_FORMULA) or cell.lstrip().startswith("="))
    return f"'{cell}" if is_formula else cell
