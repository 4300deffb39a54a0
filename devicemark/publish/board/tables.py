"""The board as Markdown, CSV and parquet."""

import csv
import io
from pathlib import Path

import pyarrow
import pyarrow.parquet

from devicemark.folder.markdown import escaped, markdown
from devicemark.folder.scores import Figure
from devicemark.folder.summary import percent, span, whole
from devicemark.publish.board.ranking import Group
from devicemark.support.data import Json, whole_characters
from devicemark.support.files import write_whole

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


def flat_rows(groups: list[Group]) -> list[Json]:
    tests = dict.fromkeys(name for group in groups for name in group.tests)
    flat = []
    for group in groups:
        for row in group.rows:
            fields = {
                name: getattr(row, name) for name in ("name", "model", "thinking", "runtime", "rank", "tied", "n")
            }
            fields |= {"battery": group.title, "partial": group.partial, "credit": group.credit}
            fields["caution"] = group.caution
            for name, figure in {
                "composite": row.composite,
                **{test: row.tests.get(test) for test in tests},
            }.items():
                values = (figure.value, *figure.ci) if figure else (None, None, None)
                fields |= dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
            fields |= {"answered": row.answered, "median_tokens": row.median_tokens}
            flat.append({name: whole_characters(v) if isinstance(v, str) else v for name, v in fields.items()})
    return flat


def write_tables(groups: list[Group], out: Path) -> None:
    rows = flat_rows(groups)
    write_whole(out / "board.md", "\n\n".join(map(_markdown, groups)) + "\n")
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell) for cell in line] for line in [rows[0], *(row.values() for row in rows)])
    write_whole(out / "board.csv", text.getvalue())
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), out / "board.parquet")


def _as_text(cell: object) -> object:
    """A spreadsheet would run such a cell."""
    is_formula = isinstance(cell, str) and (cell.startswith(_STARTS_A_FORMULA) or cell.lstrip().startswith("="))
    return f"'{cell}" if is_formula else cell


def _markdown(group: Group) -> str:
    def cell(figure: Figure | None) -> str:
        return f"{percent(figure.value)} ({span(figure.ci)})" if figure else "-"

    table = [["rank", "run", "thinking", "composite", *group.tests.values(), "answered", "median tokens"]]
    for row in group.rows:
        rank = f"={row.rank}" if row.tied else str(row.rank or "-")
        figures = map(cell, [row.composite, *map(row.tests.get, group.tests)])
        table.append([rank, row.name, row.thinking or "-", *figures, percent(row.answered), whole(row.median_tokens)])
    heading = f"{group.title} (partial: {group.partial})" if group.partial else group.title
    return "\n\n".join(filter(None, (f"## {escaped(heading)}", group.credit, escaped(group.caution), markdown(table))))
