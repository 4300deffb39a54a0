"""`devicemark score`: a full folder from replies made elsewhere, or from a folder's own replies."""

from dataclasses import replace
from pathlib import Path

from devicemark.batteries.battery import Battery
from devicemark.batteries.sources import data_folder
from devicemark.chat.profile import Profile, chat_template, read_profile
from devicemark.chat.split import Splitter
from devicemark.inputs.replies_file import ReadReplies, Source, in_battery_order, read_replies, source_name
from devicemark.options import DEFAULT_OUT, BatteryOptions, ModelOptions, RepliesOptions, command_line, public_row_name
from devicemark.records import PROTOCOL_CAP, ChatSetup, ItemId, Reply, Row, Setup
from devicemark.runner.choice import chat_battery
from devicemark.runner.grading import finish_folder, graded_row
from devicemark.runtimes import read_vocabulary
from devicemark.runtimes.base import public_name
from devicemark.store.journal import read_journal
from devicemark.store.naming import folder_path
from devicemark.store.reader import Run, read_setup, read_unchecked
from devicemark.store.rows import item_of, reply_hash, split_reply
from devicemark.store.speeds import carry_over
from devicemark.store.standing import against_the_cap
from devicemark.store.writer import Claim, FolderWriter
from devicemark.support.data import Json, json_hash, text_hash
from devicemark.support.errors import DevicemarkError, counted
from devicemark.support.files import write_whole
from devicemark.support.reporter import Reporter
from devicemark.tasks.scorer import Scorer

Replies = dict[ItemId, Reply]
_IDENTITY = ("model", "backend", "thinking", "chat", "items_sha256", "max_tokens")


def score(source: Source, said: RepliesOptions, asked: BatteryOptions, reporter: Reporter | None = None) -> Run:
    if isinstance(source, Path) and source.is_dir():
        said.refuse(
            "to a folder, which records its own", "thinking", "max_tokens", "missing_as_wrong", "system", "system_file"
        )
        asked.refuse("to a folder, which records its own", "battery", "battery_seed", "limit")
        if said.model or said.prompt_opens_thought:
            raise DevicemarkError(
                "A folder records how its replies are split. Leave out --model and --prompt-opens-thought."
            )
        return _score_folder(read_unchecked(source), said, asked)
    if not said.name:
        raise DevicemarkError("The row needs a name. Give --name NAME.")
    if said.model and said.prompt_opens_thought:
        raise DevicemarkError(
            "The model's template says whether the prompt opens a thought. "
            "Give only one of --model and --prompt-opens-thought."
        )
    if said.prompt_opens_thought and said.thinking != "on":
        raise DevicemarkError("--prompt-opens-thought needs thinking. Add --thinking on.")
    battery = chat_battery(asked)
    read = read_replies(source, battery.items, said.text())
    for warning in battery.warnings + read.warnings:
        (reporter or Reporter()).say(warning)
    replies = list(read.replies.values())
    if said.thinking is None and Splitter(False).unexpected_thoughts(replies)[1] * 2 > len(replies):
        said = replace(said, thinking="on")
        (reporter or Reporter()).say("Most replies hold a thought, so they are scored as with --thinking on.")
    if said.model:
        profile = _profile_of_model(said.model, said.thinking == "on", read.replies)
    else:
        profile = Profile("switchable", prompt_opens_thought=said.prompt_opens_thought or None)
    return _score_replies(source, read, battery, profile, said, asked)


def _profile_of_model(model: str, thinking: bool, replies: Replies) -> Profile:
    vocabulary = read_vocabulary(ModelOptions(model))
    profile = read_profile(chat_template(vocabulary, model), vocabulary)
    if profile.needs_probe:
        # With no model to ask, its replies are the probe.
        openings = [profile.after_probe((reply.reply or "").lstrip()[:40]) for reply in replies.values()]
        thinkers = [opening for opening in openings if opening.mode == "always"]
        if len(thinkers) * 2 > len(replies) or (thinkers and thinking):
            return thinkers[0]
        markers, count = Splitter(False).unexpected_thoughts(list(replies.values()))
        if count:
            return replace(profile, mode="always", markers=markers, prompt_opens_thought=None if markers else False)
        if thinking:
            raise DevicemarkError(f"{model} has no thinking mode, and no reply opens a thought. Use --thinking off.")
    return profile


def _score_replies(
    source: Source,
    read: ReadReplies,
    battery: Battery,
    profile: Profile,
    said: RepliesOptions,
    asked: BatteryOptions,
    theirs: Run | None = None,
) -> Run:
    """`theirs` is the replica's folder that the replies come from, if they do."""
    ordered = in_battery_order(source_name(source), read, battery, said.missing_as_wrong)
    splitter, system = profile.splitter(said.thinking == "on"), said.text()
    file = source.name if isinstance(source, Path) else "REPLIES"
    model = public_name(said.model) if said.model else None
    setup = Setup(
        **battery.describe(),
        model=model or public_row_name(str(said.name)),
        revision=None,
        backend="replies",
        dtype=None,
        thinking=profile.label(said.thinking == "on"),
        max_tokens=said.max_tokens,
        chat=ChatSetup(**profile.describe()),
        notices=[],
        resumed_items=0,
        command=command_line(["score", file], [said, asked], {"model": model, "system_file": system and "system.txt"}),
    )
    if system:
        setup.system, setup.system_sha256 = system, text_hash(system)
    if theirs:
        setup.deviations, setup.counts_from_text = theirs.deviations + _other_prompts(theirs, battery), True
    path, untimed = folder_path(Path(said.out or DEFAULT_OUT), said.name, []), _untimed(ordered)
    # Earlier releases did not read `seconds`, and the same command must still find its folder.
    if untimed != ordered and _was_made_from(path, untimed):
        ordered, setup.notices = untimed, ["This folder was made without `seconds`. Give a new --name to record them."]
    journal = [reply.row() for reply in ordered]
    identity = {name: setup.as_json()[name] for name in _IDENTITY} | {"replies": json_hash(journal)}
    if system:
        identity["system_sha256"] = setup.system_sha256
    claim = Claim(path, identity)
    with Scorer(battery.items, data_folder(asked.data_dir)) as scorer:
        if said.max_tokens != PROTOCOL_CAP and not theirs:
            _check_stated_cap(battery, ordered, splitter, scorer, said.max_tokens)
        with FolderWriter(claim) as folder:
            folder.begin(setup)
            folder.append([row for reply, row in zip(ordered, journal, strict=True) if reply.id not in folder.journal])
            return finish_folder(folder, battery.items, ordered, splitter, scorer)


def _untimed(replies: list[Reply]) -> list[Reply]:
    return [replace(reply, seconds=None) for reply in replies]


def _was_made_from(path: Path, replies: list[Reply]) -> bool:
    identity = read_setup(path).get("identity", {}) if (path / "setup.json").exists() else {}
    return bool(identity.get("replies") == json_hash([reply.row() for reply in replies]))


def _other_prompts(theirs: Run, battery: Battery) -> list[str]:
    """The new folder shows the battery's prompts, so it must say if the replies were to others."""
    asked = {item.id: item.prompt for item in battery.items}
    others = sum(row.prompt not in (None, asked[row.id]) for row in theirs.rows)
    return [f"{counted(others, 'prompt')} not the battery's"] if others else []


def _check_stated_cap(battery: Battery, replies: list[Reply], splitter: Splitter, scorer: Scorer, cap: int) -> None:
    """Where no cap is stated, replies that show another are scored, and the run is marked partial."""
    rows = [graded_row(item, reply, splitter, scorer) for item, reply in zip(battery.items, replies, strict=True)]
    if found := against_the_cap(rows, cap, counts_from_text=False):
        raise DevicemarkError(
            f"These replies were not written under a cap of {cap} tokens: {'; '.join(found)}. --max-tokens states "
            "the cap that the model had, and cuts nothing. Give that cap, or leave it out."
        )


def _score_folder(run: Run, said: RepliesOptions, asked: BatteryOptions) -> Run:
    if run.is_likelihood or not run.has_text:
        raise DevicemarkError(f"{run.path} holds no replies to score. Check its arithmetic with its recompute.py.")
    if run.setup.n_items not in (None, len(run.rows)):
        raise DevicemarkError(
            f"{run.path} should hold {run.setup.n_items} items, but has {len(run.rows)}. Restore it from its source, "
            "or give its command again."
        )
    in_place = said.name is None and said.out is None and not run.is_replica
    path = run.path if in_place else folder_path(Path(said.out or DEFAULT_OUT), said.name, [run.name])
    if not in_place and path.resolve() == run.path.resolve():
        cure = "" if run.is_replica else " To score it in place, give neither."
        raise DevicemarkError(f"The copy would replace {run.path} itself. Choose another with --name or --out.{cure}")
    if run.setup.chat is None:
        thinking = "on" if run.thinks else "off"
        said = replace(said, name=path.name, thinking=thinking, max_tokens=run.setup.max_tokens or PROTOCOL_CAP)
        read = ReadReplies({row.id: split_reply(row) for row in run.rows}, [], [])
        asked = replace(asked, battery=run.setup.battery)
        profile = Profile("switchable", prompt_opens_thought=False)
        return _score_replies(run.path, read, chat_battery(asked), profile, said, asked, run)
    journal = read_journal(run.path)
    has_journal = all(row.id in journal for row in run.rows)
    ordered = [_journalled(row, journal[row.id]) if has_journal else split_reply(row) for row in run.rows]
    items = [item_of(row) for row in run.rows]
    splitter = Profile.from_description(run.setup.chat.as_json()).splitter(run.setup.thinking == "on")
    if not in_place and (path / "setup.json").exists() and read_setup(path).get("text") is False:
        raise DevicemarkError(f"{path} is a copy without text. Choose another folder with --name or --out.")
    claim = Claim(path, run.setup.identity, from_rows=True)
    with Scorer(items, data_folder(asked.data_dir)) as scorer, FolderWriter(claim) as folder:
        if not in_place and _holds_other_replies(folder, run, journal):
            raise DevicemarkError(f"{path} holds other replies. Choose another folder with --name or --out.")
        folder.begin(run.setup)
        if has_journal:
            folder.append([row for key, row in journal.items() if key not in folder.journal])
        if not in_place:
            carry_over(run.path, path)
            if (run.path / "log.txt").exists():
                write_whole(path / "log.txt", (run.path / "log.txt").read_bytes())
        return finish_folder(folder, items, ordered, splitter, scorer)


def _journalled(row: Row, line: Json) -> Reply:
    """The row may have what the run worked out at its finish, with a tokenizer that is not at hand here."""
    return Reply.from_row({"thinking_tokens": row.thinking_tokens, "thought_cut": row.thought_cut} | line)


def _holds_other_replies(folder: FolderWriter, run: Run, journal: dict[ItemId, Json]) -> bool:
    if folder.journal:
        return any(journal.get(key) != row for key, row in folder.journal.items())
    return folder.finished and list(map(reply_hash, read_unchecked(folder.path).rows)) != list(
        map(reply_hash, run.rows)
    )
