"""One row of a file of replies. A row that records a failure, or may hold the gold, is refused."""

import json
import re

from devicemark.chat.tool_calls import opener_in, written_call
from devicemark.core.item import ItemId, label
from devicemark.core.protocol import CAP_SLACK, MOST_CHARS_IN_A_TOKEN, PROTOCOL_CAP, SILENT_TOKENS
from devicemark.core.reply import Reply
from devicemark.inputs.fields import NO_VALUE, Fields

# The columns in which clients and servers record a failed request, and the values that mean none.
_ERROR_COLUMN = re.compile(r"(err|error|exception|failure|failed|traceback|timeout|timedout)(s|msg|message|type|code)?")
_NO_ERROR = (*NO_VALUE, "none", "false", "no", "-", "0", "0.0", "", "[]", "{}")
_STATUS_COLUMN = re.compile(r"(http)?status(code)?|(finish|done|stop)reason")
_FAILED = re.compile(r"[45]\d\d(\.0)?|false|.*(error|fail|time.?d?.?out|abort|cancel|crash|content.?filter).*")
_REPLY_COLUMN = re.compile(
    r"(raw|model|full)?(response|output|completion|generation|generated|prediction|pred|content|reply|answer)s?(text)?"
)
_FINISH_COLUMNS = ("finish_reason", "done_reason", "stop_reason", "stop_type")
_CAPPED_REASONS = ("length", "limit", "max_tokens", "max_output_tokens")


def read_reply(fields: Fields, item: ItemId, answer_is_extra: bool) -> Reply | None:
    """None if the row is a placeholder with no reply."""
    # In a line of items.jsonl, `timed_out` is about the check, and `missing` comes from --missing-as-wrong.
    is_result = fields.has("content_chars")
    for name, value in fields.items():
        if _is_failure(name, value) and not (is_result and name == "timedout"):
            raise fields.error(
                f"{label(item)} records a failure (`{name}` is {str(value)[:60]!r}), which is not a wrong answer. "
                "Ask the model again and replace the row, or remove the row and give --missing-as-wrong. If it is a "
                "real reply, remove that field."
            )
    if is_result and fields.optional_flag("missing"):
        return None
    tokens, flagged = fields.optional_count("generated_tokens"), fields.optional_flag("capped")
    # The runtime's finish reason overrides the flag.
    capped = any(str(fields.get(name)).lower() in _CAPPED_REASONS for name in _FINISH_COLUMNS) or flagged
    texts = _read_texts(_with_calls_as_text(fields), answer_is_extra, capped)
    reply = Reply(*texts, generated_tokens=tokens, capped=capped, seconds=fields.optional_seconds("seconds"))
    _check_text(fields, reply)
    # A blank cell is an empty reply only where the row shows that the model ran.
    is_blank = fields.in_table and tokens is None and not capped and all(map(fields.is_unset, _FINISH_COLUMNS))
    return None if is_blank and not any(texts) else reply


def _with_calls_as_text(fields: Fields) -> Fields:
    """A server gives a reply's calls apart from its text, which is then often null."""
    if fields.is_unset("tool_calls") or not (calls := fields.structured("tool_calls")):
        return fields
    name = "reply" if fields.has("reply") or not fields.has("answer") else "answer"
    texts = [fields.optional_text(name)]
    for call in calls if isinstance(calls, list) else [calls]:
        function = call.get("function", call) if isinstance(call, dict) else None
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise fields.error("`tool_calls` is not a list of calls in JSON. Give each a `name` and `arguments`.")
        arguments = function.get("arguments") or function.get("parameters") or {}
        texts.append(written_call(function["name"], arguments if isinstance(arguments, str) else json.dumps(arguments)))
    # A raw reply may hold its calls already.
    return fields if opener_in(texts[0] or "") else fields.with_values(**{name: "\n".join(filter(None, texts))})


def _is_failure(name: str, value: object) -> bool:
    text = str(value).strip().lower()
    if name == "timeout" and re.fullmatch(r"\d{1,15}(\.\d+)?", text) and float(text) > 1:
        # This is the request's time limit in seconds, not a flag.
        return False
    if name in ("ok", "success"):
        return text in ("false", "no", "0", "0.0")
    if _ERROR_COLUMN.fullmatch(name):
        return bool(value) and text not in _NO_ERROR
    return bool(_STATUS_COLUMN.fullmatch(name) and _FAILED.fullmatch(text[:200]))


def _read_texts(
    fields: Fields, answer_is_extra: bool, capped: bool | None
) -> tuple[str | None, str | None, str | None]:
    """The raw reply, the answer and the thinking. A row gives either the first or the other two."""
    raw = fields.optional_text("reply")
    # In a table with no `thinking`, a blank `reply` never falls back to `answer`, which may be the gold.
    if raw or (raw is not None and (answer_is_extra or (fields.in_table and not fields.has("thinking")))):
        return raw, None, None
    answer, thinking = fields.optional_text("answer"), fields.optional_text("thinking")
    if raw is not None and not answer and not thinking:
        return raw, None, None
    for name, value in fields.items():
        if name not in ("reply", "answer") and _REPLY_COLUMN.fullmatch(name) and isinstance(value, str | list):
            if value != answer and fields.has("answer"):
                raise fields.error(
                    f"it has both `{name}` and `answer`, and `answer` may be the gold. If `{name}` is what the model "
                    f"wrote, rename it to `reply`. If `answer` is, remove `{name}`."
                )
            if answer is None:
                raise fields.error(f"it has no `reply`. If `{name}` is what the model wrote, rename it to `reply`.")
    # A null with no thought beside it is more likely a failed request than an empty reply.
    if answer is None and not thinking and not (fields.has("answer") and capped):
        raise fields.error(
            'neither `reply` nor `answer` holds text. Add one; write "" only if the model really wrote nothing.'
        )
    return None, answer or "", thinking


def _check_text(fields: Fields, reply: Reply) -> None:
    scored, tokens = reply.content, reply.generated_tokens
    if not fields.in_table and "\boxed{" in scored and "\\boxed" not in scored:
        raise fields.lost_backslash("reply" if reply.text else "answer", "boxed")
    length = len(scored) + len(reply.thinking or "")
    if tokens is not None and length > tokens * MOST_CHARS_IN_A_TOKEN:
        raise fields.error(
            f"`generated_tokens` is {tokens}, too few for {length:,} characters. Correct it, or leave it out."
        )
    # An answer may be empty after a thought that ran to the cap, or one whose length the row records.
    after_a_thought = reply.text is None and (
        fields.optional_count("thinking_chars") or (tokens or 0) >= PROTOCOL_CAP - CAP_SLACK
    )
    if not (length or reply.capped or after_a_thought) and (tokens or 0) > SILENT_TOKENS:
        raise fields.error(
            f"the reply is empty, yet has {tokens} tokens, so its text was lost. Ask the model again. "
            "If the row only holds totals, remove it."
        )
