"""Checks that setup.json agrees with itself and the results, and holds only sentences that devicemark writes."""

import re
import shlex
import statistics
from collections.abc import Iterator
from itertools import pairwise

from devicemark.batteries.bfcl import BFCL_VERSION, CATEGORIES
from devicemark.chat.profile import Profile
from devicemark.core.config import RunConfig, RunIdentity
from devicemark.core.notices import Deviation, Notice, NoticeCode
from devicemark.core.option import flag
from devicemark.core.options import SamplingOptions
from devicemark.core.protocol import CHAT_BATTERIES, LIKELIHOOD_BATTERIES, PROTOCOL_CAP
from devicemark.core.wording import listed, sentence, words
from devicemark.store.deviations import find_deviations
from devicemark.store.folder import SPEED, RunFolder
from devicemark.store.migrations import migrate
from devicemark.store.setup_file import config_json
from devicemark.store.speeds import other_artifact, read_speeds
from devicemark.support.data import text_hash
from devicemark.support.shell import pasteable
from devicemark.tasks import TASKS
from devicemark.verifier.report import Report
from devicemark.version import SCORING_VERSION, VERSION

# Notices that apply only under some thinking labels. `other` is free text, so it never applies.
_LABELS: dict[NoticeCode, tuple[str, ...]] = {
    "always_thinks": ("always",),
    "replies_think": ("always",),
    "no_switch": ("always", "none"),
    "prompt_opens_thought": ("always", "on"),
    "other_markers": ("always", "on"),
    "no_thoughts": ("always", "on"),
    "markers_while_off": ("off", "none"),
    "thoughts_while_off": ("off", "none"),
    "other": (),
}
# The deviations that the rest of the folder does not show.
_UNCHECKABLE = ("no_bos", "other_prompts", "past_the_cap", "other_file_size")
# The text fields that a code may fill. All others must be empty.
_TEXT_PATTERNS = {
    "other_markers": {"opener": "[^`]{1,60}", "closer": "[^`]{1,60}"},
    "low_precision": {"text": r"\w+"},
    "other_file_size": {"text": r"\w+"},
}


def check_config(run: RunFolder, report: Report) -> None:
    if run.deviations:
        report.notes.append(f"This is a partial run: {listed(run.deviations)}.")
    if not run.is_foreign:
        report.problems += [*_contradictions(run), *_battery_problems(run), *_command_problems(run.config)]
        report.problems += _speed_problems(run)
        report.checked.append("the model, thinking, cap and deviations in setup.json agree with the rest of the folder")
    elif run.setup.keys() & {"identity", "items_sha256", "battery_version"}:
        report.problems.append("setup.json has devicemark's own fields, but its `format_version` is gone")


def _contradictions(run: RunFolder) -> Iterator[str]:
    config = run.config
    if unlisted := [one for one in run.deviations if one not in config.deviations]:
        yield f"setup.json does not list that the run has {listed(unlisted)}"
    if config.battery_version != run.metrics.version:
        yield "setup.json and scores.json name different batteries"
    if config.counts_from_text and config.backend != "replies":
        yield "setup.json has `counts_from_text`, which only another tool's replies can have"
    warns = any(notice.code == "thoughts_while_off" for notice in config.notices)
    if not config.thinks and any(result.thinking_chars for result in run.results) and not warns:
        yield f"setup.json has thinking {config.thinking} and no warning, but the rows hold thoughts"
    if config.system_sha256 != (config.system and text_hash(config.system)) and (config.text or config.system):
        yield "the system prompt in setup.json is not the one whose hash it records"
    if not (config.identity and (config.chat or run.is_likelihood)):
        yield "setup.json has lost its `identity` or its `chat`"
        return
    for field, stated, began in _stated_twice(config, config.identity):
        if stated != began:
            yield f"setup.json has {field} {stated!s:.80}, but the run began with {began!s:.80}"


def _stated_twice(config: RunConfig, identity: RunIdentity) -> Iterator[tuple[str, object, object]]:
    # A run that stopped early has the identity of the whole run.
    shared = RunConfig.model_fields.keys() - ({"limit", "items_sha256"} if config.early_stop else set())
    yield from ((name, getattr(config, name), began) for name, began in identity if name in shared)
    if chat := config.chat:
        yield "the thinking label", config.thinking, Profile.from_config(chat).label(identity.thinking_switched_on)
        yield "the budget's message", chat.budget_message, identity.budget_message
        yield "the template", chat.template_sha256, identity.template_sha256
        # If the template shows no thinking, the mode comes from a probe after the identity is recorded.
        if identity.thinking_mode in ("switchable", "always"):
            yield "the thinking mode", chat.mode, identity.thinking_mode
        if identity.stop_tokens is not None:
            yield "the stop tokens", chat.stop_tokens, identity.stop_tokens


def _battery_problems(run: RunFolder) -> Iterator[str]:
    """The checks that do not need the battery itself."""
    config = run.config
    if run.has_own_battery:
        is_whole = not (config.limit or config.hash_key) and config.items_sha256 and not run.is_likelihood
        is_honest = (
            config.battery not in (*CHAT_BATTERIES, *LIKELIHOOD_BATTERIES)
            and config.battery_title == f"{config.battery} (a user's file)"
            and config.battery_version.startswith(f"file-{str(config.items_sha256)[:12]}" if is_whole else "file-")
        )
    else:
        tests = CATEGORIES if run.metrics.version == BFCL_VERSION else TASKS
        is_honest = run.is_likelihood or all(result.test in tests for result in run.results)
    if not is_honest:
        yield f"setup.json names the battery {config.battery_title!r:.80}, but the rows are not its"
    if config.packages.get("devicemark") == VERSION and config.scoring_version != SCORING_VERSION:
        yield "setup.json has a scoring version that the release which wrote it does not have"


def _command_problems(config: RunConfig) -> list[str]:
    given = dict(pairwise(shlex.split(config.command)))
    sampling = SamplingOptions.pick({name: given.get(flag(name)) for name in SamplingOptions.declared()})
    agrees = {
        "cap": int(given.get("--max-tokens", PROTOCOL_CAP)) == (config.max_tokens or PROTOCOL_CAP),
        "model": given.get("--model", given.get("--name", "")).startswith(config.model),
        "thinking": config.thinking not in ("on", "off") or given.get("--thinking", "off") == config.thinking,
        "thinking budget": given.get("--thinking-budget", "none") == str(config.thinking_budget).lower(),
        "system prompt": ("--system-file" in given) == bool(config.system_sha256),
        "way of sampling": sampling.settings == config.sampling,
        "number of samples": config.backend == "replies" or sampling.samples == config.samples,
    }
    return [f"the command in setup.json has another {what}" for what, same in agrees.items() if not same]


def _speed_problems(run: RunFolder) -> Iterator[str]:
    for entry in (entry for entry in read_speeds(run.path) if entry.source == "measured"):
        trials = entry.decode_trials
        if not trials or entry.decode_tokens_per_second != round(statistics.median(trials), 2):
            yield f"{SPEED}: the decode speed measured on {entry.device} is not its trials' median"
        if name := other_artifact(run, entry.as_json()):
            yield f"{SPEED}: what was measured on {entry.device} has another {name}"


def check_sentences(run: RunFolder, report: Report) -> None:
    """The README repeats the notices, deviations and command, so they must hold no text of a forger's choosing."""
    config, expected = run.config, config_json(run.config)
    false = [sentence(one) for one in config.notices if not _could_be_true(one, config)]
    # Another tool's deviations are copied along with its replies.
    if not config.counts_from_text:
        shown = find_deviations(config, run.metrics.version, run.results)
        false += [words(one) for one in config.deviations if one not in shown and not _could_be_true(one, config)]
    stated = migrate(run.setup)
    for name in ("notices", "deviations"):
        sentences = stated.get(name, [])
        false += [str(one) for one in sentences if one not in expected[name]]
        report.problems += [f"setup.json leaves out: {one!r}" for one in expected[name] if one not in sentences]
    if run.setup.get("codes", expected["codes"]) != expected["codes"]:
        report.problems.append("`codes` in setup.json holds more or less than its notices and deviations")
    arguments = shlex.split(config.command)
    is_one_command = config.command in (shlex.join(arguments), pasteable(arguments))
    if arguments and not (is_one_command and arguments[:2] in (["devicemark", "run"], ["devicemark", "score"])):
        false.append(config.command)
    report.problems += [f"setup.json says what devicemark does not say of this run: {one[:140]!r}" for one in false]


def _could_be_true(one: Notice | Deviation, config: RunConfig) -> bool:
    thinking = config.thinking
    fits = thinking in _LABELS.get(one.code, (thinking,)) if isinstance(one, Notice) else one.code in _UNCHECKABLE
    fits = fits and bool(one.code != "own_sampler" or config.sampling)
    patterns = {"code": ".+", "count": r"\d+", "bound": r"\d+"} | _TEXT_PATTERNS.get(one.code, {})
    return fits and all(re.fullmatch(patterns.get(name, ""), str(value)) for name, value in one)
