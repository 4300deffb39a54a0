"""setup.json says several things twice, and its rows say them again. All must agree."""

import shlex
import statistics
from itertools import pairwise

from devicemark.chat.profile import Profile
from devicemark.core.config import RunConfig, RunIdentity
from devicemark.core.protocol import CHAT_BATTERIES, LIKELIHOOD_BATTERIES, PROTOCOL_CAP
from devicemark.core.wording import listed
from devicemark.store.folder import SPEED, RunFolder
from devicemark.store.speeds import other_artifact, read_speeds
from devicemark.support.data import text_hash
from devicemark.tasks import TASKS
from devicemark.verifier.report import Report
from devicemark.version import SCORING_VERSION, VERSION

# The fields that `identity` has too.
_IN_IDENTITY = [name for name in RunIdentity.model_fields if name in RunConfig.model_fields]
_ONLY_OURS = ("identity", "items_sha256", "battery_version")


def check_labels(run: RunFolder, report: Report) -> None:
    if run.deviations:
        report.notes.append(f"This is a partial run: {listed(run.deviations)}.")
    if run.is_foreign:
        if any(name in run.setup for name in _ONLY_OURS):
            report.problems.append("setup.json has devicemark's own fields, but its `format_version` is gone")
        return
    setup, identity = run.config, run.config.identity
    if unlisted := [one for one in run.deviations if one not in setup.deviations]:
        report.problems.append(f"setup.json does not list that the run has {listed(unlisted)}")
    if setup.battery_version != run.metrics.version:
        report.problems.append("setup.json and scores.json name different batteries")
    if setup.counts_from_text and setup.backend != "replies":
        report.problems.append("setup.json has `counts_from_text`, which only another tool's replies can have")
    warns = any(notice.code == "thoughts_while_off" for notice in setup.notices)
    if not run.config.thinks and any(row.thinking_chars for row in run.results) and not warns:
        report.problems.append(f"setup.json has thinking {setup.thinking} and no warning, but the rows hold thoughts")
    if setup.system_sha256 != (setup.system and text_hash(setup.system)) and (setup.text or setup.system):
        report.problems.append("the system prompt in setup.json is not the one whose hash it records")
    if not (identity and (setup.chat or run.is_likelihood)):
        report.problems.append("setup.json has lost its `identity` or its `chat`")
    else:
        report.problems += [
            f"setup.json has {field} {stated!s:.80}, but the run began with {began!s:.80}"
            for field, (stated, began) in _stated_twice(setup, identity).items()
            if stated != began
        ]
    _check_battery(run, report)
    _check_command(run, report)
    _check_speeds(run, report)
    report.checked.append("the model, thinking, cap and deviations in setup.json agree with the rest of the folder")


def _stated_twice(config: RunConfig, identity: RunIdentity) -> dict[str, tuple[object, object]]:
    pairs: dict[str, tuple[object, object]] = {
        name: (getattr(config, name), getattr(identity, name)) for name in _IN_IDENTITY
    }
    if chat := config.chat:
        pairs["the thinking label"] = config.thinking, Profile.from_config(chat).label(identity.thinking_switched_on)
        pairs["the budget's message"] = chat.budget_message, identity.budget_message
        pairs["the template"] = chat.template_sha256, identity.template_sha256
        # Where the template shows no thinking, the mode is settled only after the run has begun.
        if identity.thinking_mode in ("switchable", "always"):
            pairs["the thinking mode"] = chat.mode, identity.thinking_mode
        if identity.stop_tokens is not None:
            pairs["the stop tokens"] = chat.stop_tokens, identity.stop_tokens
    return pairs


def _check_battery(run: RunFolder, report: Report) -> None:
    """What can be told without the battery at hand."""
    setup = run.config
    if run.has_own_battery:
        is_whole = not (setup.limit or setup.hash_key) and setup.items_sha256 and not run.is_likelihood
        is_honest = (
            setup.battery not in (*CHAT_BATTERIES, *LIKELIHOOD_BATTERIES)
            and setup.battery_title == f"{setup.battery} (a user's file)"
            and setup.battery_version.startswith(f"file-{str(setup.items_sha256)[:12]}" if is_whole else "file-")
        )
    else:
        is_honest = run.is_likelihood or all(row.test in TASKS for row in run.results)
    if not is_honest:
        report.problems.append(f"setup.json names the battery {setup.battery_title!r:.80}, but the rows are not its")
    if setup.packages.get("devicemark") == VERSION and setup.scoring_version != SCORING_VERSION:
        report.problems.append("setup.json has a scoring version that the release which wrote it does not have")


def _check_command(run: RunFolder, report: Report) -> None:
    words = shlex.split(run.config.command)
    given = dict(pairwise(words))
    agrees = {
        "cap": int(given.get("--max-tokens", PROTOCOL_CAP)) == (run.config.max_tokens or PROTOCOL_CAP),
        "model": given.get("--model", given.get("--name", "")).startswith(run.config.model),
        "thinking": run.config.thinking not in ("on", "off") or given.get("--thinking", "off") == run.config.thinking,
        "thinking budget": given.get("--thinking-budget", "none") == str(run.config.thinking_budget).lower(),
        "system prompt": ("--system-file" in given) == bool(run.config.system_sha256),
    }
    report.problems += [f"the command in setup.json has another {what}" for what, same in agrees.items() if not same]


def _check_speeds(run: RunFolder, report: Report) -> None:
    for entry in read_speeds(run.path):
        if entry.source != "measured":
            continue
        if not entry.decode_trials or entry.decode_tokens_per_second != round(
            statistics.median(entry.decode_trials), 2
        ):
            report.problems.append(f"{SPEED}: the decode speed measured on {entry.device} is not its trials' median")
        if name := other_artifact(run, entry.as_json()):
            report.problems.append(f"{SPEED}: what was measured on {entry.device} has another {name}")
