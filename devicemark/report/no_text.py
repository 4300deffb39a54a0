"""A copy of a run that keeps keys, hashes, verdicts and counts, and spreads no test item.

Text that a user wrote is private: it leaves the machine, or enters a site, only when they ask for that.
"""

import contextlib
import re
import shlex
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from devicemark.core.result import Result, SuiteVerdict
from devicemark.store.folder import RunFolder
from devicemark.store.format_1 import without_error_text
from devicemark.store.items import prompt_hash, reply_hash
from devicemark.store.keyed_hashes import key_id, keyed
from devicemark.store.remote import check_distinct_names
from devicemark.store.setup_file import SETUP, config_json, read_config, read_setup
from devicemark.store.speeds import copy_speeds
from devicemark.store.writer import write_results
from devicemark.support.data import Json, text_hash
from devicemark.support.errors import DevicemarkError, some
from devicemark.support.files import read_text, write_object, write_whole
from devicemark.support.shell import pasteable

# Beside the verdict. Named one by one, since another tool's extra field may hold text.
_KEPT = {
    *("test", "key", "group", "n_options", "generated_tokens", "capped", "ended_by_runtime", "prompt_chars"),
    *("thinking_chars", "content_chars", "weight", "item_elo", "subtask", "item_index", "item_id", "split"),
    *("doc_hash", "n_choices", "check", "missing", "seconds", "thinking_tokens", "thought_cut"),
    *("locale", "bare", "must_pass", "min_score", "sample", "is_conversation"),
    *("prompt_tokens", "first_token_seconds", "first_answer_seconds"),
}
_KEPT_OF_ANOTHERS = ("thinking", "backend", "dtype", "quantization", "max_tokens", "deviations", "hash_key")
_HASHES_OF_A_RUN = ("system_sha256", "replies_sha256", "checks_sha256")
_HASHES_OF_A_BATTERY = ("battery_version", "prompts_sha256", "items_sha256")


@contextlib.contextmanager
def publishable(runs: list[RunFolder], with_text: bool) -> Iterator[list[RunFolder]]:
    """Each run, or in its place a copy without text if it holds any of its user's."""
    with tempfile.TemporaryDirectory(prefix="devicemark-") as scratch:
        public = []
        for number, run in enumerate(runs):
            if run.holds_private_text and not with_text:
                # The folder that holds a run tells it from another of its name.
                copy = copy_without_text(run, Path(scratch, str(number), run.path.absolute().parent.name))
                _write_copy(run, copy)
                run = copy
            public.append(run)
        yield public


def withheld(runs: list[RunFolder], with_text: bool) -> list[str]:
    return [run.name for run in runs if run.holds_private_text and run.has_text and not with_text]


def withheld_notice(names: list[str]) -> str:
    return (
        f"Your own questions, system prompts and budget messages, and the replies to them, are left out of "
        f"{some(names)}. Add --with-text to include them."
    )


def export_without_text(runs: list[RunFolder], out: Path) -> list[Path]:
    copies = [copy_without_text(run, out) for run in runs]
    check_distinct_names(copies)
    for run, copy in zip(runs, copies, strict=True):
        if copy.path.resolve() == run.path.resolve():
            raise DevicemarkError(f"The copy would replace {run.path} itself. Choose another --out.")
        if copy.path.exists() and any(copy.path.iterdir()) and not _holds_an_earlier(copy, run):
            raise DevicemarkError(
                f"{copy.path} exists, and is not an earlier copy without text of this run. Choose another --out."
            )
    for run, copy in zip(runs, copies, strict=True):
        _write_copy(run, copy)
    return [copy.path for copy in copies]


def copy_without_text(run: RunFolder, out: Path) -> RunFolder:
    """Nothing is written yet."""
    name, setup, scores = run.name, _stripped_setup(run), run.scores
    lines = list(map(_stripped, run.results, run.items))
    if run.holds_private_text:
        name, setup = _keyed_name(name), _keyed_setup(setup, run.has_own_battery)
        scores = scores | {"version": setup.get("battery_version", scores["version"])}
        lines = [_without_hashes(line, run.has_own_battery) for line in lines]
    return RunFolder(out / name, setup, scores, lines)


def _write_copy(run: RunFolder, copy: RunFolder) -> None:
    copy.path.mkdir(parents=True, exist_ok=True)
    write_object(copy.path / "setup.json", copy.setup)
    copy_speeds(run.path, copy.path)
    (copy.path / "log.txt").unlink(missing_ok=True)
    if not run.is_foreign and (run.path / "log.txt").exists():
        write_whole(copy.path / "log.txt", without_error_text(read_text(run.path / "log.txt")))
    write_results(copy)


def _holds_an_earlier(copy: RunFolder, run: RunFolder) -> bool:
    if not (copy.path / SETUP).exists() or read_setup(copy.path).get("text") is not False:
        return False
    there = read_config(copy.path)
    return (there and there.identity) in (copy.config.identity, run.config.identity)


def _stripped_setup(run: RunFolder) -> Json:
    if run.is_foreign:
        return {name: value for name, value in run.setup.items() if name in _KEPT_OF_ANOTHERS} | {"text": False}
    config = run.config.model_copy(update={"text": False}, deep=True)
    # The rendered example holds the template's system prompt.
    if config.chat and (config.chat.rendered or config.chat.rendered_sha256):
        config.chat.rendered = config.chat.rendered_sha256 = None
    if config.system is not None:
        config.system_sha256, config.system = text_hash(config.system), None
    return config_json(config)


def _keyed_name(name: str) -> str:
    """A folder's usual name has the start of its system prompt's hash, and of its budget message's."""
    return re.sub(r"(?<=__)(?:system-[0-9a-f]{8}|budget\d+-[0-9a-f]{6})(?![^\W_])", lambda part: keyed(part[0]), name)


def _keyed_setup(setup: Json, has_own_battery: bool) -> Json:
    hashes = _HASHES_OF_A_RUN + (_HASHES_OF_A_BATTERY if has_own_battery else ())
    chat = setup.get("chat") or {}
    message = chat.get("budget_message") and f"withheld-{keyed(text_hash(chat['budget_message']))[:8]}"

    def hidden(fields: Json) -> Json:
        changes = {name: keyed(fields[name]) for name in hashes if fields.get(name)}
        return fields | changes | ({"budget_message": message} if fields.get("budget_message") else {})

    setup = hidden(setup) | {"hash_key": key_id()}
    if setup.get("identity"):
        setup["identity"] = hidden(setup["identity"])
    if message:
        setup["chat"] = hidden(chat) | {"closing_ids": None, "closing_text": None}
        words = pairwise(["", *shlex.split(setup["command"])])
        setup["command"] = pasteable(
            message if flag == "--budget-message" else _keyed_name(word) for flag, word in words
        )
    return setup


def _without_hashes(line: Json, has_own_battery: bool) -> Json:
    """A reply may repeat a system prompt, and a right one is the gold."""
    dropped = ("reply_sha256", "prompt_sha256", "doc_hash") if has_own_battery else ("reply_sha256",)
    return {
        name: keyed(value) if name == "system_sha256" else value for name, value in line.items() if name not in dropped
    }


def _stripped(result: Result, line: Json) -> Json:
    verdict = result.verdict.model_dump(exclude={"parsed", "reason"})
    kept = {name: verdict.get(name, value) for name, value in line.items() if name in _KEPT or name in verdict}
    if not isinstance(result.verdict, SuiteVerdict):
        kept["thought_unclosed"] = result.thought_unclosed
        if result.messages or result.tools:
            kept["is_conversation"] = True
        if result.readings:
            kept["readings"] = result.readings.as_json()
        if prompt := prompt_hash(result):
            kept["prompt_sha256"] = prompt
        # A loop can be told only from the text, so the copy records it even where the run did not.
        if result.loop_is_known:
            kept["cause"] = result.cause
        if result.system or result.system_sha256:
            kept["system_sha256"] = text_hash(result.system) if result.system else result.system_sha256
    return kept | ({"reply_sha256": reply} if (reply := reply_hash(result)) else {})
