"""One row of a file of replies. A row that tells of a failure, or may hold something else, is never scored."""

import re
from dataclasses import replace

from devicemark.core.item import ItemId, label
from devicemark.core.protocol import CAP_SLACK, MOST_CHARS_IN_A_TOKEN, PROTOCOL_CAP, SILENT_TOKENS
from devicemark.core.reply import Reply
from devicemark.inputs.fields import Fields

_ERROR_COLUMN = re.compile(r"(err|error|exception|failure|failed|traceback|timeout|timedout)(s|msg|message|type|code)?")
_STATUS_COLUMN = re.compile(r"(http)?status(code)?|(finish|done|stop)reason")
_FAILED = re.compile(r"[45]\d\d(\.0)?|false|.*(error|fail|time.?d?.?out|abort|cancel|crash|content.?filter).*")
_REPLY_COLUMN = re.compile(
    r"(raw|model|full)?(response|output|completion|generation|generated|prediction|pred|content|reply|answer)s?(text)?"
)
_ENDS = ("finish_reason", "done_reason", "stop_reason", "stop_type")
_AT_THE_CAP = ("length", "limit", "max_tokens", "max_output_tokens")


def read_reply(fields: Fields, item: ItemId, answer_is_extra: bool) -> Reply | None:
    """None where the row only holds the item's place."""
    _refuse_a_failure(fields, item)
    # A line of items.jsonl that --missing-as-wrong made.
    if fields.has("content_chars") and fields.optional_flag("missing"):
        return None
    reply = replace(_read_reply(fields, answer_is_extra), seconds=fields.optional_seconds("seconds"))
    _check_text(fields, reply)
    return None if fields.in_table and _may_be_unasked(fields, reply) else reply


def _may_be_unasked(fields: Fields, reply: Reply) -> bool:
    """A blank cell is the model's silence only where the row shows that the model ran."""
    ran = reply.generated_tokens is not None or reply.capped or not all(map(fields.is_unset, _ENDS))
    return not (ran or reply.text or reply.answer or reply.thinking)


def _refuse_a_failure(fields: Fields, item: ItemId) -> None:
    for name, value in fields.items():
        # In a line of items.jsonl it was the check that timed out, not the request.
        if _tells_of_a_failure(name, value) and not (name == "timedout" and fields.has("content_chars")):
            raise fields.error(
                f"{label(item)} records a failure (`{name}` is {str(value)[:60]!r}), which is not a wrong answer. "
                "Ask the model again and replace the row, or remove the row and give --missing-as-wrong. If it is a "
                "real reply, remove that field."
            )


def _tells_of_a_failure(name: str, value: object) -> bool:
    said = str(value).strip().lower()
    if name == "timeout" and re.fullmatch(r"\d{1,15}(\.\d+)?", said) and float(said) > 1:
        # The seconds that the request was given.
        return False
    if name in ("ok", "success"):
        return said in ("false", "no", "0", "0.0")
    if _ERROR_COLUMN.fullmatch(name):
        return bool(value) and said not in (
            "none",
            "null",
            "nan",
            "false",
            "no",
            "n/a",
            "na",
            "-",
            "0",
            "0.0",
            "",
            "[]",
            "{}",
        )
    return bool(_STATUS_COLUMN.fullmatch(name) and _FAILED.fullmatch(said[:200]))


def _read_reply(fields: Fields, answer_is_extra: bool) -> Reply:
    raw, tokens, capped = fields.optional_text("reply"), fields.optional_count("generated_tokens"), _is_capped(fields)
    # In a table with no `thinking`, a blank `reply` is never made good by an `answer`, which may be the gold.
    if raw or (raw is not None and (answer_is_extra or (fields.in_table and not fields.has("thinking")))):
        return Reply(raw, generated_tokens=tokens, capped=capped)
    answer, thinking = fields.optional_text("answer"), fields.optional_text("thinking")
    if raw is not None and not answer and not thinking:
        return Reply(raw, generated_tokens=tokens, capped=capped)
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
    return Reply(answer=answer or "", thinking=thinking, generated_tokens=tokens, capped=capped)


def _is_capped(fields: Fields) -> bool | None:
    """The runtime's own word for how the reply ended is believed before a flag."""
    stated = fields.optional_flag("capped")
    return any(str(fields.get(name)).lower() in _AT_THE_CAP for name in _ENDS) or stated


def _check_text(fields: Fields, reply: Reply) -> None:
    scored, tokens = reply.content, reply.generated_tokens
    if not fields.in_table and "\boxed{" in scored and "\\boxed" not in scored:
        raise fields.lost_backslash("reply" if reply.text else "answer", "boxed")
    length = len(scored) + len(reply.thinking or "")
    if tokens is not None and length > tokens * MOST_CHARS_IN_A_TOKEN:
        raise fields.error(
            f"`generated_tokens` is {tokens}, too few for {length:,} characters. Correct it, or leave it out."
        )
    # An answer is rightly empty after a thought that ran to the cap, or one whose length the row records.
    after_a_thought = reply.text is None and (
        fields.optional_count("thinking_chars") or (tokens or 0) >= PROTOCOL_CAP - CAP_SLACK
    )
    if not (length or reply.capped or after_a_thought) and (tokens or 0) > SILENT_TOKENS:
        raise fields.error(
            f"the reply is empty, yet has {tokens} tokens, so its text was lost. Ask the model again. "
            "If the row only holds totals, remove it."
        )
