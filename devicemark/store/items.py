"""The lines of items.jsonl: making one, reading it as a `Result`, and the hashes that stand for its text."""

from devicemark.chat.split import Parts
from devicemark.core.item import Item
from devicemark.core.messages import Tools, conversation, conversation_hash
from devicemark.core.reply import Reply
from devicemark.core.result import Pick, Result, SuiteVerdict, Verdict
from devicemark.stats.causes import cause_of, could_be_a_loop
from devicemark.store import recompute
from devicemark.support.data import Json, json_hash, text_hash
from devicemark.tasks import verdict_type

# These end a line, so that its short fields can be read without scrolling.
_TEXT = (
    "tools",
    "system",
    "messages",
    "prompt",
    "prompt_chars",
    "thinking",
    "thinking_chars",
    "answer",
    "content_chars",
)
_IF_KNOWN = (
    "thinking_tokens",
    "thought_cut",
    "prompt_tokens",
    "seconds",
    "first_token_seconds",
    "first_answer_seconds",
)


def chat_line(item: Item, sample: int | None, reply: Reply, parts: Parts, verdict: Verdict) -> Json:
    line: Json = {"test": item.test, "key": item.key} | ({} if sample is None else {"sample": sample})
    line |= {"group": item.group, **verdict.model_dump()}
    line |= item.as_json() | reply_fields(reply, parts)
    line["cause"] = read_result(line).cause
    text = {name: line.pop(name) for name in _TEXT if name in line}
    return line | text


def reply_fields(reply: Reply, parts: Parts) -> Json:
    fields: Json = {"generated_tokens": reply.generated_tokens, "capped": reply.capped}
    fields |= {name: True for name in ("ended_by_runtime", "missing") if getattr(reply, name)}
    fields |= {name: value for name in (*_IF_KNOWN, "readings") if (value := getattr(reply, name)) is not None}
    return fields | {
        "thought_unclosed": parts.unclosed,
        "thinking": parts.thinking,
        "thinking_chars": len(parts.thinking),
        "answer": parts.answer,
        "content_chars": len(parts.answer),
    }


def read_result(line: Json) -> Result:
    """The cause is derived again, not taken from the line."""
    kind = (Pick if "loglikelihoods" in line else SuiteVerdict) if "metric" in line else verdict_type(line)
    derived = {"key": str(line["key"]), "verdict": kind.model_validate(line), "tally": recompute.tally(line)}
    result = Result.model_validate(line | derived)
    result = result.model_copy(update={"cause": cause_of(result)})
    is_known = result.answer is not None or "cause" in line or not could_be_a_loop(result)
    return result.model_copy(update={"loop_is_known": is_known})


def split_reply(result: Result) -> Reply:
    """For a folder without its journal."""
    return Reply(
        answer=result.answer or "",
        thinking=result.thinking or "",
        generated_tokens=result.generated_tokens,
        capped=result.capped,
        ended_by_runtime=result.ended_by_runtime or None,
        missing=result.missing or None,
        readings=result.readings.as_json() if result.readings else None,
        **{name: getattr(result, name) for name in _IF_KNOWN},
    )


def asked_hash(prompt: str, system: str | None, turns: list[Json] | None, tools: Tools | None) -> str:
    """`system` is the item's own, not the run's."""
    if turns or tools:
        return conversation_hash(conversation(prompt, system, turns), tools)
    return json_hash([system, prompt]) if system else text_hash(prompt)


def prompt_hash(result: Result) -> str | None:
    if result.prompt:
        return asked_hash(result.prompt, result.system, result.messages, result.tools)
    return result.prompt_sha256 or result.doc_hash


def reply_hash(result: Result) -> str | None:
    return result.reply_sha256 if result.answer is None else json_hash([result.thinking or "", result.answer])
