"""The line for chat batteries: items, a speaker's replies, the split, verdicts."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from devicemark.backends import open_speaker
from devicemark.backends.speakers.seam import Request, Speaker
from devicemark.batteries.battery import Battery
from devicemark.batteries.sources import data_folder
from devicemark.chat.profile import Profile
from devicemark.folder.reader import Run, dtype_begun
from devicemark.folder.standing import stated_departures
from devicemark.folder.writer import Claim, FolderWriter, folder_path
from devicemark.options import RunOptions
from devicemark.pipeline.attempt import Keep, attempt
from devicemark.pipeline.choice import chat_battery
from devicemark.pipeline.collector import Collector, failure_report
from devicemark.pipeline.grading import finish_folder, graded_row
from devicemark.records import PROTOCOL_CAP, ChatSetup, ItemId, Reply, Row, Setup, label
from devicemark.support.data import Json, whole_characters
from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.reporter import Reporter
from devicemark.tasks.scorer import Scorer


class _Unfinished(RunStopped):
    """Every item of a run was asked, and some have no reply."""


def run_chat(options: RunOptions, reporter: Reporter) -> list[Run]:
    """One run, or with `--thinking both` two from one load of the model."""
    options.likelihood.refuse("to a chat battery")
    battery = chat_battery(options.battery)
    with ExitStack() as stack:
        scorer = stack.enter_context(Scorer(battery.items, data_folder(options.battery.data_dir)))

        def plan(options: RunOptions) -> list[ChatWork]:
            speaker = open_speaker(options.model, options.runtime, options.server, options.chat, reporter)
            stack.enter_context(closing(speaker))
            return [ChatWork(one, battery, speaker, scorer, reporter) for one in _each_run(options, speaker.profile)]

        works = plan(options)
        usual, begun = works[0].claim.identity, dtype_begun([work.claim.path for work in works])
        if (
            options.runtime.dtype in (None, "auto")
            and usual["backend"] == "transformers"
            and begun not in (None, usual["dtype"])
        ):
            works = plan(replace(options, runtime=replace(options.runtime, dtype=begun)))
        for work in works:
            work.check_fit()
        # A clash in the second folder must show before the first one's hours.
        for work in works[1:]:
            with FolderWriter(work.claim):
                pass
        runs, reports = [], []
        for work in works:
            try:
                runs.append(attempt(work, reporter))
            except _Unfinished as report:
                reports.append(str(report))
    if reports:
        cure = "The rest are kept, and nothing was scored as wrong. Mend the cause, then give the same command again."
        raise RunStopped("\n".join([*reports, cure]))
    return runs


def _each_run(options: RunOptions, profile: Profile) -> list[RunOptions]:
    if options.chat.thinking != "both" or profile.mode != "switchable":
        return [options]
    off, on = (replace(options, chat=replace(options.chat, thinking=thinking)) for thinking in ("off", "on"))
    if options.folder.name:
        on = replace(on, folder=replace(on.folder, name=f"{options.folder.name}__thinking"))
    return [off, on]


class ChatWork:
    def __init__(self, options: RunOptions, battery: Battery, speaker: Speaker, scorer: Scorer, reporter: Reporter):
        self._battery, self._speaker, self._scorer, self._reporter = battery, speaker, scorer, reporter
        self._chat, self._thinking = options.chat, options.chat.thinking == "on"
        self._items = {item.id: item for item in battery.items}
        self.ids, self.command = list(self._items), options.command(speaker.identity.flags)
        self.claim = self._claim(Path(options.folder.out), options.folder.name)

    def check_fit(self) -> None:
        self._speaker.check_fit(self._requests(self.ids), self._thinking)

    def settle(self, begun: Setup | None) -> Setup:
        terms = self._speaker.settle(self._thinking, begun.chat.as_json() if begun and begun.chat else None)
        self._splitter = terms.profile.splitter(self._thinking)
        kept = [
            f"This run was begun with {one}, and keeps to that. Give a new --name to follow the protocol."
            for one in terms.deviations
        ]
        return Setup(
            **self._speaker.identity.describe(),
            **self._battery.describe(),
            thinking=terms.profile.label(self._thinking),
            max_tokens=self._chat.max_tokens,
            chat=ChatSetup(**terms.description),
            deviations=[*stated_departures(self._battery.limit, None, self._chat.max_tokens), *terms.deviations],
            notices=self._mode_notices(terms.profile) + kept,
        )

    def runtime(self) -> Json:
        return self._speaker.describe()

    def produce(self, pending: list[ItemId], keep: Keep, folder: FolderWriter) -> None:
        def keep_reply(reply: Reply) -> None:
            keep([reply.row()])
            folder.log(f"{label(reply.id)}: {reply.generated_tokens} tokens{', capped' if reply.capped else ''}")

        # What failed before is asked last, so that an item which brings the server down cannot block the rest.
        failed = {name: place for place, name in enumerate(folder.setup.failed_items)}
        requests = self._requests(sorted(pending, key=lambda key: failed.get(label(key), -1)))
        collector = Collector(self._speaker, keep_reply, self._reporter.tokens)
        try:
            collector.collect(requests, self._thinking)
        except RunStopped as stop:
            if collector.failures:
                raise RunStopped(f"{stop}\n{failure_report(folder.path.name, collector.failures)}") from stop
            raise
        finally:
            now = [label(key) for key in collector.failures]
            folder.setup.failed_items = [*(name for name in failed if name not in now), *now]
        if collector.failures:
            self._reporter.end()
            raise _Unfinished(failure_report(folder.path.name, collector.failures))
        folder.setup.failed_items = []

    def grade(self, result: Json) -> Row:
        reply = Reply.from_row(result)
        return graded_row(self._items[reply.id], reply, self._splitter, self._scorer)

    def finish(self, results: list[Json], folder: FolderWriter) -> Run:
        replies = [Reply.from_row(result) for result in results]
        return finish_folder(folder, self._battery.items, replies, self._splitter, self._scorer)

    def _requests(self, keys: list[ItemId]) -> list[Request]:
        return [Request(key, whole_characters(self._items[key].prompt), self._chat.max_tokens) for key in keys]

    def _claim(self, out: Path, name: str | None) -> Claim:
        model, battery, cap = self._speaker.identity, self._battery, self._chat.max_tokens
        switched_on = self._speaker.profile.label(self._thinking) == "on"
        parts = [model.stem, "thinking"] if switched_on else [model.stem]
        parts += [*model.suffixes, *battery.suffixes]
        if cap != PROTOCOL_CAP:
            parts.append(f"max{cap}")
        identity = {
            **model.describe(),
            **model.fingerprint,
            "thinking switched on": switched_on,
            "battery": battery.version,
            "limit": battery.limit,
            "items": battery.describe()["items_sha256"],
            "max_tokens": cap,
        }
        return Claim(folder_path(out, name, parts), identity, {"model_sha256": model.former_sha256 or model.sha256})

    def _mode_notices(self, profile: Profile) -> list[str]:
        if profile.mode == "none" and self._thinking:
            raise DevicemarkError(
                f"{self._speaker.identity.model} has no thinking mode, so --thinking on cannot apply. "
                "Use --thinking off. If it does think, say so with --thinking-mode always and --markers."
            )
        notices = []
        if profile.mode == "always":
            notices.append("This model's thinking cannot be switched off, so the row is labelled `always`.")
        if self._chat.thinking == "both":
            notices.append("This model has no thinking switch, so there is one row and nothing to compare.")
        return notices
