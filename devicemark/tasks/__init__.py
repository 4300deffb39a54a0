"""The kinds of test. Each is one file here, and one line of this table, which is in battery order.

In a test of any other name, each item's `check` says its kind.
"""

import unicodedata
from collections.abc import Iterable

from devicemark.core.item import Item
from devicemark.core.result import Verdict
from devicemark.inputs.fields import plain_name
from devicemark.support.data import Json, whole_characters
from devicemark.tasks.golds import CHECKS
from devicemark.tasks.ifeval import IfevalItem
from devicemark.tasks.math import MathItem
from devicemark.tasks.mmlu_pro import ChoiceItem
from devicemark.tasks.question import QuestionItem
from devicemark.tasks.tool_call import BfclItem, ToolCallItem
from devicemark.tasks.user_check import UserCheckItem

TASKS: dict[str, type[Item]] = {
    "ifeval": IfevalItem,
    "mmlu_pro": ChoiceItem,
    "math": MathItem,
}
_BY_CHECK: dict[str, type[Item]] = {**dict.fromkeys(CHECKS, QuestionItem), "toolcall": ToolCallItem, "bfcl": BfclItem}


def title(test: str) -> str:
    return TASKS[test].title if test in TASKS else test


def kind_of(test: str, check: object = None) -> type[Item]:
    return TASKS.get(test) or _BY_CHECK.get(plain_name(str(check or "exact")), UserCheckItem)


def verdict_type(row: Json) -> type[Verdict]:
    """Of a line of items.jsonl. Another tool's may be of a test that we do not know."""
    return kind_of(row["test"], row.get("check")).verdict_type if row["test"] in TASKS or "check" in row else Verdict


def item_from_json(row: Json) -> Item:
    return kind_of(row["test"], row.get("check")).from_json(row)


class TestNames:
    """One name for each test, however a user's file spaces or capitalises it. The first spelling is kept."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._built_in = {plain_name(name): test for test, kind in TASKS.items() for name in (test, *kind.aliases)}
        self._own = {_folded(name): name for name in known if name not in TASKS}

    def of(self, written: str) -> str:
        name = _spaced(written)
        return self._own.get(_folded(name)) or self._built_in.get(plain_name(name)) or self.own(name)

    def own(self, written: str) -> str:
        """Registers the name as a user's own test, even if a built-in test has it too."""
        name = _spaced(written)
        # Everywhere else a built-in test is known by its exact name, so the user's must differ in case.
        return self._own.setdefault(_folded(name), name.capitalize() if name in TASKS else name)


def _spaced(name: str) -> str:
    return " ".join(whole_characters(name).split())


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".:")
