"""The kinds of test. Each is one file here, and one line of this table, which is in battery order."""

from devicemark.records import Verdict
from devicemark.support.data import Json
from devicemark.tasks.ifeval import IfevalItem
from devicemark.tasks.item import Item
from devicemark.tasks.math import MathItem
from devicemark.tasks.mmlu_pro import ChoiceItem

TASKS: dict[str, type[Item]] = {
    "ifeval": IfevalItem,
    "mmlu_pro": ChoiceItem,
    "math": MathItem,
}


def title(test: str) -> str:
    return TASKS[test].title if test in TASKS else test


def verdict_type(row: Json) -> type[Verdict]:
    """Of a line of items.jsonl, which may be another tool's."""
    return TASKS[row["test"]].verdict_type if row["test"] in TASKS else Verdict


def item_from_row(row: Json) -> Item:
    return TASKS[row["test"]].from_row(row)


def spellings() -> dict[str, tuple[str, ...]]:
    """What users may call each test in their files."""
    return {test: (test, *kind.aliases) for test, kind in TASKS.items()}
