"""Replies that were made elsewhere, in a file or a list, each matched to its item."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from devicemark.batteries.battery import Battery
from devicemark.core.item import Item, ItemId, label
from devicemark.core.reply import Reply
from devicemark.inputs.fields import NO_VALUE, Fields
from devicemark.inputs.item_finder import ItemFinder
from devicemark.inputs.reply_row import read_reply
from devicemark.inputs.tables import Table, read_table, unread_columns
from devicemark.inputs.tables.cells import looks_rewritten
from devicemark.inputs.tables.columns import Columns
from devicemark.inputs.tables.limits import check_size
from devicemark.support.errors import DevicemarkError, some
from devicemark.tasks.question import QuestionItem

Source = Path | Iterable[Mapping[str, Any]]

_COLUMNS = Columns(
    needed=(("key", "prompt", "question"), ("reply", "answer")),
    optional=("test", "thinking", "generated_tokens", "capped", "seconds"),
    prose=("reply", "answer", "thinking"),
    aliases={"prompt": "question"},
    other_names={
        "seconds": ".*(latency|duration|elapsed|seconds|secs|millis).*|(total|wall|response)?time(s|ms|taken)?|ms",
        "generated_tokens": "(n|num)?(output|completion|new|gen|generated)?tokens?(count)?|evalcount",
        "thinking": "thoughts?|think|reasoning(content)?",
        "capped": "truncated|cut(off)?|hit(cap|limit)",
    },
)


class ReadReplies(NamedTuple):
    replies: dict[ItemId, Reply]
    # The items whose row has a blank cell for a reply.
    blank: list[ItemId]
    warnings: list[str]


def source_name(source: Source) -> str:
    return str(source) if isinstance(source, Path) else "the list"


def read_replies(source: Source, items: list[Item], system: str | None = None) -> ReadReplies:
    name = source_name(source)
    rows, warnings = read_table(source, _COLUMNS) if isinstance(source, Path) else _listed(source)
    # Beside raw replies, `answer` is the gold or somebody's split. It never stands in for a reply that is empty.
    answer_is_extra = any(row.optional_text("reply") and "answer" in row.filled_names() for row in rows)
    finder, found, repeated = ItemFinder(items, system), dict[ItemId, Reply | None](), []
    for row in rows:
        item = finder.find(row)
        if item in found:
            repeated.append(f"{label(item)} ({row.place.rpartition(', ')[2]})")
        found[item] = read_reply(row, item, answer_is_extra)
    if repeated:
        raise DevicemarkError(f"{name} has repeated keys: {some(repeated)}. Keep one reply for each item.")
    replies = {item: reply for item, reply in found.items() if reply}
    if not replies:
        raise DevicemarkError(f"{name} holds no replies. Give each a row, with `key` and `reply`.")
    doubts = list(_unread(rows))
    if rows[0].in_table:
        doubts += _spoilt_by_a_table(replies, items)
    warnings += [f"{name}: {doubt}" for doubt in doubts]
    return ReadReplies(replies, [item for item in found if item not in replies], warnings)


def _listed(replies: Iterable[Mapping[str, Any]]) -> Table:
    rows, cells = [], 0
    for index, reply in enumerate(replies):
        if not isinstance(reply, Mapping):
            raise DevicemarkError(f"replies[{index}] is a {type(reply).__name__}. Give a dict with `key` and `reply`.")
        # NumPy's numbers, as a data frame gives them, become Python's.
        plain = {str(name): value.tolist() if hasattr(value, "tolist") else value for name, value in reply.items()}
        rows.append(Fields(f"replies[{index}]", plain))
        cells += len(plain)
        check_size("The list of replies", len(rows), cells)
    _COLUMNS.apply_aliases(rows)
    return Table(rows, [])


def _unread(rows: list[Fields]) -> Iterator[str]:
    for column in unread_columns(rows):
        if (meant := _COLUMNS.meant(column)) and not rows[0].has(meant):
            yield f"{column[:40]!r} is not read. Rename it if it holds `{meant}`."


def _spoilt_by_a_table(replies: dict[ItemId, Reply], items: list[Item]) -> Iterator[str]:
    rewritten, null = [], []
    for item in (item for item in items if item.id in replies):
        text = replies[item.id].content.strip()
        gold, where = item.as_json().get("gold", ""), f"{label(item.id)!r} ({text[:40]!r})"
        if text.lower() == gold.lower() or not text:
            continue
        as_text = isinstance(item, QuestionItem) and item.is_compared_as_text
        if text.lower() in NO_VALUE:
            null.append(where)
        elif as_text and (looks_rewritten(text) or text == gold.lstrip("0+")):
            rewritten.append(where)
    if rewritten:
        yield (
            "a reply looks like a number or a date that a spreadsheet rewrote, and is scored as it stands. If the "
            f"model wrote it otherwise, import the column as Text, or use the original file. See {some(rewritten, 4)}."
        )
    if null:
        yield (
            "a reply is a table's word for no value, and is scored as the model's. If the request failed, remove "
            f"the row. See {some(null, 4)}."
        )


def in_battery_order(name: str, read: ReadReplies, battery: Battery, missing_as_wrong: bool) -> dict[ItemId, Reply]:
    replies, asked = read.replies, {item.id for item in battery.items}
    missing = [] if missing_as_wrong else [label(item.id) for item in battery.items if item.id not in replies]
    unknown = [label(key) for key in replies if key not in asked]
    problems = [
        f"{len(keys)} {kind}: {some(keys)}" for kind, keys in (("missing", missing), ("unknown", unknown)) if keys
    ]
    if problems:
        cures = [
            "Give one reply for each line of `devicemark prompts`, and the same --battery and --limit to both commands."
        ]
        if missing and read.blank:
            cures.append("A blank reply is missing, unless `generated_tokens` shows that the model ran.")
        if not unknown:
            cures.append("After a crash, --missing-as-wrong scores the rest as a partial run.")
        raise DevicemarkError(
            f"The keys in {name} do not match the battery {battery.name}. {'. '.join(problems)}. {' '.join(cures)}"
        )
    golds = {item.id: gold for item in battery.items if item.id in replies and (gold := item.as_json().get("gold"))}
    if golds and all(
        (replies[key].answer or "").strip() == gold and not replies[key].thinking for key, gold in golds.items()
    ):
        raise DevicemarkError(
            f"Every `answer` in {name} is exactly the gold, so that column may not be what the model wrote. "
            "Name the column that is `reply`."
        )
    return {item.id: replies.get(item.id) or Reply(answer="", missing=True) for item in battery.items}
