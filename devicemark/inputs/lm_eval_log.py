"""What lm-eval writes with --log_samples, as rows of a battery and as rows of replies."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from devicemark.inputs.fields import Fields
from devicemark.inputs.rows import is_json
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import read_rows

_FIELDS = {"doc_id", "doc", "arguments", "resps"}
_QUESTIONS = ("prompt", "question", "input", "problem", "query")
# The ids that the published batteries have as keys.
_IDS = ("key", "question_id", "unique_id")
_OF_THE_ITEM = ("choices", "options", "instruction_id_list", "kwargs", "category", "subject")


def is_log(rows: list[Fields]) -> bool:
    return bool(rows) and all(map(rows[0].has, _FIELDS)) and isinstance(rows[0].get("doc"), dict)


def is_log_file(path: Path) -> bool:
    with contextlib.suppress(DevicemarkError):
        return path.is_file() and is_json(path) and next(read_rows(path), ("", {}))[1].keys() >= _FIELDS
    return False


def battery_rows(rows: list[Fields]) -> list[Fields]:
    """Each prompt is the one that was sent, with any examples and chat template."""
    items = []
    for row in _documents(rows):
        doc = row.get("doc")
        item = {"key": row.get("doc_id"), "prompt": _asked(row)} | {
            name: doc[name] for name in _OF_THE_ITEM if name in doc
        }
        if "instruction_id_list" in doc:
            item["test"] = "ifeval"
        else:
            item["target"] = row.structured("target") if str(row.get("target")).startswith("[") else row.get("target")
        items.append(Fields(row.place, item))
    return items


def reply_rows(rows: list[Fields], by_doc_id: bool) -> list[Fields]:
    """Unless the log is its own battery, each reply is matched by its document's id or question."""
    replies: list[Fields] = []
    for row in _documents(rows):
        doc, texts = row.get("doc"), row.get("resps")[0]
        key = next((doc[name] for name in _IDS if name in doc), None)
        question = next((doc[name] for name in _QUESTIONS if isinstance(doc.get(name), str)), None)
        item = {"key": row.get("doc_id")} if by_doc_id else {"key": key, "question": question}
        item |= {"sent": _asked(row)}
        replies += (Fields(row.place, item | {"reply": text, "sample": nth}) for nth, text in enumerate(texts))
    return replies


def _documents(rows: list[Fields]) -> Iterator[Fields]:
    """A task with several filters logs each document once for each."""
    seen: dict[str, Any] = {}
    for row in rows:
        responses = row.get("resps")
        texts = responses[0] if isinstance(responses, list) and len(responses) == 1 else None
        if not (isinstance(row.get("doc"), dict) and isinstance(texts, list) and texts and _asked(row)) or not all(
            isinstance(text, str) for text in texts
        ):
            raise row.error(
                "this lm-eval log holds no generated reply. Use the log of a generate_until task, or for "
                "log-likelihoods run a likelihood suite with `devicemark run`."
            )
        if (doc_id := str(row.get("doc_id"))) not in seen:
            yield row
        if seen.setdefault(doc_id, texts) != texts:
            raise row.error(f"document {doc_id} has other replies above. Score each task's log by itself.")


def _asked(row: Fields) -> str | None:
    """Older releases wrote `arguments` as lists."""
    value: Json | Any = row.get("arguments")
    while isinstance(value, dict | list) and value:
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else None
