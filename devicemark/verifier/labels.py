"""setup.json says several things twice, and its rows say them again. All must agree."""

import shlex
import statistics
from itertools import pairwise

from devicemark.batteries import CHAT_BATTERIES, LIKELIHOOD_BATTERIES
from devicemark.chat.profile import Profile
from devicemark.records import PROTOCOL_CAP, ChatSetup, Setup
from devicemark.store.reader import SPEED, Run, read_speed
from devicemark.store.speeds import other_artifact
from devicemark.support.data import text_hash
from devicemark.tasks import TASKS
from devicemark.verifier.report import Report
from devicemark.version import SCORING_VERSION, VERSION

# Each field of `identity`, and the field beside it that says the same.
_SAID_TWICE = {"items": "items_sha256", "battery": "battery_version", "add_bos": "add_bos_token"} | {
    name: name
    for name in (
        *("model", "revision", "model_sha256", "backend", "dtype", "quantization"),
        *("thinking", "limit", "max_tokens", "items_sha256", "context"),
    )
}
# Earlier releases had neither, so one that `identity` lacks was not set.
_UNSET_IF_ABSENT = ("thinking_budget", "system_sha256")
_ONLY_OURS = ("identity", "items_sha256", "battery_version")


def check_labels(run: Run, report: Report) -> None:
    if run.deviations:
        report.notes.append(f"This is a partial run: {'; '.join(run.deviations)}.")
    if run.is_replica:
        if any(name in run.files.setup for name in _ONLY_OURS):
            report.problems.append("setup.json has devicemark's own fields, but its `format_version` is gone")
        return
    setup, identity = run.setup, run.setup.identity
    if unlisted := [one for one in run.deviations if one not in setup.deviations]:
        report.problems.append(f"setup.json does not list that the run has {'; '.join(unlisted)}")
    if setup.battery_version != run.scores.version:
        report.problems.append("setup.json and scores.json name different batteries")
    if setup.counts_from_text and setup.backend != "replies":
        report.problems.append("setup.json has `counts_from_text`, which only another tool's replies can have")
    if not run.thinks and any(row.thinking_chars for row in run.rows) and not any(map(_warns, setup.notices)):
        report.problems.append(f"setup.json has thinking {setup.thinking} and no warning, but the rows hold thoughts")
    pairs = {
        field: (run.files.setup.get(field), identity[name]) for name, field in _SAID_TWICE.items() if name in identity
    }
    # The replies may have corrected this label.
    if pairs.get("thinking") == ("always", "none"):
        del pairs["thinking"]
    pairs |= {name: (getattr(setup, name), identity.get(name)) for name in _UNSET_IF_ABSENT}
    if setup.system_sha256 != (setup.system and text_hash(setup.system)) and (setup.text or setup.system):
        report.problems.append("the system prompt in setup.json is not the one whose hash it records")
    if not (identity and (setup.chat or run.is_likelihood)):
        report.problems.append("setup.json has lost its `identity` or its `chat`")
    elif setup.chat:
        pairs |= _said_of_chat(setup, setup.chat)
    report.problems += [
        f"setup.json has {field} {stated!s:.80}, but the run began with {began!s:.80}"
        for field, (stated, began) in pairs.items()
        if stated != began
    ]
    _check_battery(run, report)
    _check_command(run, report)
    _check_speeds(run, report)
    report.checked.append("the model, thinking, cap and deviations in setup.json agree with the rest of the folder")


def _warns(notice: str) -> bool:
    return "came with a thought" in notice


def _said_of_chat(setup: Setup, chat: ChatSetup) -> dict[str, tuple[object, object]]:
    identity = setup.identity
    began = identity.get("chat", identity)
    label = Profile.from_description(chat.as_json()).label(
        identity.get("thinking switched on", identity.get("thinking") == "on")
    )
    pairs: dict[str, tuple[object, object]] = {"the thinking label": (setup.thinking, label)}
    pairs["the budget's message"] = chat.budget_message, identity.get("budget_message")
    if "template" in identity:
        pairs["the template"] = chat.template_sha256, identity["template"]
    # Where the template shows no thinking, the mode is settled only after the run has begun.
    if began.get("mode") in ("switchable", "always"):
        pairs["the thinking mode"] = chat.mode, began["mode"]
    if "stop_tokens" in began:
        pairs["the stop tokens"] = chat.stop_tokens, began["stop_tokens"]
    return pairs


def _check_battery(run: Run, report: Report) -> None:
    """What can be told without the battery at hand."""
    setup = run.setup
    if run.has_own_battery:
        is_whole = not (setup.limit or setup.hash_key) and setup.items_sha256 and not run.is_likelihood
        is_honest = (
            setup.battery not in (*CHAT_BATTERIES, *LIKELIHOOD_BATTERIES)
            and setup.battery_title == f"{setup.battery} (a user's file)"
            and setup.battery_version.startswith(f"file-{str(setup.items_sha256)[:12]}" if is_whole else "file-")
        )
    else:
        is_honest = run.is_likelihood or all(row.test in TASKS for row in run.rows)
    if not is_honest:
        report.problems.append(f"setup.json names the battery {setup.battery_title!r:.80}, but the rows are not its")
    if setup.packages.get("devicemark") == VERSION and setup.scoring_version != SCORING_VERSION:
        report.problems.append("setup.json has a scoring version that the release which wrote it does not have")


def _check_command(run: Run, report: Report) -> None:
    words = shlex.split(run.setup.command)
    given = dict(pairwise(words))
    agrees = {
        "cap": int(given.get("--max-tokens", PROTOCOL_CAP)) == (run.setup.max_tokens or PROTOCOL_CAP),
        "model": given.get("--model", given.get("--name", "")).startswith(run.setup.model),
        "thinking": run.setup.thinking not in ("on", "off") or given.get("--thinking", "off") == run.setup.thinking,
        "thinking budget": given.get("--thinking-budget", "none") == str(run.setup.thinking_budget).lower(),
        "system prompt": ("--system-file" in given) == bool(run.setup.system_sha256),
    }
    report.problems += [f"the command in setup.json has another {what}" for what, same in agrees.items() if not same]


def _check_speeds(run: Run, report: Report) -> None:
    for entry in read_speed(run.path):
        if entry.source != "measured":
            continue
        if not entry.decode_trials or entry.decode_tokens_per_second != round(
            statistics.median(entry.decode_trials), 2
        ):
            report.problems.append(f"{SPEED}: the decode speed measured on {entry.device} is not its trials' median")
        if name := other_artifact(run, entry.as_json()):
            report.problems.append(f"{SPEED}: what was measured on {entry.device} has another {name}")
