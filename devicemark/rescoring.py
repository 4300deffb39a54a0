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
from devicemark.errors import DevicemarkError
from devicemark.files import write_whole
from devicemark.folder import recompute
from devicemark.folder.journal import read_journal
from devicemark.folder.reader import SPEED, RunFolder, has_text, is_ours, read_folder
from devicemark.folder.rows import item_of
from devicemark.folder.writer import FolderWriter, folder_path
from devicemark.grading import finish_folder
from devicemark.records import ItemId, Json, Reply, json_hash, row_id
from devicemark.replies_file import check_coverage, read_replies
from devicemark.scoring.scorer import Scorer
from devicemark.settings import Settings, deviations


def score(source: Path, settings: Settings, prompt_opens_thought: bool) -> RunFolder:
    """`settings.model` is empty where no model was named."""
    if source.is_dir():
        settings.refuse(
            ("thinking", "battery", "battery_seed", "limit", "max_tokens"), "to a folder, which records its own"
        )
        if settings.model or prompt_opens_thought:
            raise DevicemarkError(
                "A folder records how its replies are split. Leave out --model and --prompt-opens-thought."
            )
        return _score_folder(read_folder(source), settings)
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
    return _score_replies(settings, battery, replies, profile, source.name)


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
    settings: Settings, battery: Battery, replies: dict[ItemId, Reply], profile: Profile, file: str
) -> RunFolder:
    wanted = settings.thinking == "on"
    departures = deviations(battery.limit, settings.max_tokens)
    if over := sum((reply.generated_tokens or 0) > settings.max_tokens for reply in replies.values()):
        departures.append(f"{over} replies longer than the cap")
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
        "deviations": departures,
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


def _score_folder(run: RunFolder, settings: Settings) -> RunFolder:
    if recompute.is_likelihood(run.items) or not has_text(run):
        raise DevicemarkError(f"{run.path} holds no replies to score. Check its arithmetic with its recompute.py.")
    raw = read_journal(run.path)
    has_journal = all(row_id(row) in raw for row in run.items)
    replies = {row_id(row): Reply(**raw[row_id(row)]) if has_journal else _split_reply(row) for row in run.items}
    if not is_ours(run):
        battery = load_battery(run.battery, data_folder(settings.data_dir))
        check_coverage(run.path, replies, battery.items, battery.name)
        theirs = replace(
            settings, name=settings.name or run.name, thinking="on" if run.thinking in ("on", "always") else "off"
        )
        return _score_replies(theirs, battery, replies, Profile("switchable", prompt_opens_thought=False), run.name)
    items = [item_of(row) for row in run.items]
    splitter = Profile.from_description(run.setup["chat"]).splitter(run.thinking == "on")
    in_place = not {"name", "out"} & set(settings.changed())
    path = run.path if in_place else folder_path(Path(settings.out), settings.name, [run.name])
    with Scorer(items, data_folder(settings.data_dir)) as scorer, FolderWriter(path, run.setup["identity"]) as writer:
        if any(replies.get(key) != Reply(**row) for key, row in writer.journal.items()):
            raise DevicemarkError(f"{path} holds other replies. Choose another folder with --name or --out.")
        writer.record(run.setup)
        if has_journal:
            writer.append([row for key, row in raw.items() if key not in writer.journal])
        if (run.path / SPEED).exists():
            write_whole(path / SPEED, (run.path / SPEED).read_bytes())
        return finish_folder(writer, items, replies, splitter, scorer, run.setup.get("notices", []))


def _split_reply(row: Json) -> Reply:
    counts = row.get("generated_tokens"), row.get("capped")
    return Reply(row["test"], row["key"], None, row.get("answer") or "", row.get("thinking") or "", *counts)
