"""Reading replies that were made elsewhere."""

import re
from pathlib import Path

from devicemark.records import CAP_SLACK, MOST_CHARS_IN_A_TOKEN, PROTOCOL_CAP, SILENT_TOKENS, ItemId, Reply, label
from devicemark.support.errors import DevicemarkError, some
from devicemark.support.fields import Fields
from devicemark.support.files import read_rows
from devicemark.tasks import spellings
from devicemark.tasks.item import Item

_ERROR_COLUMN = re.compile(r"(err|error|exception|failure|failed|traceback|timeout|timedout)(s|msg|message|type|code)?")
_STATUS_COLUMN = re.compile(r"(http)?status(code)?|(finish|done|stop)reason")
_FAILED = re.compile(r"[45]\d\d|false|.*(error|fail|time.?d?.?out|abort|cancel|crash|content.?filter).*")
_REPLY_COLUMN = re.compile(
    r"(raw|model|full)?(response|output|completion|generation|generated|prediction|pred|content|reply|answer)s?(text)?"
)
_ENDS = ("finish_reason", "done_reason", "stop_reason", "stop_type")
_AT_THE_CAP = ("length", "limit", "max_tokens", "max_output_tokens")


def read_replies(path: Path) -> dict[ItemId, Reply]:
    rows = [Fields(place, row) for place, row in read_rows(path)]
    # Beside raw replies, `answer` is the gold or somebody's split. It never stands in for a reply that is empty.
    answer_is_extra = any(row.optional_text("reply") and row.get("answer") for row in rows)
    replies: dict[ItemId, Reply] = {}
    repeated = []
    for row in rows:
        _refuse_a_failure(row)
        reply = _read_reply(row, answer_is_extra)
        _check_text(row, reply)
        if reply.id in replies:
            repeated.append(f"{label(reply.id)} ({row.place.rpartition(', ')[2]})")
        replies[reply.id] = reply
    if repeated:
        raise DevicemarkError(f"{path} has repeated keys: {some(repeated)}. Keep one reply for each item.")
    if not replies:
        raise DevicemarkError(f"{path} holds no replies. Write one JSON object a line, with test, key and reply.")
    return replies


def _item_id(fields: Fields) -> ItemId:
    return fields.one_of("test", spellings()), fields.key()


def _refuse_a_failure(fields: Fields) -> None:
    for name, value in fields.items():
        # In a line of items.jsonl it was the check that timed out, not the request.
        if _tells_of_a_failure(name, value) and not (name == "timedout" and fields.has("content_chars")):
            raise fields.error(
                f"{label(_item_id(fields))} records a failure (`{name}` is {str(value)[:60]!r}), which "
                "is not a wrong answer. Ask the model again and replace the row, or if it is a real reply, remove "
                "that field."
            )


def _tells_of_a_failure(name: str, value: object) -> bool:
    said = str(value).strip().lower()
    if name == "timeout" and isinstance(value, int | float) and value > 1:
        # The seconds that the request was given.
        return False
    if name in ("ok", "success"):
        return said in ("false", "no", "0", "0.0")
    if _ERROR_COLUMN.fullmatch(name):
        return bool(value) and said not in ("none", "null", "nan", "false", "no", "n/a", "-", "0", "")
    return bool(_STATUS_COLUMN.fullmatch(name) and _FAILED.fullmatch(said[:200]))


def _read_reply(fields: Fields, answer_is_extra: bool) -> Reply:
    test, key = _item_id(fields)
    raw, tokens, capped = fields.optional_text("reply"), fields.optional_count("generated_tokens"), _is_capped(fields)
    if raw or (raw is not None and answer_is_extra):
        return Reply(test, key, raw, generated_tokens=tokens, capped=capped)
    answer, thinking = fields.optional_text("answer"), fields.optional_text("thinking")
    if raw is not None and not answer and not thinking:
        return Reply(test, key, raw, generated_tokens=tokens, capped=capped)
    for name, value in fields.items():
        if name not in ("reply", "answer") and _REPLY_COLUMN.fullmatch(name) and isinstance(value, str | list):
            if value != answer and fields.has("answer"):
                raise fields.error(
                    f"it has both `{name}` and `answer`, and `answer` may be the gold. If `{name}` is what the model "
                    f"wrote, rename it to `reply`. If `answer` is, remove `{name}`."
                )
            if answer is None:
                raise fields.error(f"it has no `reply`. If `{name}` is what the model wrote, rename it to `reply`.")
    # A null with no thought beside it is more likely a failed request than a model's silence.
    if answer is None and not thinking and not (fields.has("answer") and capped):
        raise fields.error(
            'neither `reply` nor `answer` holds text. Add one; write "" only if the model really wrote nothing.'
        )
    return Reply(test, key, answer=answer or "", thinking=thinking, generated_tokens=tokens, capped=capped)


def _is_capped(fields: Fields) -> bool | None:
    """The runtime's own word for how the reply ended is believed before a flag."""
    stated = fields.optional_flag("capped")
    return any(str(fields.get(name)).lower() in _AT_THE_CAP for name in _ENDS) or stated


def _check_text(fields: Fields, reply: Reply) -> None:
    scored, tokens = reply.reply or reply.answer or "", reply.generated_tokens
    if "\boxed{" in scored and "\\boxed" not in scored:
        raise fields.lost_backslash("reply" if reply.reply else "answer", "boxed")
    length = len(scored) + len(reply.thinking or "")
    if tokens is not None and length > tokens * MOST_CHARS_IN_A_TOKEN:
        raise fields.error(
            f"`generated_tokens` is {tokens}, too few for {length:,} characters. Correct it, or leave it out."
        )
    # An answer is rightly empty after a thought that ran to the cap, or one whose length the row records.
    after_a_thought = reply.reply is None and (
        fields.get("thinking_chars") or (tokens or 0) >= PROTOCOL_CAP - CAP_SLACK
    )
    if not (length or reply.capped or after_a_thought) and (tokens or 0) > SILENT_TOKENS:
        raise fields.error(f"the reply is empty, yet has {tokens} tokens, so its text was lost. Ask the model again.")


def check_coverage(path: Path, replies: dict[ItemId, Reply], items: list[Item], battery: str) -> None:
    asked = {item.id for item in items}
    missing = [label(item.id) for item in items if item.id not in replies]
    unknown = [label(key) for key in replies if key not in asked]
    problems = [
        f"{len(keys)} {kind}: {some(keys)}" for kind, keys in (("missing", missing), ("unknown", unknown)) if keys
    ]
    if problems:
        raise DevicemarkError(
            f"The keys in {path} do not match the battery {battery}. {'. '.join(problems)}. Give one reply for each "
            "line of `devicemark prompts`, and the same --battery and --limit to both commands."
        )
    golds = {item.id: gold for item in items if (gold := item.row_fields().get("gold"))}
    if golds and all((replies[key].answer or "").strip() == gold for key, gold in golds.items()):
        raise DevicemarkError(
            f"Every `answer` in {path} is exactly the gold, so that column is not what the model wrote. "
            "Name the column that is `reply`."
        )
