"""The one adapter from the replica's format, which has fewer fields and a boolean `thinking`, to our records."""

import functools
import json

from devicemark.batteries.published import BATTERY_OF_VERSION, PER_CATEGORY, REPLICA_CATEGORIES, REPLICA_IDS
from devicemark.core.config import RunConfig
from devicemark.store import recompute
from devicemark.store.format_1 import parse_deviation
from devicemark.support.data import Json, whole_number

_SHOWN = ("revision", "backend", "dtype", "quantization", "hash_key")
# Only these are read. Another tool may use any other name in a sense of its own.
_OF_A_LINE = {
    *("test", "key", "prompt", "thinking", "thinking_chars", "answer", "content_chars", "generated_tokens", "capped"),
    *("answered", "correct", "parsed", "parsed_how", "ifeval", "rules"),
    # A copy without text has these too.
    *("prompt_sha256", "reply_sha256", "thought_unclosed", "timed_out"),
}
_OF_THE_SCORES = {"version", "n", "composite", "answered_pct", "median_tokens", "time_frontier"}
_OF_A_TEST = {"n", "acc", "ci", "answered_pct", "median_tokens", "capped_count", "max_tokens", "acc_per_prompt"}


def is_replica(setup: Json) -> bool:
    return "format_version" not in setup


def adapt_setup(name: str, setup: Json, scores: Json) -> RunConfig:
    """The folder's name says which model it is."""
    thinking, stated = setup.get("thinking", name.endswith("__thinking")), setup.get("deviations") or []
    if not isinstance(thinking, str):
        thinking = "on" if thinking else "off"
    battery = str(BATTERY_OF_VERSION.get(scores["version"], scores["version"]))
    stated_cap = whole_number(setup.get("max_tokens"))
    shown: Json = {field: str(setup[field]) for field in _SHOWN if setup.get(field)}
    return RunConfig(
        **shown,
        model=name.removesuffix("__thinking").replace("__", "/", 1),
        thinking=thinking,
        battery=battery,
        battery_version=scores["version"],
        battery_title=battery,
        max_tokens=stated_cap if isinstance(stated_cap, int) else recompute.stated_cap(scores, {}),
        deviations=[parse_deviation(str(one)) for one in (stated if isinstance(stated, list) else [stated])],
        counts_from_text=True,
        text=setup.get("text") is not False,
    )


def adapt_scores(scores: Json) -> Json:
    tests = {name: _only(_OF_A_TEST, test) for name, test in dict(scores["tests"]).items()}
    return _only(_OF_THE_SCORES, scores) | {"tests": tests}


def adapt_line(line: Json) -> Json:
    """The line as one of ours would have it. A null is as a field left out, but in text, where it is empty."""
    fields = {name: value for name, value in _only(_OF_A_LINE, line).items() if value is not None}
    for name, count in (("thinking", "thinking_chars"), ("answer", "content_chars")):
        if name in line:
            fields.setdefault(count, len(fields.setdefault(name, "")))
    fields.setdefault("thought_unclosed", bool(fields.get("thinking_chars") and not fields.get("content_chars")))
    if "answer" not in line and "cause" in line:
        # Our copy without text records a loop, which only the text could show.
        fields["cause"] = "looped" if line["cause"] == "looped" else None
    if "parsed" in fields:
        fields["parsed"] = str(fields["parsed"])
    return fields | {"group": str(line.get("group") or _group(line))}


def _only(names: set[str], fields: Json) -> Json:
    return {name: fields[name] for name in fields if name in names}


def _group(line: Json) -> str:
    """An item's rules or its key tell it."""
    key = str(line["key"])
    if line["test"] == "ifeval":
        return str(line["rules"][0]["id"]).partition(":")[0]
    if line["test"] == "math" and key.count("/") == 2:
        return key.split("/")[1].title().replace("_And_", " & ")
    return _categories().get(key, "") if line["test"] == "mmlu_pro" else ""


@functools.cache
def _categories() -> dict[str, str]:
    keys = json.loads(REPLICA_IDS.read_bytes())["mmlu_pro"]
    return {str(key): REPLICA_CATEGORIES[nth // PER_CATEGORY] for nth, key in enumerate(keys)}
