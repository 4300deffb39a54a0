"""From format 1 to format 2. Format 1 had sentences with no codes, and an `identity` with other names."""

import json
import re

from devicemark.core.config import RunIdentity
from devicemark.core.notices import Deviation, Notice
from devicemark.core.wording import sentence, words
from devicemark.support.data import Json

_COUNT, _BOUND = r"(?P<count>\d[\d,]{0,14})", r"(?P<bound>\d[\d,]{0,14})"
_REPLIES = rf"{_COUNT} repl(?:y|ies)"
_DEVIATIONS = {
    "limit": f"a limit of {_COUNT} items",
    "only": r"only (?P<text>[\w, ]+)",
    "cap": f"a cap of {_COUNT} tokens",
    "fewer_items": f"{_COUNT} of {_BOUND} items",
    "other_file_size": rf"the file of (?P<text>\w+) has {_COUNT} items, not {_BOUND}",
    "missing_replies": f"{_COUNT} missing repl(?:y|ies) scored as wrong",
    "system_prompt": "a system prompt",
    "budget": f"a thinking budget of {_COUNT} tokens?",
    "budget_with_message": f"a thinking budget of {_COUNT} tokens?, with a message",
    "unstated_budget": "a thinking budget that it does not state",
    "past_the_cap": f"{_REPLIES} longer than the cap",
    "capped_early": f"{_REPLIES} capped early, at {_BOUND} tokens or fewer",
    "capped_but_short": f"{_REPLIES} capped, yet too short for {_BOUND} tokens",
    "no_bos": "prompts that lack the model's BOS token",
    "other_prompts": f"{_COUNT} prompts? not the battery's",
}
_NOTICES = {
    "always_thinks": r"This model's thinking cannot be switched off, so the row is labelled `always`\.",
    "replies_think": rf"{_REPLIES} holds? a thought, so the row is labelled `always`\.",
    "no_switch": r"This model has no thinking switch, so there is one row and nothing to compare\.",
    "prompt_opens_thought": (
        r"A reply closes a thought that it did not open, so the prompt is taken to open every thought\."
    ),
    "other_markers": (
        r"The replies think between `(?P<opener>[^`]+)` and `(?P<closer>[^`]+)`, so they are split there\."
    ),
    "no_thoughts": (
        r"Warning: the row is labelled as thinking, but no reply (?:has a thought between tags, so each is scored "
        r"whole\. If the model sets its thoughts apart in words, give those|opens a thought with (?:`[^`]{1,60}`|any "
        r"known marker)\. If the model marks its thoughts in another way, they were scored as answers and the score "
        r"is wrong: read a reply in items\.jsonl, and run again) with --markers OPEN CLOSE\."
    ),
    "markers_while_off": (
        rf"Warning: {_REPLIES} holds? thinking markers with thinking off\. Such a reply is scored whole\."
    ),
    "thoughts_while_off": rf"Warning: {_REPLIES} came with a thought, but the row is not labelled as thinking\.",
    "keeps_no_bos": (
        r"This run was begun with prompts that lack the model's BOS token, and keeps to that\. "
        r"Give a new --name to follow the protocol\."
    ),
    "item_system_prompts": rf"{_COUNT} items? ha(?:s|ve) a system prompt that takes the place of the run's\.",
    "no_seconds": r"This folder was made without `seconds`\. Give a new --name to record them\.",
    "low_precision": (
        r"Warning: scored in (?P<text>\w+), whose rounding changes close picks\. Published figures are in float32\."
    ),
}
_RENAMED_IN_IDENTITY = {
    "battery": "battery_version",
    "items": "items_sha256",
    "template": "template_sha256",
    "tokenizer": "tokenizer_sha256",
    "mode": "thinking_mode",
    "switch": "thinking_switch",
    "thinking switched on": "thinking_switched_on",
    "budget_markers": "markers",
    "add_bos": "add_bos_token",
    "replies": "replies_sha256",
}


def upgrade_setup(setup: Json) -> Json:
    deviations = [parse_deviation(one) for one in setup.get("deviations", [])]
    if setup["battery_version"].startswith("file-"):
        # A user's own battery has no protocol, so its cap is no deviation.
        deviations = [one for one in deviations if (one.code, one.count) != ("cap", setup.get("max_tokens"))]
    notices = [Notice(**_parse(one, _NOTICES)) for one in setup.get("notices", [])]
    return setup | {
        "limit_rule": setup.get("limit_rule", "stratified" if setup.get("limit") else "prefix"),
        "deviations": list(map(words, deviations)),
        "notices": list(map(sentence, notices)),
        "codes": {"deviations": deviations, "notices": notices},
        "identity": _identity(setup) if setup.get("identity") else None,
    }


def parse_deviation(text: str) -> Deviation:
    return Deviation(**_parse(text, _DEVIATIONS))


def upgrade_identity(stored: RunIdentity, wanted: RunIdentity, also_accepted: Json) -> RunIdentity:
    """Takes the wanted value wherever the stored one is how format 1 wrote it. Only the model's files can tell."""
    same = {
        name: value
        for name, value in wanted
        if any(_was_written_as(one, getattr(stored, name)) for one in (value, also_accepted.get(name, value)))
    }
    return stored.model_copy(update=same)


def without_error_text(log: str) -> str:
    """Release 0.1.0 logged a server's words when it stopped, and those may quote a prompt."""
    return re.sub("(?m)(?<=Z Stopped):.*", ".", log)


def _parse(text: str, patterns: dict[str, str]) -> Json:
    for code, pattern in patterns.items():
        if found := re.fullmatch(pattern, text):
            values = found.groupdict()
            numbers = {name: int(values[name].replace(",", "")) for name in ("count", "bound") if name in values}
            return {"code": code} | values | numbers
    return {"code": "other", "text": text}


def _identity(setup: Json) -> Json:
    old = dict(setup["identity"])
    if "chat" in old:
        # `devicemark score` had a form of its own.
        old |= old.pop("chat") | {"thinking switched on": old.get("thinking") == "on"}
    else:
        # Release 0.1.0 listed these, though they decide no reply.
        old = {name: value for name, value in old.items() if name not in ("markers", "prompt_opens_thought")}
    implied = {"battery_version": setup["battery_version"], "limit": setup.get("limit")}
    return implied | {_RENAMED_IN_IDENTITY.get(name, name): value for name, value in old.items()}


def _was_written_as(value: object, written: object) -> bool:
    """Release 0.1.0 blanked whatever looked private, which could be a part of a model's name or a stop token."""
    pattern = ".+".join(
        map(re.escape, re.split("<key>|<path>|<address>", json.dumps(written, sort_keys=True, default=str)))
    )
    return re.fullmatch(pattern, json.dumps(value, sort_keys=True, default=str)) is not None
