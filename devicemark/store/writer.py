"""Writing a run folder: one process at a time, and only for the run that it was begun for."""

import contextlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType
from typing import Self

import filelock

from devicemark.core.config import RunConfig, RunIdentity, Timings
from devicemark.core.item import ReplyId
from devicemark.core.wording import sentence
from devicemark.report.markdown import one_line
from devicemark.report.readme import readme
from devicemark.store import journal, recompute
from devicemark.store.deviations import find_deviations
from devicemark.store.folder import LOCK, RunFolder, read_unchecked
from devicemark.store.format_1 import upgrade_identity
from devicemark.store.items import read_result
from devicemark.store.naming import move, move_aside, start_time, with_hash
from devicemark.store.setup_file import SETUP, config_json, read_config, read_setup
from devicemark.support import machine
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.files import remedy, write_object, write_rows, write_whole
from devicemark.support.reporter import Reporter
from devicemark.version import FORMAT_VERSION, SCORING_VERSION

_LEFTOVERS = re.compile(r"\..*|log\.txt")
_OTHER_FOLDER = "Choose another folder with --name or --out"
# A killed process cannot record its time, so that is saved along with the replies, at most this often.
_SAVE_SECONDS = 10


@dataclass(frozen=True)
class Target:
    """The folder that a run is to be written to. One that holds another run is refused."""

    path: Path
    identity: RunIdentity
    # By field of the identity: a second value that means the same run. See `upgrade_identity`.
    also_accepted: Json = field(default_factory=dict)
    # A run of other weights, or of an earlier edit of the battery, is moved aside, so the name holds the latest.
    moves_others_aside: bool = False

    @property
    def aside_path(self) -> Path | None:
        """Where this run is if other weights have replaced it."""
        sha256 = self.identity.model_sha256
        return with_hash(self.path, sha256) if sha256 and self.moves_others_aside else None

    def has_weights_of(self, config: RunConfig | None) -> bool:
        ours = self.identity.model_sha256
        return config is not None and config.model_sha256 in (ours, self.also_accepted.get("model_sha256", ours))

    def differences(self, stored: RunIdentity) -> list[str]:
        return self.identity.differences(upgrade_identity(stored, self.identity, self.also_accepted))

    def has_edited_battery_of(self, config: RunConfig | None) -> bool:
        """Whether that run is this one, but for the contents of the user's battery."""
        if not (config and config.identity and config.battery_version != self.identity.battery_version):
            return False
        ours = self.identity.model_dump(include={"battery_version", "items_sha256", "limit"})
        return config.battery_version.startswith("file-") and not self.differences(
            config.identity.model_copy(update=ours)
        )

    def begun(self) -> RunConfig | None:
        """The run of these weights that has replies here, if there is one."""
        paths = (path for path in (self.path, self.aside_path) if path and (path / journal.JOURNAL).exists())
        return next(filter(self.has_weights_of, map(read_config, paths)), None)


class FolderWriter:
    """Entering it locks the folder and reads what it holds. Then call `begin`, `append` and `finish`."""

    # Set by `begin`. Changes to it are saved by the time the folder is finished or left.
    config: RunConfig

    def __init__(self, target: Target, reporter: Reporter | None = None, needs_journal: bool = True) -> None:
        """Without `needs_journal`, the caller has a finished folder's replies from its items.jsonl."""
        self.path, self._target, self._needs_journal = target.path, target, needs_journal
        self._reporter = reporter or Reporter()
        # What an earlier attempt left.
        self.stored: RunConfig | None = None
        self.replies: journal.Replies = {}
        self._lock = filelock.FileLock(self.path / LOCK)
        self._has_begun = self._has_appended = False
        self._last_save = time.monotonic()

    def __enter__(self) -> Self:
        self._acquire()
        try:
            self._swap_in_own_weights()
            self._read_stored()
        except BaseException:
            self._release()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error and self._in_progress:
            with contextlib.suppress(OSError):
                # The log is published, and an error may quote a server or name a path.
                self.log("Interrupted." if isinstance(error, KeyboardInterrupt) else "Stopped by an error.")
                self.save()
        self._release()
        if isinstance(error, OSError):
            where = f" ({Path(error.filename).name})" if error.filename else ""
            raise RunStopped(
                f"The run in {self.path} stopped: {error.strerror or error}{where}. Every finished reply is kept. "
                f"{remedy(error)}, then give the same command again."
            ) from error

    @property
    def finished(self) -> bool:
        return (self.path / "scores.json").exists()

    def start_over(self, what: str = "of other weights", suffix: str | None = None) -> None:
        """The run that the folder holds is kept beside this one."""
        if not self._target.moves_others_aside:
            raise DevicemarkError(f"{self.path} holds a different run (one {what}). {_OTHER_FOLDER}.")
        # Windows cannot move a folder with an open file in it.
        self._release()
        self._reporter.say(f"{self.path} held a run {what}, which is now in {move_aside(self.path, suffix)}.")
        self.stored, self.replies = None, {}
        self._acquire()

    def begin(self, config: RunConfig) -> None:
        """Makes the folder resumable. What an earlier attempt recorded stays, unless `config` sets it."""
        versions = {"format_version": FORMAT_VERSION, "scoring_version": SCORING_VERSION}
        earlier = self.stored.model_dump(exclude_unset=True, exclude={"early_stop"}) if self.stored else {}
        self.config = RunConfig.model_validate(versions | earlier | config.as_json())
        self.config.identity, self._has_begun = self._target.identity, True
        if not self.finished:
            self.save()

    def append(self, replies: journal.Replies, request_hash: Callable[[ReplyId], str] | None = None) -> journal.Replies:
        """Journals those that the folder lacks, and returns them."""
        new = {item: reply for item, reply in replies.items() if item not in self.replies}
        if not new:
            return new
        if not self._has_appended:
            if self.finished and self.stored and self.stored.early_stop:
                self._reopen()
            journal.repair_last_line(self.path)
            self._has_appended = True
        journal.append(self.path, new, request_hash)
        self.replies |= new
        if self._in_progress and time.monotonic() - self._last_save >= _SAVE_SECONDS:
            # A program may have locked setup.json for a while. The next save makes up for this one.
            with contextlib.suppress(PermissionError):
                self.save()
        return new

    def log(self, text: str) -> None:
        """Only our own words: the log is published."""
        with (self.path / "log.txt").open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{_now()} {one_line(text)}\n")

    def finish(self, lines: list[Json]) -> RunFolder:
        """`lines` are those of items.jsonl."""
        config = self.config
        if self.finished and self.stored and self.stored.n_items != len(lines) // config.samples:
            self._reopen()
        scores = recompute.compute(lines, config.battery_version, config.max_tokens)
        found = find_deviations(config, config.battery_version, list(map(read_result, lines)))
        config.deviations = list(dict.fromkeys([*config.deviations, *found]))
        config.scoring_version, config.packages = SCORING_VERSION, machine.packages()
        for text in (*map(sentence, config.notices), f"Scored {scores['n']} items."):
            self.log(text)
        self.save()
        run = RunFolder(self.path, read_setup(self.path), scores, lines)
        write_results(run)
        return run

    @property
    def _in_progress(self) -> bool:
        return self._has_begun and not self.finished

    def _reopen(self) -> None:
        """A run that stopped early is unfinished again while it grows."""
        for name in ("scores.json", "items.jsonl", "README.md"):
            (self.path / name).unlink(missing_ok=True)
        self.save()

    def save(self) -> None:
        before, now = self.config.timings or Timings(started=_now(), seconds=0), time.monotonic()
        self.config.timings = Timings(started=before.started, seconds=round(before.seconds + now - self._last_save, 1))
        self._last_save = now
        write_object(self.path / SETUP, config_json(self.config))

    def _swap_in_own_weights(self) -> None:
        """Moves a run of other weights aside, and moves these weights' earlier run back."""
        target, aside = self._target, self._target.aside_path
        if not aside or target.has_weights_of(present := read_config(self.path)):
            return
        earlier = read_config(aside)
        was_moved_aside = target.has_weights_of(earlier) and not target.has_edited_battery_of(earlier)
        if was_moved_aside:
            # This raises if another process is writing it, or if it has other settings.
            with FolderWriter(replace(target, path=aside, moves_others_aside=False)):
                pass
        holds_replies = self.finished or (self.path / journal.JOURNAL).exists()
        if present and present.identity and (holds_replies or was_moved_aside):
            self.start_over()
        if was_moved_aside and all(entry.name == LOCK for entry in self.path.iterdir()):
            self._release()
            move(aside, self.path)
            self._acquire()

    def _read_stored(self) -> None:
        if not (self.path / SETUP).exists():
            if any(not _LEFTOVERS.fullmatch(entry.name) for entry in self.path.iterdir()):
                raise DevicemarkError(f"{self.path} holds other files. {_OTHER_FOLDER}.")
            return
        config, replies = read_config(self.path), journal.read_journal(self.path)
        identity = config.identity if config else None
        differences = self._target.differences(identity) if identity else ["it was made elsewhere"]
        if not differences:
            if self.finished and self._needs_journal:
                self._refuse_without_journal(replies)
            self.stored, self.replies = config, replies
        elif replies and config and self._target.moves_others_aside and self._target.has_edited_battery_of(config):
            self.start_over("of an earlier edit of the battery", start_time(config))
        elif replies or self.finished or not identity:
            raise DevicemarkError(
                f"{self.path} holds a different run ({'; '.join(differences[:4])}). {_OTHER_FOLDER}, "
                "or give that run's own settings to resume it."
            )

    def _refuse_without_journal(self, replies: journal.Replies) -> None:
        if any(result.id not in replies for result in read_unchecked(self.path).results):
            raise DevicemarkError(
                f"{self.path} holds this run, finished, but not its whole journal, so it is left as it is. "
                "To make the run again, choose another folder with --name or --out."
            )

    def _acquire(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # `status` takes the lock for an instant, to see if it is free.
            self._lock.acquire(timeout=0.2)
        except filelock.Timeout:
            raise DevicemarkError(
                f"Another process is writing {self.path}. Wait for it, or choose another folder with --name."
            ) from None
        except OSError as error:
            raise DevicemarkError(f"Cannot write to {self.path}: {error.strerror}. Choose another --out.") from error

    def _release(self) -> None:
        if not self._lock.is_locked:
            return
        # Unlinked while it is still held, so that no process can lock a file that is about to vanish.
        with contextlib.suppress(OSError):
            (self.path / LOCK).unlink()
        self._lock.release()
        # This removes only an empty folder.
        with contextlib.suppress(OSError):
            self.path.rmdir()


def write_results(run: RunFolder) -> None:
    """scores.json goes last: it is what marks a folder as finished."""
    write_rows(run.path / "items.jsonl", run.items)
    write_whole(run.path / "recompute.py", Path(recompute.__file__).read_bytes())
    write_whole(run.path / "README.md", readme(run))
    write_object(run.path / "scores.json", run.scores)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
