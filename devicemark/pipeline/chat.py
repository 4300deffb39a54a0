"""The main line: battery, chat, backend, scoring, folder."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from devicemark.backends import open_speaker
from devicemark.backends.speakers.seam import Request, Speaker
from devicemark.batteries import load_battery
from devicemark.batteries.battery import Battery
from devicemark.batteries.sources import data_folder
from devicemark.chat.profile import Profile
from devicemark.folder.reader import RunFolder
from devicemark.folder.writer import FolderWriter, folder_path
from devicemark.pipeline.collector import Collector, failure_report
from devicemark.pipeline.grading import finish_folder, graded_row
from devicemark.records import PROTOCOL_CAP, Item, Reply, label
from devicemark.settings import Settings, deviations
from devicemark.support import machine
from devicemark.support.data import whole_characters
from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.reporter import Reporter
from devicemark.tasks.scorer import Scorer


class _Unfinished(RunStopped):
    """Every item of a row was asked, and some have no reply."""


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
            speaker.check_fit(_requests(battery.items, row), row.thinking == "on")
        if both:
            # A clash in the second folder must show before the first one's hours.
            with _writer(rows[1], battery, speaker):
                pass
        folders, reports = [], []
        for row in rows:
            try:
                folders.append(_run_row(row, battery, speaker, scorer, reporter))
            except _Unfinished as report:
                reports.append(str(report))
    if reports:
        cure = "The rest are kept, and nothing was scored as wrong. Mend the cause, then give the same command again."
        raise RunStopped("\n".join([*reports, cure]))
    return folders


def _requests(items: list[Item], settings: Settings) -> list[Request]:
    return [Request(item.id, whole_characters(item.prompt), settings.max_tokens) for item in items]


def _writer(settings: Settings, battery: Battery, speaker: Speaker) -> FolderWriter:
    model, switched_on = speaker.identity, speaker.profile.label(settings.thinking == "on") == "on"
    parts = [model.stem, "thinking"] if switched_on else [model.stem]
    parts += [*model.suffixes, *battery.suffixes]
    if settings.max_tokens != PROTOCOL_CAP:
        parts.append(f"max{settings.max_tokens}")
    identity = {
        **model.describe(),
        **model.fingerprint,
        "thinking switched on": switched_on,
        "battery": battery.version,
        "limit": battery.limit,
        "items": battery.describe()["items_sha256"],
        "max_tokens": settings.max_tokens,
    }
    formerly = {"model_sha256": model.former_sha256 or model.sha256}
    return FolderWriter(folder_path(Path(settings.out), settings.name, parts), identity, formerly)


def _run_row(settings: Settings, battery: Battery, speaker: Speaker, scorer: Scorer, reporter: Reporter) -> RunFolder:
    thinking = settings.thinking == "on"
    with _writer(settings, battery, speaker) as writer:
        replies = {key: Reply.from_row(row) for key, row in writer.journal.items()}
        pending = [item for item in battery.items if item.id not in replies]
        terms = speaker.settle(thinking, writer.setup["chat"] if replies else None)
        notices = _mode_notices(settings, terms.profile, speaker.identity.model)
        notices += [
            f"This run was begun with {one}, and keeps to that. Give a new --name to follow the protocol."
            for one in terms.deviations
        ]
        for notice in notices:
            reporter.say(notice)
        splitter, items = terms.profile.splitter(thinking), {item.id: item for item in battery.items}
        departures = [*deviations(battery.limit, settings.max_tokens), *terms.deviations]
        setup = {"chat": terms.description, "deviations": departures}
        if not pending:
            reporter.say(f"All {len(items)} replies are already in {writer.path}.")
            writer.record(setup)
            return finish_folder(writer, battery.items, replies, splitter, scorer, notices)
        writer.record(
            {
                **speaker.identity.describe(),
                "thinking": terms.profile.label(thinking),
                **battery.describe(),
                "max_tokens": settings.max_tokens,
                **setup,
                "runtime": speaker.describe(),
                "hardware": machine.hardware(),
                "resumed_items": len(replies),
                "command": settings.command(**speaker.identity.flags),
            }
        )
        writer.log(f"{len(pending)} items to generate, {len(replies)} resumed, thinking {writer.setup['thinking']}.")
        done = [graded_row(items[key], reply, splitter, scorer) for key, reply in replies.items()]
        reporter.begin(writer.path.name, len(items), done)

        def keep(reply: Reply) -> None:
            writer.append([reply.row()])
            replies[reply.id] = reply
            writer.log(f"{label(reply.id)}: {reply.generated_tokens} tokens{', capped' if reply.capped else ''}")
            reporter.item(graded_row(items[reply.id], reply, splitter, scorer))

        _generate(_requests(pending, settings), thinking, speaker, writer, keep, reporter)
        return finish_folder(writer, battery.items, replies, splitter, scorer, notices)


def _generate(
    requests: list[Request],
    thinking: bool,
    speaker: Speaker,
    writer: FolderWriter,
    keep: Callable[[Reply], None],
    reporter: Reporter,
) -> None:
    # What failed before is asked last, so that an item which brings the server down cannot block the rest.
    failed = {name: place for place, name in enumerate(writer.setup.get("failed_items", ()))}
    requests = sorted(requests, key=lambda request: failed.get(label(request.key), -1))
    collector = Collector(speaker, keep, reporter.tokens)
    try:
        with machine.PeakMemory() as peak:
            collector.collect(requests, thinking)
    except RunStopped as stop:
        if collector.failures:
            raise RunStopped(f"{stop}\n{failure_report(writer.path.name, collector.failures)}") from stop
        raise
    finally:
        if collector.failures:
            now = [label(key) for key in collector.failures]
            writer.record({"failed_items": [*(name for name in failed if name not in now), *now]})
    reporter.end()
    most = max(peak.megabytes, writer.setup.get("peak_memory_mb", 0))
    if collector.failures:
        writer.record({"peak_memory_mb": most})
        raise _Unfinished(failure_report(writer.path.name, collector.failures))
    writer.setup.pop("failed_items", None)
    writer.record({"runtime": speaker.describe(), "peak_memory_mb": most})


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
