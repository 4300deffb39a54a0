"""Text and JSON: their hashes, and their odd characters."""

import hashlib
import json
from typing import Any

Json = dict[str, Any]


def whole_characters(text: str) -> str:
    """No tokenizer takes half of a surrogate pair."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def whole_number(value: object) -> object:
    """Data frames and some servers write 7 as 7.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def json_hash(value: object) -> str:
    return text_hash(json.dumps(value, sort_keys=True))


def refuse_constant(constant: str) -> None:
    """Python's decoder would take NaN and Infinity."""
    raise ValueError(f"{constant} is not a JSON value")


def without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("an object has a name twice")
    return dict(pairs)
