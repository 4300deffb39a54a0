"""Replies that were made elsewhere, in a file or a list, each matched to its item."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from devicemark.batteries.battery import Battery, doubt_warnings
from devicemark.core.item import Doubt, Item, ItemId, ReplyId, label, reply_id, sample_of
from devicemark.core.reply import Reply
from devicemark.inputs import lm_eval_log
from devicemark.inputs.fields import NO_VALUE
from devicemark.inputs.item_finder import ItemFinder
from devicemark.inputs.reply_row import read_reply
from devicemark.inputs.rows import read_table, within_limits
from devicemark.inputs.table import REWRITTEN, Columns
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, some
from devicemark.tasks.question import is_compared_as_text

Source = Path | Iterable[Mapping[str, Any]]

_COLUMNS = Columns(
    needed=(("key", "prompt", "question"), ("reply", "answer", "tool_calls")),
    optional=("test", "sample", "thinking", "generated_tokens", "capped", "seconds"),
    prose=("reply", "answer", "thinking", "tool_calls", "sample"),
    aliases={"prompt": ("question",)},
    other_names={
        "seconds": ".*(latency|duration|elapsed|seconds|secs|millis).*|(total|wall|response)?time(s|ms|taken)?|ms",
        "generated_tokens": "(n|num)?(output|completion|new|gen|generated)?tokens?(count)?|evalcount",
        "thinking": "thoughts?|think|reasoning(content)?",
        "capped": "truncated|cut(off)?|hit(cap|limit)",
    },
)
_REWRITTEN = (
    "a reply looks like a number or a date that a spreadsheet rewrote, and is scored as it stands. If the "
    "model wrote it otherwise, import the column as Text, or use the original file."
)
_NULL = "a reply is a table's word for no value, and is scored as the model's. If the request failed, remove the row."


class ReadReplies(NamedTuple):
    replies: dict[ReplyId, Reply]
    # Those whose row has a blank cell for a reply.
    blank: list[ReplyId]
    warnings: list[str]
    # The items for which a log shows that something other than the battery's prompt was sent.
    other_prompts: int = 0


def source_name(source: Source) -> str:
    return str(source) if isinstance(source, Path) else "the list"


def read_replies(source: Source, items: list[Item], system: str | None = None, is_battery: bool = False) -> ReadReplies:
    """`is_battery` says that the items were read from this same file."""
    name = source_name(source)
    if isinstance(source, Path):
        rows, warnings = read_table(source, _COLUMNS)
    else:
        rows, warnings = within_limits("The list of replies", _listed(source)), []
    if is_log := lm_eval_log.is_log(rows):
        rows = lm_eval_log.reply_rows(rows, is_battery)
    _COLUMNS.apply_aliases(rows)
    # Beside raw replies, `answer` may be the gold, so it never replaces an empty reply.
    answer_is_extra = any(row.optional_text("reply") and "answer" in row.filled_names() for row in rows)
    finder, found, repeated = ItemFinder(items, system), dict[ReplyId, Reply | None](), []
    # By item, the values of its rows' `sample`. They only tell the rows apart.
    samples, prompts, others = dict[ItemId, list[str]](), {item.id: item.prompt for item in items}, set()
    for row in rows:
        item = finder.find(row)
        # A log may hold a whole data set, of which the battery takes a part.
        if is_log and item not in prompts:
            continue
        if (sample := str(row.get("sample"))) in samples.setdefault(item, []):
            repeated.append(f"{label(item)} ({row.place.rpartition(', ')[2]})")
        found[reply_id(item, len(samples[item]))] = read_reply(row, item, answer_is_extra)
        samples[item].append(sample)
        if is_log and not is_battery and prompts[item] not in row.get("sent"):
            others.add(item)
    if repeated:
        raise DevicemarkError(
            f"{name} has repeated keys: {some(repeated)}. Keep one reply for each item, or number them in `sample`."
        )
    replies = {item: reply for item, reply in found.items() if reply}
    if not replies:
        raise DevicemarkError(f"{name} holds no replies. Give each a row, with `key` and `reply`.")
    unread = [(column, meant) for column, meant in _COLUMNS.unread(rows) if meant]
    doubts = [f"{column!r} is not read. Rename it if it holds `{meant}`." for column, meant in unread]
    if rows[0].in_table:
        doubts += doubt_warnings((item, _table_doubts(item, replies[item.id])) for item in items if item.id in replies)
    warnings += [f"{name}: {doubt}" for doubt in doubts]
    return ReadReplies(replies, [item for item in found if item not in replies], warnings, len(others))


def _listed(replies: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, Json]]:
    for index, reply in enumerate(replies):
        if not isinstance(reply, Mapping):
            raise DevicemarkError(f"replies[{index}] is a {type(reply).__name__}. Give a dict with `key` and `reply`.")
        # NumPy's numbers, as a data frame gives them, become Python's.
        plain = {str(name): value.tolist() if hasattr(value, "tolist") else value for name, value in reply.items()}
        yield f"replies[{index}]", plain


def _table_doubts(item: Item, reply: Reply) -> Iterator[Doubt]:
    text, gold = reply.content.strip(), getattr(item, "gold", "")
    if not text or text.lower() == gold.lower():
        return
    if text.lower() in NO_VALUE:
        yield Doubt(_NULL, text)
    elif is_compared_as_text(item) and (REWRITTEN.fullmatch(text) or text == gold.lstrip("0+")):
        yield Doubt(_REWRITTEN, text)


def in_battery_order(name: str, read: ReadReplies, battery: Battery, missing_as_wrong: bool) -> dict[ReplyId, Reply]:
    replies, samples = read.replies, 1 + max(map(sample_of, [*read.replies, *read.blank]))
    asked = dict.fromkeys(reply_id(item.id, sample) for item in battery.items for sample in range(samples))
    missing = [] if missing_as_wrong else [label(key) for key in asked if key not in replies]
    unknown = [label(key) for key in replies if key not in asked]
    problems = [
        f"{len(keys)} {kind}: {some(keys)}" for kind, keys in (("missing", missing), ("unknown", unknown)) if keys
    ]
    if problems:
        remedies = [
            "Give one reply for each line of `devicemark prompts`, and the same --battery and --limit to both commands."
        ]
        if missing and samples > 1:
            remedies.append(f"One item has {samples} samples, so each needs that many.")
        if missing and read.blank:
            remedies.append("A blank reply is missing, unless `generated_tokens` shows that the model ran.")
        if not unknown:
            remedies.append("After a crash, --missing-as-wrong scores the rest as a partial run.")
        raise DevicemarkError(
            f"The keys in {name} do not match the battery {battery.name}. {'. '.join(problems)}. {' '.join(remedies)}"
        )
    golds = {item.id: gold for item in battery.items if item.id in replies and (gold := getattr(item, "gold", ""))}
    if golds and all(
        (replies[key].answer or "").strip() == gold and not replies[key].thinking for key, gold in golds.items()
    ):
        raise DevicemarkError(
            f"Every `answer` in {name} is exactly the gold, so that column may not be what the model wrote. "
            "Name the column that is `reply`."
        )
    return {key: replies.get(key) or Reply(answer="", missing=True) for key in asked}
