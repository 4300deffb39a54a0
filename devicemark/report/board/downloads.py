"""The board as Markdown, CSV and parquet."""

import contextlib
import csv
import io
from pathlib import Path

import pyarrow
import pyarrow.parquet

from devicemark.core.metrics import Figure
from devicemark.report.board.ranking import Group, across_budgets
from devicemark.report.board.rows import Row, Speed, best_first, devices_of
from devicemark.report.formats import decimal, percent, whole, with_interval
from devicemark.report.markdown import escaped, markdown, table_of
from devicemark.report.summary import CAUSE_WORDS
from devicemark.stats.causes import CAUSES
from devicemark.stats.compare import Comparison
from devicemark.support.data import Json, whole_characters
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import write_whole
from devicemark.tasks import title

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")
_ENDS = ("", "_low", "_high")


def write_downloads(groups: list[Group], out: Path) -> list[Json]:
    """Returns the rows of the CSV and parquet tables."""
    write_whole(out / "board.md", "\n\n".join(map(_section, groups)) + "\n")
    rows, text = _flat_rows(groups), io.StringIO()
    csv.writer(text).writerows(map(_as_text, line) for line in [rows[0], *(row.values() for row in rows)])
    # Without the byte-order mark, Excel does not read it as UTF-8.
    write_whole(out / "board.csv", "\ufeff" + text.getvalue())
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), out / "board.parquet")
    return rows


def _section(group: Group) -> str:
    tests, devices = dict.fromkeys(test for row in group.rows for test in row.tests), devices_of(group.rows)
    table = []
    for row in group.rows:
        cells = [("rank", row.rank_text or "-"), ("run", row.artifact), ("thinking", row.config.thinking or "-")]
        cells.append(("composite", with_interval(row.metrics.composite)))
        cells += ((title(test), with_interval(row.tests.get(test))) for test in tests)
        cells += [("answered", percent(row.metrics.answered_pct)), ("median tokens", whole(row.metrics.median_tokens))]
        cells += [("median seconds", decimal(row.median_seconds, 2)), ("size, MB", whole(row.size_on_disk_mb))]
        for key, device in devices.items():
            speed = row.speeds.get(key, Speed())
            cells += [
                (f"tokens/s on {device}", decimal(speed.decode)),
                (f"memory on {device}, MB", whole(speed.memory)),
            ]
        lost = ", ".join(f"{loss.items} {CAUSE_WORDS[cause][1]}" for cause, loss in row.losses.items() if loss.items)
        cells += [("lost to thinking", percent(row.lost_to_thinking)), ("items lost", lost or "-")]
        table.append([*cells, ("folder", row.name if row.run else "-")])
    heading = f"## {escaped(f'{group.title} (partial: {group.partial})' if group.partial else group.title)}"
    return "\n\n".join(filter(None, (heading, group.credit, markdown(group.caution, table_of(table, 6 + len(tests))))))


def _flat_rows(groups: list[Group]) -> list[Json]:
    devices = devices_of([row for group in groups for row in group.rows])
    gaps = _against_the_best(groups)
    parts = [
        (row, _leading(row, group), _trailing(row, devices) | gaps[row.id]) for group in groups for row in group.rows
    ]
    _, leading, trailing = parts[0]
    tests = _test_columns([test for row, _, _ in parts for test in row.tests], {*leading, *trailing})
    flat = []
    for row, fields, trailing in parts:
        for test, column in tests.items():
            fields |= _figure_columns(column, row.tests.get(test))
        flat.append({name: whole_characters(v) if isinstance(v, str) else v for name, v in (fields | trailing).items()})
    return flat


def _against_the_best(groups: list[Group]) -> dict[str, Json]:
    """By each row's id: its paired difference from the best run of its table on the page."""
    gaps = {}
    for table in across_budgets(groups):
        best, *_ = rows = best_first([row for group in table for row in group.rows])
        for row in rows:
            gap = None
            with contextlib.suppress(DevicemarkError):
                gap = Comparison(best.run, row.run).composite if best.run and row.run else None
            figure = Figure(value=gap.difference, ci=gap.ci) if gap else None
            gaps[row.id] = _figure_columns("against_best", figure) | {"against_best_is_clear": gap and gap.is_clear}
    return gaps


def _leading(row: Row, group: Group) -> Json:
    runtime = " ".join(filter(None, (row.config.backend, row.config.quantization, row.config.dtype)))
    fields: Json = {"name": row.name, "model": row.config.model, "thinking": row.config.thinking or None}
    fields |= {"runtime": runtime, "rank": row.rank, "tied": row.tied, "n": row.n}
    fields |= {"battery": group.title, "partial": group.partial, "credit": group.credit, "caution": group.caution}
    return fields | _figure_columns("composite", row.metrics.composite)


def _trailing(row: Row, devices: dict[str, str]) -> Json:
    fields: Json = {"answered": row.metrics.answered_pct, "median_tokens": row.metrics.median_tokens}
    fields |= {"median_seconds": row.median_seconds, "quantization": row.config.quantization}
    fields |= {"thinking_budget": row.config.thinking_budget, "size_on_disk_mb": row.size_on_disk_mb}
    fields["lost_to_thinking"] = row.lost_to_thinking
    fields |= {f"lost_{cause}": row.losses[cause].items if row.losses else None for cause in CAUSES if cause != "late"}
    for key, device in devices.items():
        fields[whole_characters(f"decode_tokens_per_second on {device}")] = row.speeds.get(key, Speed()).decode
        fields[whole_characters(f"peak_memory_mb on {device}")] = row.speeds.get(key, Speed()).memory
    return fields


def _figure_columns(column: str, figure: Figure | None) -> Json:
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


def _as_text(cell: object) -> object:
    """A spreadsheet would run such a cell."""
    is_formula = isinstance(cell, str) and (cell.startswith(_STARTS_A_FORMULA) or cell.lstrip().startswith("="))
    return f"'{cell}" if is_formula else cell
