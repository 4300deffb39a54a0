"""The lines of items.jsonl, and the way back from them to items and replies."""

from devicemark.chat.split import Parts
from devicemark.records import Pick, Reply, Row, SuiteVerdict, Verdict
from devicemark.stats.causes import cause_of
from devicemark.store import recompute
from devicemark.support.data import Json, json_hash, text_hash
from devicemark.tasks import item_from_row, verdict_type
from devicemark.tasks.item import Item

# These end a line, so that what is short can be read without scrolling.
_TEXT = ("system", "prompt", "prompt_chars", "thinking", "thinking_chars", "answer", "content_chars")
_WHERE_KNOWN = ("thinking_tokens", "thought_cut", "seconds")


def chat_row(item: Item, reply: Reply, parts: Parts, verdict: Verdict) -> Row:
    line = {"test": item.test, "key": item.key, "group": item.group, **verdict.model_dump(exclude={"timed_out"})}
    if verdict.timed_out:
        line["timed_out"] = True
    line |= item.row_fields() | reply_fields(reply, parts)
    text = {name: line.pop(name) for name in _TEXT if name in line}
    row = read_row(line | text)
    return row.model_copy(update={"written": line | {"cause": row.cause} | text})


def read_row(written: Json, adapted: Json | None = None) -> Row:
    """`adapted` is another tool's line as an adapter reads it."""
    fields = adapted or written
    of_a_suite = Pick if "loglikelihoods" in written else SuiteVerdict
    kind = of_a_suite if "metric" in written else verdict_type(written)
    verdict = kind.model_validate(fields)
    derived = {"key": str(written["key"]), "verdict": verdict, "tally": recompute.tally(written), "written": written}
    row = Row.model_validate(fields | derived)
    return row.model_copy(update={"cause": cause_of(row)})


def reply_fields(reply: Reply, parts: Parts) -> Json:
    fields: Json = {"generated_tokens": reply.generated_tokens, "capped": reply.capped}
    if reply.ended_by_runtime:
        fields["ended_by_runtime"] = True
    if reply.missing:
        fields["missing"] = True
    fields |= {name: value for name in _WHERE_KNOWN if (value := getattr(reply, name)) is not None}
    return fields | {
        "thought_unclosed": parts.unclosed,
        "thinking": parts.thinking,
        "thinking_chars": len(parts.thinking),
        "answer": parts.answer,
        "content_chars": len(parts.answer),
    }


def item_of(row: Row) -> Item:
    """Needs the fields that only our own folders have."""
    return item_from_row(row.written)


def split_reply(row: Row) -> Reply:
    counts = row.generated_tokens, row.capped, row.ended_by_runtime or None
    known = {name: getattr(row, name) for name in _WHERE_KNOWN}
    return Reply(
        row.test, row.key, None, row.answer or "", row.thinking or "", *counts, **known, missing=row.missing or None
    )


def asked_hash(prompt: str, system: str | None) -> str:
    """`system` is the item's own, not the run's."""
    return json_hash([system, prompt]) if system else text_hash(prompt)


def prompt_hash(row: Row) -> str | None:
    """What was asked, also in a copy without text."""
    return asked_hash(row.prompt, row.system) if row.prompt else row.prompt_sha256 or row.doc_hash


def reply_hash(row: Row) -> str | None:
    return row.reply_sha256 if row.answer is None else json_hash([row.thinking or "", row.answer])
