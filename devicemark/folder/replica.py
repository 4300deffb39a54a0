"""The one adapter from the replica's format, which has fewer fields and a boolean `thinking`, to our records."""

import functools
import json

from devicemark.batteries.published import BATTERY_OF_VERSION, PER_CATEGORY, REPLICA_CATEGORIES, REPLICA_IDS
from devicemark.folder import recompute
from devicemark.records import Setup
from devicemark.support.data import Json

_SHOWN = ("revision", "backend", "dtype", "quantization")


def is_replica(setup: Json) -> bool:
    return "format_version" not in setup


def replica_setup(name: str, setup: Json, scores: Json) -> Setup:
    """The folder's name says which model it is."""
    thinking, stated = setup.get("thinking", name.endswith("__thinking")), setup.get("deviations") or []
    if not isinstance(thinking, str):
        thinking = "on" if thinking else "off"
    battery = str(BATTERY_OF_VERSION.get(scores["version"], scores["version"]))
    shown: Json = {field: str(setup[field]) for field in _SHOWN if setup.get(field)}
    return Setup(
        **shown,
        model=name.removesuffix("__thinking").replace("__", "/", 1),
        thinking=thinking,
        battery=battery,
        battery_version=scores["version"],
        battery_title=battery,
        max_tokens=recompute.stated_cap(scores, setup),
        deviations=[str(one) for one in stated] if isinstance(stated, list) else [str(stated)],
        counts_from_text=True,
        text=setup.get("text") is not False,
    )


def replica_fields(row: Json) -> Json:
    """What a row of ours would have beside these fields, or in their place."""
    fields: Json = {name: row[name] or "" for name in ("thinking", "answer") if name in row}
    if "thought_unclosed" not in row:
        fields["thought_unclosed"] = bool(row.get("thinking_chars") and not row.get("content_chars"))
    return fields | {"group": row.get("group") or _group(row), "thinking_chars": row.get("thinking_chars") or 0}


def _group(row: Json) -> str:
    """An item's rules or its key tell it."""
    key = str(row["key"])
    if row["test"] == "ifeval":
        return str(row["rules"][0]["id"]).partition(":")[0]
    if row["test"] == "math" and key.count("/") == 2:
        return key.split("/")[1].title().replace("_And_", " & ")
    return _categories().get(key, "") if row["test"] == "mmlu_pro" else ""


@functools.cache
def _categories() -> dict[str, str]:
    keys = json.loads(REPLICA_IDS.read_bytes())["mmlu_pro"]
    return {str(key): REPLICA_CATEGORIES[nth // PER_CATEGORY] for nth, key in enumerate(keys)}
