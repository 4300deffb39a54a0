"""`devicemark score`: a full folder from replies made elsewhere, or from a folder's own replies."""

import shlex
from dataclasses import replace
from pathlib import Path

from devicemark.backends import read_vocabulary
from devicemark.backends.base import public_name
from devicemark.batteries import load_battery
from devicemark.batteries.battery import Battery
from devicemark.batteries.sources import data_folder
from devicemark.chat.profile import Profile, chat_template, read_profile
from devicemark.chat.split import Splitter
from devicemark.folder import recompute
from devicemark.folder.journal import read_journal
from devicemark.folder.reader import SPEED, RunFolder, has_text, is_ours, read_folder
from devicemark.folder.rows import item_of, reply_fields, reply_hash
from devicemark.folder.standing import against_the_cap
from devicemark.folder.writer import FolderWriter, folder_path
from devicemark.pipeline.grading import finish_folder
from devicemark.pipeline.replies_file import check_coverage, read_replies
from devicemark.records import PROTOCOL_CAP, ItemId, Reply, row_id
from devicemark.settings import Settings
from devicemark.support.data import Json, json_hash
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import write_whole
from devicemark.tasks.scorer import Scorer


def score(source: Path, settings: Settings, prompt_opens_thought: bool, in_place: bool) -> RunFolder:
    """`settings.model` is empty where no model was named."""
    if source.is_dir():
        settings.refuse(
            ("thinking", "battery", "battery_seed", "limit", "max_tokens"), "to a folder, which records its own"
        )
        if settings.model or prompt_opens_thought:
            raise DevicemarkError(
                "A folder records how its replies are split. Leave out --model and --prompt-opens-thought."
            )
        return _score_folder(read_folder(source), settings, in_place)
    if not settings.name:
        raise DevicemarkError("The row needs a name. Give --name NAME.")
    if settings.model and prompt_opens_thought:
        raise DevicemarkError(
            "The model's template says whether the prompt opens a thought. "
            "Give only one of --model and --prompt-opens-thought."
        )
    if prompt_opens_thought and settings.thinking != "on":
        raise DevicemarkError("--prompt-opens-thought needs thinking. Add --thinking on.")
    replies = read_replies(source)
    battery = load_battery(settings.battery, data_folder(settings.data_dir), settings.battery_seed).limited(
        settings.limit
    )
    check_coverage(source, replies, battery.items, battery.name)
    if settings.model:
        profile = _profile_of_model(settings, replies)
    else:
        profile = Profile("switchable", prompt_opens_thought=prompt_opens_thought or None)
    _check_stated_cap(replies, settings.max_tokens)
    return _score_replies(settings, battery, replies, profile, source.name, {})


def _check_stated_cap(replies: dict[ItemId, Reply], cap: int) -> None:
    """Where no cap is stated, replies that show another are scored, and the run is marked partial."""
    splitter = Splitter(thinking=False)
    rows = [reply_fields(reply, splitter.split(reply)) for reply in replies.values()]
    if cap != PROTOCOL_CAP and (found := against_the_cap(rows, cap, exact=True)):
        raise DevicemarkError(
            f"These replies were not written under a cap of {cap} tokens: {'; '.join(found)}. --max-tokens states "
            "the cap that the model had, and cuts nothing. Give that cap, or leave it out."
        )


def _profile_of_model(settings: Settings, replies: dict[ItemId, Reply]) -> Profile:
    vocabulary = read_vocabulary(settings)
    profile = read_profile(chat_template(vocabulary, settings.model), vocabulary)
    if profile.needs_probe:
        # With no model to ask, its replies are the probe.
        openings = [profile.after_probe((reply.reply or "").lstrip()[:40]) for reply in replies.values()]
        thinkers = [opening for opening in openings if opening.mode == "always"]
        if len(thinkers) * 2 > len(replies) or (thinkers and settings.thinking == "on"):
            return thinkers[0]
        if any(reply.thinking for reply in replies.values()):
            return replace(profile, mode="always")
        if settings.thinking == "on":
            raise DevicemarkError(
                f"{settings.model} has no thinking mode, and no reply opens a thought. Use --thinking off."
            )
    return profile


def _score_replies(
    settings: Settings, battery: Battery, replies: dict[ItemId, Reply], profile: Profile, file: str, inherited: Json
) -> RunFolder:
    wanted = settings.thinking == "on"
    model = public_name(settings.model) if settings.model else None
    flags = {
        "--name": settings.name,
        "--battery": battery.name,
        "--battery-seed": battery.seed,
        "--limit": battery.limit,
    }
    flags |= {"--thinking": settings.thinking, "--max-tokens": settings.max_tokens, "--model": model}
    command = [
        "devicemark",
        "score",
        file,
        *(word for flag, value in flags.items() if value for word in (flag, str(value))),
    ]
    command += ["--prompt-opens-thought"] * bool(profile.prompt_opens_thought and not model)
    setup = {
        "model": model or settings.name,
        "revision": None,
        "backend": "replies",
        "dtype": None,
        "thinking": profile.label(wanted),
        **battery.describe(),
        "max_tokens": settings.max_tokens,
        **inherited,
        "chat": profile.describe(),
        "resumed_items": 0,
        "command": shlex.join(command),
    }
    rows = [replies[item.id].row() for item in battery.items]
    identity = {name: setup[name] for name in ("model", "backend", "thinking", "chat", "items_sha256", "max_tokens")}
    path = folder_path(Path(settings.out), settings.name, [])
    scorer = Scorer(battery.items, data_folder(settings.data_dir))
    with scorer, FolderWriter(path, identity | {"replies": json_hash(rows)}) as writer:
        writer.record(setup)
        writer.append([row for row in rows if row_id(row) not in writer.journal])
        return finish_folder(writer, battery.items, replies, profile.splitter(wanted), scorer, [])


def _score_folder(run: RunFolder, settings: Settings, in_place: bool) -> RunFolder:
    if recompute.is_likelihood(run.items) or not has_text(run):
        raise DevicemarkError(f"{run.path} holds no replies to score. Check its arithmetic with its recompute.py.")
    path = run.path if in_place and is_ours(run) else folder_path(Path(settings.out), settings.name, [run.name])
    if not (in_place and is_ours(run)) and path.resolve() == run.path.resolve():
        raise DevicemarkError(
            f"The copy would replace {run.path} itself. Choose another folder with --name or --out."
            + (" To score it in place, give neither." if is_ours(run) else "")
        )
    raw = read_journal(run.path)
    has_journal = is_ours(run) and all(row_id(row) in raw for row in run.items)
    replies = {row_id(row): Reply.from_row(raw[row_id(row)]) if has_journal else _split_reply(row) for row in run.items}
    if not is_ours(run):
        return _score_replica_folder(run, replies, settings)
    items = [item_of(row) for row in run.items]
    splitter = Profile.from_description(run.setup["chat"]).splitter(run.thinking == "on")
    writer = FolderWriter(path, run.setup["identity"], from_rows=True)
    with Scorer(items, data_folder(settings.data_dir)) as scorer, writer:
        if not in_place and _holds_other_replies(writer, run, raw):
            raise DevicemarkError(f"{path} holds other replies. Choose another folder with --name or --out.")
        writer.record(run.setup)
        if has_journal:
            writer.append([row for key, row in raw.items() if key not in writer.journal])
        for name in () if in_place else (SPEED, "log.txt"):
            if (run.path / name).exists():
                write_whole(path / name, (run.path / name).read_bytes())
        return finish_folder(writer, items, replies, splitter, scorer, run.setup.get("notices", []))


def _holds_other_replies(writer: FolderWriter, run: RunFolder, raw: dict[ItemId, Json]) -> bool:
    if writer.journal:
        return any(raw.get(key) != row for key, row in writer.journal.items())
    return writer.finished and list(map(reply_hash, read_folder(writer.path).items)) != list(map(reply_hash, run.items))


def _score_replica_folder(run: RunFolder, replies: dict[ItemId, Reply], settings: Settings) -> RunFolder:
    battery = load_battery(run.battery, data_folder(settings.data_dir))
    check_coverage(run.path, replies, battery.items, battery.name)
    theirs = replace(
        settings,
        name=settings.name or run.name,
        thinking="on" if run.thinking in ("on", "always") else "off",
        max_tokens=recompute.stated_cap(run.scores, run.setup) or PROTOCOL_CAP,
    )
    profile = Profile("switchable", prompt_opens_thought=False)
    inherited = {"deviations": run.deviations, "counts_from_text": True}
    return _score_replies(theirs, battery, replies, profile, run.name, inherited)


def _split_reply(row: Json) -> Reply:
    return Reply.from_row(
        row | {"reply": None, "answer": row.get("answer") or "", "thinking": row.get("thinking") or ""}
    )
