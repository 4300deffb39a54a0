"""Reading replies that were made elsewhere."""

from pathlib import Path

from devicemark.errors import DevicemarkError, some
from devicemark.fields import Fields
from devicemark.files import read_rows
from devicemark.records import Item, ItemId, Reply, label


def read_replies(path: Path) -> dict[ItemId, Reply]:
    replies: dict[ItemId, Reply] = {}
    repeated = []
    for place, row in read_rows(path):
        reply = _read_reply(Fields(place, row))
        if reply.id in replies:
            repeated.append(f"{label(reply.id)} ({place.rpartition(', ')[2]})")
        replies[reply.id] = reply
    if repeated:
        raise DevicemarkError(f"{path} has repeated keys: {some(repeated)}. Keep one reply for each item.")
    if not replies:
        raise DevicemarkError(f"{path} holds no replies. Write one JSON object a line, with test, key and reply.")
    return replies


def _read_reply(fields: Fields) -> Reply:
    test, key = fields.test(), fields.key()
    raw, answer, thinking = (fields.optional_text(name) for name in ("reply", "answer", "thinking"))
    counts = fields.optional_count("generated_tokens"), fields.optional_flag("capped")
    if raw or (raw is not None and not answer and not thinking):
        return Reply(test, key, raw, None, None, *counts)
    # A null with no thought beside it is more likely a failed request than a model's silence.
    if answer is None and not thinking and not (fields.has("answer") and counts[1]):
        raise fields.error(
            'neither `reply` nor `answer` holds text. Add one; write "" only if the model really wrote nothing.'
        )
    return Reply(test, key, None, answer or "", thinking, *counts)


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
