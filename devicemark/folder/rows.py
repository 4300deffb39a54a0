"""The lines of items.jsonl for a chat battery, and the way back from them."""

from devicemark.chat.split import Parts
from devicemark.records import Item, Reply
from devicemark.support.data import Json, json_hash, text_hash


def item_row(item: Item, reply: Reply, parts: Parts, verdict: Json) -> Json:
    return {"test": item.test, "key": item.key, **verdict, **item_fields(item), **reply_fields(reply, parts)}


def item_fields(item: Item) -> Json:
    """What the battery decides, whatever the model."""
    asked: Json = {"kwargs": list(item.kwargs)} if item.test == "ifeval" else {"gold": item.gold}
    if item.n_options:
        asked["n_options"] = item.n_options
    return {"group": item.group, **asked, "prompt": item.prompt, "prompt_chars": len(item.prompt)}


def reply_fields(reply: Reply, parts: Parts) -> Json:
    return {
        "generated_tokens": reply.generated_tokens,
        "capped": reply.capped,
        **({"ended_by_runtime": True} if reply.ended_by_runtime else {}),
        "thought_unclosed": parts.unclosed,
        "thinking": parts.thinking,
        "thinking_chars": len(parts.thinking),
        "answer": parts.answer,
        "content_chars": len(parts.answer),
    }


def item_of(row: Json) -> Item:
    """Needs the fields that only our own folders have."""
    instructions = tuple(rule["id"] for rule in row.get("rules", ()))
    asked = row.get("gold", ""), row.get("n_options", 0), instructions, tuple(row.get("kwargs", ()))
    return Item(row["test"], row["key"], row["prompt"], row["group"], *asked)


def lost_to_thinking(row: Json) -> bool:
    """Other people's folders do not mark an unclosed thought, but show it as a thought with no answer."""
    return bool(row.get("thought_unclosed", row.get("thinking_chars") and not row.get("content_chars")))


def prompt_hash(row: Json) -> str | None:
    """What was asked, also in a copy without text."""
    return text_hash(row["prompt"]) if row.get("prompt") else row.get("prompt_sha256") or row.get("doc_hash")


def reply_hash(row: Json) -> str | None:
    return json_hash([row.get("thinking") or "", row["answer"] or ""]) if "answer" in row else row.get("reply_sha256")
