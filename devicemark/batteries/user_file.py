"""A battery from a user's own file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from devicemark.batteries.battery import Battery, doubt_warnings, items_hash
from devicemark.batteries.order import grouped
from devicemark.core.item import FLOORS, Doubt, Item, ItemId, label
from devicemark.inputs import lm_eval_log
from devicemark.inputs.assertions import assertion_columns
from devicemark.inputs.fields import Fields, plain_name
from devicemark.inputs.rows import read_table
from devicemark.inputs.shapes import Row, read_shapes, with_check
from devicemark.inputs.table import REWRITTEN, Columns
from devicemark.support.errors import DevicemarkError, some
from devicemark.tasks import TASKS, TestNames, kind_of
from devicemark.tasks.golds import BUILT_IN_CHECKS
from devicemark.tasks.question import QuestionItem, is_compared_as_text
from devicemark.tasks.user_check import UserCheckItem

DEFAULT_TEST = "questions"
_COLUMNS = Columns(
    needed=(
        ("prompt", "question", "input", "messages"),
        ("gold", "answer", "target", "instruction_id_list", "__expected", "__expected1", "check", "messages"),
    ),
    optional=(
        *("test", "key", "group", "check", "system", "tools", "choices"),
        *("n_options", "kwargs", "locale", "bare", *FLOORS),
    ),
    prose=("prompt", "question", "input", "gold", "answer", "target", "system", "messages", "tools", "choices"),
    aliases={
        "prompt": ("question", "input"),
        "gold": ("answer", "target"),
        "tools": ("functions",),
        "choices": ("options",),
    },
    rename_remedy=", or give --columns prompt=NAME,gold=NAME",
    other_names={
        "system": "sys.*|instructions?|persona|preamble",
        "check": ".*check.*|match.*|grader|scorer|metric|method|type|assert.*",
        "gold": ".*(gold|answer|expected|target|reference|truth).*|label",
        "prompt": "question|input|query|user.*",
        "locale": "lang|language",
        "key": "(item|question|case|test)?id",
        "test": "test.*|task|suite",
    },
)
_ASKS_FOR_A_BOX = re.compile(r"boxed|\\box|\bbox (it|the|your)\b|answer in(side)? a box", re.IGNORECASE)
_REWRITTEN = (
    "A gold looks like a number or a date that a spreadsheet rewrote, and is compared as text: 731 is not 731.0. "
    "If the answer should read otherwise, enter it in a Text cell, or set its `check` to number."
)


def read_battery(path: Path, renamed: str | None = None, has_checks: bool = False) -> Battery:
    """`renamed` is the value of --columns. With `has_checks`, a check that is not built in is the user's own."""
    columns = _COLUMNS.with_names(renamed)
    rows, warnings = read_table(path, columns)
    if lm_eval_log.is_log(rows):
        rows = lm_eval_log.battery_rows(rows)
    if not rows:
        raise DevicemarkError(f"{path} holds no items. Give each a row, with `prompt` and `gold`.")
    columns.apply_aliases(rows)
    _require(rows, "prompt", "messages")
    shaped = read_shapes(rows)
    if not any(map(assertion_columns, rows)):
        _require([row.fields for row in shaped], "gold", "check", "instruction_id_list")
    # Where some rows have a test or a key, a row without one is probably a mistake.
    has_tests, has_keys = (any(not row.is_blank(name) for row in rows) for name in ("test", "key"))
    names = _test_names([row.fields for row in shaped], has_checks) if has_tests else TestNames()
    items, doubts = dict[ItemId, Item](), {}
    for number, (row, one) in enumerate(zip(rows, shaped, strict=True), 1):
        test = names.of(row.text("test")) if has_tests else DEFAULT_TEST
        item = read_item(one, test, row.key() if has_keys else str(number), has_checks)
        if item.id in items:
            raise row.error(f"{label(item.id)} is repeated. Give each item its own key.")
        items[item.id], doubts[item.id] = item, [*one.doubts, *_doubts(item, row.in_table)]
    if has_checks and not any(isinstance(item, UserCheckItem) for item in items.values()):
        raise DevicemarkError(
            f"No item of {path} names a function of --checks. Name one in the column `check`, or with --columns "
            "check=NAME. It cannot have a built-in check's name."
        )
    order = {test: place for place, test in enumerate(dict.fromkeys([*TASKS, *(test for test, _ in items)]))}
    floors = _min_scores(rows, list(items.values()))
    floored = (replace(item, min_score=floors.get(item.test)) for item in items.values())
    ordered = sorted(floored, key=lambda item: order[item.test])
    # Any column may hold something that its author expects the model to see, so all are named.
    unread = [
        repr(name) + (f" (rename it if it is `{meant}`)" if meant else "") for name, meant in columns.unread(rows)
    ]
    if unread:
        warnings.append(f"{path}: these columns reach neither the model nor the check: {some(unread, 20)}.")
    warnings += doubt_warnings((item, doubts[item.id]) for item in ordered)
    version = f"file-{items_hash(ordered)[:12]}"
    return Battery(path.name, version, f"{path.name} (a user's file)", ordered, warnings=warnings)


def _require(rows: list[Fields], *names: str) -> None:
    """Any one of the columns."""
    if not any(row.has(name) for row in rows for name in names):
        found = some([repr(name[:40]) for name in rows[0].filled_names().values()], 20)
        raise rows[0].error(f"`{names[0]}` is missing. Add it, or give --columns {names[0]}=NAME with one of: {found}.")


def _test_names(rows: list[Fields], has_checks: bool) -> TestNames:
    """A test with a built-in test's name is the user's own if it sets `check`, or is `Math` with no box."""
    names, spellings = TestNames(), TestNames()
    tests = grouped(rows, lambda row: plain_name(row.text("test")))
    for own in (rows for rows in tests.values() if spellings.of(rows[0].text("test")) in TASKS):
        checked = next((row for row in own if _has_check(row, has_checks)), None)
        built_in = next((row for row in own if _needs_a_built_in_test(row) and not _has_check(row, has_checks)), None)
        if checked and built_in:
            raise checked.error(
                f"it sets `check`, but {built_in.place.rpartition(', ')[2]} of the same test is written for the "
                "built-in test of that name, which has a check of its own. Give one of them another `test`."
            )
        # MATH reads only a box, so it would fail every answer to a plain arithmetic question.
        if checked or (not built_in and all(row.text("test").strip() == "Math" for row in own)):
            for row in own:
                names.own(row.text("test"))
    return names


def _has_check(fields: Fields, has_checks: bool) -> bool:
    # `get` would mark the field as read. In JSON it may be unrelated, and should then get a warning.
    named = plain_name(str(dict(fields.items()).get("check"))) in map(plain_name, BUILT_IN_CHECKS)
    return named or ((fields.in_table or has_checks) and not fields.is_unset("check"))


def _needs_a_built_in_test(fields: Fields) -> bool:
    row = dict(fields.items())
    if {"noptions", "instructionidlist"} & fields.filled_names().keys() or "\\" in str(row.get("gold")):
        return True
    return _ASKS_FOR_A_BOX.search(f"{row.get('system')} {row.get('prompt')}") is not None


def read_item(row: Row, test: str, key: str, has_checks: bool = False) -> Item:
    fields = row.fields if test in TASKS else with_check(row)
    kind = kind_of(test, None if test in TASKS or fields.is_unset("check") else fields.text("check"))
    # `QuestionItem` refuses a check that it does not know.
    kind = QuestionItem if kind is UserCheckItem and not has_checks else kind
    item = kind.read(fields, test, key, row.messages, _group(fields, test))
    item = replace(item, tools=row.tools, must_pass=fields.optional_flag("must_pass") or None)
    if problem := item.problem():
        raise fields.error(problem)
    return replace(item, choices=tuple(row.choices)) if row.choices and isinstance(item, QuestionItem) else item


def _min_scores(rows: list[Fields], items: list[Item]) -> dict[str, float]:
    """In points, by test. Any of a test's rows may give it."""
    floors: dict[str, float] = {}
    for row, item in zip(rows, items, strict=True):
        if row.is_unset("min_score"):
            continue
        written = row.text("min_score").strip()
        found = re.fullmatch(r"(\d{1,3}(?:[.,]\d+)?)\s?(%?)", written)
        # 0.8 may be meant as a fraction.
        if not found or (points := float(found[1].replace(",", "."))) > 100 or (0 < points <= 1 and not found[2]):
            raise row.error(f"`min_score` is {written[:40]!r}. Write a percentage from 0 to 100, such as 80%.")
        if floors.setdefault(item.test, points) != points:
            raise row.error(
                f"{item.test} has the `min_score` {floors[item.test]:g} above, and {points:g} here. Keep one."
            )
    return floors


def _group(fields: Fields, test: str) -> str:
    # A JSON battery of the built-in tests takes only a string, unchanged: its hash depends on that.
    lenient = fields.in_table or test not in TASKS
    for name in ("group", "category", "subject"):
        value = fields.get(name)
        if lenient and isinstance(value, str | int | float) and not fields.is_blank(name):
            return fields.text(name).strip()
        if not lenient and isinstance(value, str):
            return value
    return ""


def _doubts(item: Item, in_table: bool) -> Iterator[Doubt]:
    yield from item.doubts()
    if in_table and is_compared_as_text(item) and REWRITTEN.fullmatch(item.gold):
        yield Doubt(_REWRITTEN, item.gold)
