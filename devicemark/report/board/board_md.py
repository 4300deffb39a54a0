"""board.md: a table for each group of runs, from the same cells as the page."""

from devicemark.report.board.cells import Cell, decimal_cell, share_cell, whole_cell
from devicemark.report.board.columns import briefly, columns_of_replies, columns_of_tests, figure_cell
from devicemark.report.board.devices import devices_of
from devicemark.report.board.entries import Entry
from devicemark.report.board.ranking import Group
from devicemark.report.markdown import escaped, markdown

_ABSENT = "-"
Columns = list[tuple[str, list[str]]]


def board_md(groups: list[Group]) -> str:
    return "\n\n".join(map(_section, groups)) + "\n"


def _section(group: Group) -> str:
    columns = _usual_columns(group)
    columns += [(head, cells) for head, cells in _other_columns(group) if set(cells) != {_ABSENT}]
    table = [list(line) for line in zip(*([head, *cells] for head, cells in columns), strict=True)]
    heading = f"{group.title} (partial: {group.partial})" if group.partial else group.title
    return "\n\n".join(filter(None, (f"## {escaped(heading)}", group.credit, escaped(group.caution), markdown(table))))


def _usual_columns(group: Group) -> Columns:
    rows = group.rows
    tokens, _, _ = columns_of_replies(rows)
    return [
        ("rank", [row.shown_rank or _ABSENT for row in rows]),
        ("run", [row.called.artifact for row in rows]),
        ("thinking", [row.thinking or _ABSENT for row in rows]),
        ("composite", _texts([figure_cell(row.composite) for row in rows], "%")),
        *((test.title, _texts(test.cells, "%")) for test in columns_of_tests(rows, group.tests)),
        ("answered", _texts([share_cell(row.answered) for row in rows], "%")),
        ("median tokens", _texts(tokens.cells)),
    ]


def _other_columns(group: Group) -> Columns:
    """Each is left out where no run has it."""
    rows = group.rows
    _, seconds, thinking = columns_of_replies(rows)
    columns = [
        ("median seconds", _texts(seconds.cells)),
        ("size, MB", _texts([whole_cell(row.size_on_disk_mb) for row in rows])),
    ]
    for key, device in devices_of([speed for row in rows for speed in row.speeds]).items():
        speeds = [row.speed_on(key) for row in rows]
        columns.append((f"tokens/s on {device}", _texts([decimal_cell(speed.decode, 1) for speed in speeds])))
        columns.append((f"memory on {device}, MB", _texts([whole_cell(speed.memory) for speed in speeds])))
    return [
        *columns,
        ("lost to thinking", _texts(thinking.cells, "%")),
        ("items lost", [_why_lost(row) for row in rows]),
        ("folder", [row.name if row.run else _ABSENT for row in rows]),
    ]


def _why_lost(row: Entry) -> str:
    return ", ".join(f"{loss.items} {briefly(cause)}" for cause, loss in row.losses.items() if loss.items) or _ABSENT


def _texts(cells: list[Cell | None], unit: str = "") -> list[str]:
    def text(cell: Cell) -> str:
        return f"{cell.text}{unit} ({cell.note})" if cell.note else f"{cell.text}{unit}"

    return [text(cell) if cell else _ABSENT for cell in cells]
