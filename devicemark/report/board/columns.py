"""The columns that the page and board.md have in common."""

from dataclasses import dataclass

from devicemark.core.metrics import Figure
from devicemark.report.board.cells import Cell, decimal_cell, score_cell, share_cell, whole_cell
from devicemark.report.board.entries import Entry
from devicemark.stats.causes import CAUSES
from devicemark.support.data import whole_characters

_BRIEFLY = {
    "missing": "no reply",
    "thought_unclosed": "thought unclosed",
    "looped": "looped",
    "capped": "hit the cap",
    "no_answer": "no answer",
    "timed_out": "check timed out",
    "broke_instruction": "broke a rule",
    "wrong_form": "wrong form",
    "wrong_answer": "wrong answer",
}


@dataclass
class Column:
    id: str
    title: str
    cells: list[Cell | None]
    # Whether less is better.
    rising: bool = False


def briefly(cause: str) -> str:
    return _BRIEFLY.get(cause, CAUSES[cause])


def figure_cell(figure: Figure | None) -> Cell | None:
    return score_cell(figure.value, figure.ci) if figure else None


def columns_of_tests(rows: list[Entry], tests: dict[str, str]) -> list[Column]:
    return [
        Column(f"test {whole_characters(test)}", title, [figure_cell(row.tests.get(test)) for row in rows])
        for test, title in tests.items()
    ]


def columns_of_replies(rows: list[Entry]) -> list[Column]:
    return [
        Column("tokens", "Median tokens", [whole_cell(row.median_tokens) for row in rows], rising=True),
        Column("seconds", "Median seconds", [decimal_cell(row.median_seconds, 2) for row in rows], rising=True),
        Column("thinking", "Lost to thinking, %", [share_cell(row.lost_to_thinking) for row in rows], rising=True),
    ]
