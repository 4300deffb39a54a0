"""The main line: battery, chat, backend, scoring, folder."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from devicemark import machine
from devicemark.backends import open_speaker
from devicemark.backends.base import Speaker
from devicemark.batteries import load_battery
from devicemark.batteries.battery import Battery
from devicemark.batteries.sources import data_folder
from devicemark.chat.profile import Profile
from devicemark.errors import DevicemarkError
from devicemark.folder.reader import RunFolder
from devicemark.folder.writer import FolderWriter, folder_path
from devicemark.grading import finish_folder, graded_row
from devicemark.records import PROTOCOL_CAP, Reply
from devicemark.reporter import Reporter
from devicemark.scoring.scorer import Scorer
from devicemark.settings import Settings, deviations


def run_chat(settings: Settings, reporter: Reporter) -> list[RunFolder]:
    """One row, or with `--thinking both` two from one load of the model."""
    settings.refuse(("only", "add_bos", "context", "model_type"), "to a chat battery")
    data_dir = data_folder(settings.data_dir)
    battery = load_battery(settings.battery, data_dir, settings.battery_seed).limited(settings.limit)
    with Scorer(battery.items, data_dir) as scorer, closing(open_speaker(settings, reporter)) as speaker:
        both = settings.thinking == "both" and speaker.profile.mode == "switchable"
        rows = [replace(settings, thinking=thinking) for thinking in ("off", "on")] if both else [settings]
        if both and settings.name:
            rows[1] = replace(rows[1], name=f"{settings.name}__thinking")
        for row in rows:
            speaker.check_fit(battery.items, row.thinking == "on")
        if both:
            # A clash in the second folder must show before the first one's hours.
            with _writer(rows[1], battery, speaker):
                pass
        return [_run_row(row, battery, speaker, scorer, reporter) for row in rows]


def _writer(settings: Settings, battery: Battery, speaker: Speaker) -> FolderWriter:
    switched_on = speaker.profile.label(settings.thinking == "on") == "on"
    cap = [f"max{settings.max_tokens}"] * (settings.max_tokens != PROTOCOL_CAP)
    parts = [speaker.identity.stem, *["thinking"] * switched_on, *speaker.identity.suffixes, *battery.suffixes, *cap]
    identity = {
        **speaker.identity.describe(),
        **speaker.fingerprint(),
        "thinking switched on": switched_on,
        "battery": battery.version,
        "limit": battery.limit,
        "items": battery.describe()["items_sha256"],
        "max_tokens": settings.max_tokens,
    }
    return FolderWriter(folder_path(Path(settings.out), settings.name, parts), identity)


def _run_row(settings: Settings, battery: Battery, speaker: Speaker, scorer: Scorer, reporter: Reporter) -> RunFolder:
    wanted = settings.thinking == "on"
    with _writer(settings, battery, speaker) as writer:
        replies = {key: Reply.from_row(row) for key, row in writer.journal.items()}
        pending = [item for item in battery.items if item.id not in replies]
        profile = speaker.settle(Profile.from_description(writer.setup["chat"]) if replies else None)
        notices = _mode_notices(settings, profile, speaker.identity.model)
        for notice in notices:
            reporter.say(notice)
        splitter, items = profile.splitter(wanted), {item.id: item for item in battery.items}
        if pending:
            speaker.load()
            writer.record(
                {
                    **speaker.identity.describe(),
                    "thinking": profile.label(wanted),
                    **battery.describe(),
                    "max_tokens": settings.max_tokens,
                    "deviations": deviations(battery.limit, settings.max_tokens),
                    "chat": profile.describe() | speaker.describe_chat(wanted),
                    "runtime": speaker.describe(),
                    "hardware": machine.hardware(),
                    "resumed_items": len(replies),
                    "command": settings.command(**speaker.identity.flags),
                }
            )
            writer.log(f"{len(pending)} items to generate, {len(replies)} resumed, thinking {profile.label(wanted)}.")
            done = [graded_row(items[key], reply, splitter, scorer) for key, reply in replies.items()]
            reporter.begin(writer.path.name, len(items), done)

            def keep(reply: Reply) -> None:
                writer.append([reply.row()])
                replies[reply.id] = reply
                writer.log(
                    f"{reply.test} {reply.key}: {reply.generated_tokens} tokens" + ", capped" * bool(reply.capped)
                )
                reporter.item(graded_row(items[reply.id], reply, splitter, scorer))

            with machine.PeakMemory() as peak:
                speaker.answer(pending, wanted, keep, reporter.tokens)
            reporter.end()
            most = max(peak.megabytes, writer.setup.get("peak_memory_mb", 0))
            writer.record({"runtime": speaker.describe(), "peak_memory_mb": most})
        else:
            reporter.say(f"All {len(items)} replies are already in {writer.path}.")
        return finish_folder(writer, battery.items, replies, splitter, scorer, notices)


def _mode_notices(settings: Settings, profile: Profile, model: str) -> list[str]:
    if profile.mode == "none" and settings.thinking == "on":
        raise DevicemarkError(
            f"{model} has no thinking mode, so --thinking on cannot apply. Use --thinking off. "
            "If it does think, say so with --thinking-mode always and --markers."
        )
    notices = []
    if profile.mode == "always":
        notices.append("This model's thinking cannot be switched off, so the row is labelled `always`.")
    if settings.thinking == "both":
        notices.append("This model has no thinking switch, so there is one row and nothing to compare.")
    return notices
