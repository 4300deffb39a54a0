"""`devicemark score` on a run folder: its own replies, by today's rules, in place or into a copy."""

from dataclasses import replace
from pathlib import Path

from devicemark.batteries import load_chat_battery
from devicemark.batteries.sources import data_folder
from devicemark.chat.profile import Profile
from devicemark.core.config import RunIdentity
from devicemark.core.notices import Deviation
from devicemark.core.options import DEFAULT_OUT, BatteryOptions, ScoreOptions
from devicemark.core.protocol import PROTOCOL_CAP
from devicemark.core.reply import Reply
from devicemark.core.result import Result
from devicemark.inputs.replies_file import ReadReplies, in_battery_order
from devicemark.runner.grade import grade_all
from devicemark.runner.score import write_scored
from devicemark.store.folder import RunFolder, read_unchecked
from devicemark.store.items import reply_hash, split_reply
from devicemark.store.journal import Replies, read_journal
from devicemark.store.naming import folder_path
from devicemark.store.setup_file import SETUP, read_setup
from devicemark.store.speeds import copy_speeds
from devicemark.store.writer import FolderWriter, Target
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import write_whole
from devicemark.support.reporter import Reporter
from devicemark.tasks.scorer import Scorer


def rescore(folder: Path, options: ScoreOptions, asked: BatteryOptions) -> RunFolder:
    where = "to a folder, which records its own"
    options.refuse(where, "thinking", "max_tokens", "missing_as_wrong", "system", "system_file")
    asked.refuse(where, "battery", "battery_seed", "limit", "columns")
    if options.model or options.prompt_opens_thought:
        raise DevicemarkError(
            "A folder records how its replies are split. Leave out --model and --prompt-opens-thought."
        )
    run = read_unchecked(folder)
    if run.is_likelihood or not run.has_text:
        raise DevicemarkError(f"{run.path} holds no replies to score. Check its arithmetic with its recompute.py.")
    if run.config.n_items not in (None, len(run.item_results)):
        raise DevicemarkError(
            f"{run.path} should hold {run.config.n_items} items, but has {len(run.item_results)}. Restore it from its "
            "source, or give its command again."
        )
    if len(run.results) != len(run.item_results) * run.config.samples:
        raise DevicemarkError(f"{run.path} lacks or repeats some samples. Restore it from its source.")
    if not run.config.checks_sha256:
        asked.refuse("to this run, which used no check of your own", "checks")
    in_place = options.name is None and options.out is None and not run.is_foreign
    path = run.path if in_place else folder_path(Path(options.out or DEFAULT_OUT), options.name, [run.name])
    if not in_place and path.resolve() == run.path.resolve():
        remedy = "" if run.is_foreign else " To score it in place, give neither."
        raise DevicemarkError(f"The copy would replace {run.path} itself. Choose another with --name or --out.{remedy}")
    if run.config.chat and run.config.identity:
        profile = Profile.from_config(run.config.chat)
        return _rescore_own(run, profile, run.config.identity, path, asked)
    return _rescore_foreign(run, replace(options, name=path.name), replace(asked, battery=run.config.battery))


def _rescore_own(
    run: RunFolder, profile: Profile, identity: RunIdentity, path: Path, asked: BatteryOptions
) -> RunFolder:
    journal, items, is_copy = read_journal(run.path), list(map(run.item, run.item_results)), path != run.path
    has_journal = all(result.id in journal for result in run.results)
    replies = {one.id: _raw_reply(one, journal[one.id]) if has_journal else split_reply(one) for one in run.results}
    if is_copy and (path / SETUP).exists() and read_setup(path).get("text") is False:
        raise DevicemarkError(f"{path} is a copy without text. Choose another folder with --name or --out.")
    scorer = Scorer(items, data_folder(asked.data_dir), asked.checks)
    with scorer, FolderWriter(Target(path, identity), needs_journal=False) as writer:
        if is_copy and _holds_other_replies(writer, run, journal):
            raise DevicemarkError(f"{path} holds other replies. Choose another folder with --name or --out.")
        writer.begin(run.config)
        if has_journal:
            writer.append(journal)
        if is_copy:
            copy_speeds(run.path, path)
            if (run.path / "log.txt").exists():
                write_whole(path / "log.txt", (run.path / "log.txt").read_bytes())
        splitter = profile.splitter(run.config.thinking == "on")
        return writer.finish(grade_all(writer.config, items, replies, splitter, scorer))


def _rescore_foreign(run: RunFolder, options: ScoreOptions, asked: BatteryOptions) -> RunFolder:
    """Another tool's folder lacks the items' fields, so its replies are scored on the battery that it names."""
    battery = load_chat_battery(asked, Reporter())
    read = ReadReplies({result.id: split_reply(result) for result in run.results}, [], [])
    replies = in_battery_order(str(run.path), read, battery, missing_as_wrong=False)
    # The new folder shows the battery's prompts, so it must say if the replies were to others.
    prompts, deviations = {item.id: item.prompt for item in battery.items}, list(run.deviations)
    if others := sum(result.prompt not in (None, prompts[result.id[:2]]) for result in run.results):
        deviations.append(Deviation(code="other_prompts", count=others))
    thinking, cap = "on" if run.config.thinks else "off", run.config.max_tokens or PROTOCOL_CAP
    profile, options = Profile("switchable"), replace(options, thinking=thinking, max_tokens=cap)
    return write_scored(run.path.name, replies, battery, profile, options, asked, deviations)


def _raw_reply(result: Result, journalled: Reply) -> Reply:
    """The result may have counts that the run made at its finish, with a tokenizer that is not at hand here."""
    counts = {name: getattr(result, name) for name in ("thinking_tokens", "thought_cut")}
    return replace(journalled, **{name: value for name, value in counts.items() if getattr(journalled, name) is None})


def _holds_other_replies(writer: FolderWriter, run: RunFolder, journal: Replies) -> bool:
    if writer.replies:
        return any(journal.get(item) != reply for item, reply in writer.replies.items())
    if not writer.finished:
        return False
    return list(map(reply_hash, read_unchecked(writer.path).results)) != list(map(reply_hash, run.results))
