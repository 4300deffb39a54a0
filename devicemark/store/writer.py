"""Owning a run folder: one process at a time, and only ever under the settings that began it."""

import contextlib
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType
from typing import Self

import filelock

from devicemark.records import ItemId, Row, Setup, Timings, row_id
from devicemark.report.markdown import one_line
from devicemark.report.readme import readme
from devicemark.store import journal, recompute
from devicemark.store.naming import move, move_aside, with_hash
from devicemark.store.reader import Run, RunFolder, read_setup, read_unchecked, validating
from devicemark.store.scores import Scores
from devicemark.store.standing import judge
from devicemark.support import machine
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.files import remedy, write_object, write_rows, write_whole
from devicemark.version import FORMAT_VERSION, SCORING_VERSION

_LEFTOVERS = re.compile(r"\..*|log\.txt")
# A killed process cannot record its time, so that is saved along with the replies, at most this often.
_SAVE_SECONDS = 10


@dataclass(frozen=True)
class Claim:
    path: Path
    # All that decides the replies. A folder that holds work under another is left alone.
    identity: Json
    # What an earlier release wrote for this same run, in the fields where that differs.
    formerly: Json = field(default_factory=dict)
    # The claimant has a finished folder's replies from its rows, and so needs no journal.
    from_rows: bool = False
    # The hash of these items without their own system prompts, which releases before 0.3.0 passed over.
    items_without_systems: str | None = None
    # A run of other weights in `path` is moved aside, and not refused.
    displaces: bool = False

    @property
    def moved_to(self) -> Path | None:
        """Where this run is if other weights have displaced it."""
        sha256 = self.identity.get("model_sha256")
        return with_hash(self.path, sha256) if sha256 and self.displaces else None

    def same_weights(self, folder: Path) -> bool:
        if not (folder / "setup.json").exists():
            return False
        ours = self.identity.get("model_sha256")
        return read_setup(folder).get("model_sha256") in (ours, self.formerly.get("model_sha256", ours))

    def differences(self, theirs: Json, apart_from: tuple[str, ...] = ()) -> list[str]:
        return [
            f"{name} was {theirs.get(name)!s:.48}, is {value!s:.48}"
            for name, value in self.identity.items()
            if name not in apart_from
            and not any(_was_written_as(one, theirs.get(name)) for one in (value, self.formerly.get(name, value)))
        ]


def dtype_begun(claims: list[Claim]) -> str | None:
    """A run keeps the dtype that it began with, though the default for this machine or release be another."""
    folders = [path for claim in claims for path in (claim.path, claim.moved_to) if path and claim.same_weights(path)]
    setups = (read_setup(folder) for folder in folders if (folder / journal.JOURNAL).exists())
    return next((setup.get("dtype") for setup in setups if setup.get("backend") == "transformers"), None)


class FolderWriter:
    # From `begin` on. Changes to it are saved by the time the folder is finished or left.
    setup: Setup

    def __init__(self, claim: Claim, say: Callable[[str], None] = lambda text: None) -> None:
        self.path, self._claim, self._say = claim.path, claim, say
        self.begun: Setup | None = None
        self.journal: dict[ItemId, Json] = {}
        self._lock = filelock.FileLock(self.path / ".lock")
        self._has_begun = self._can_append = False
        self._clock = time.monotonic()

    def __enter__(self) -> Self:
        self._acquire()
        try:
            self._make_way()
            self._take_over()
        except BaseException:
            self._release()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error and self._underway:
            with contextlib.suppress(OSError):
                # The log is published, and an error may quote a server or name a path.
                self.log("Interrupted." if isinstance(error, KeyboardInterrupt) else "Stopped by an error.")
                self._save()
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

    def start_afresh(self) -> None:
        """For a folder that holds the replies of other weights. That run is kept beside this one."""
        if not self._claim.displaces:
            raise DevicemarkError(
                f"{self.path} holds a different run (other weights wrote its replies). "
                "Choose another folder with --name or --out."
            )
        # Windows cannot move a folder with an open file in it.
        self._release()
        self._say(f"{self.path} held a run of other weights, which is now in {move_aside(self.path)}.")
        self.begun, self.journal = None, {}
        self._acquire()

    def begin(self, setup: Setup) -> None:
        """Makes the folder resumable. What an earlier attempt recorded stays, unless `setup` gives it anew."""
        versions = {"format_version": FORMAT_VERSION, "scoring_version": SCORING_VERSION}
        earlier = self.begun.as_json() if self.begun else {}
        self.setup = Setup.model_validate(versions | earlier | setup.as_json() | {"identity": self._claim.identity})
        self._has_begun = True
        if not self.finished:
            self._save()

    def append(self, rows: list[Json]) -> None:
        if not rows:
            return
        if not self._can_append:
            journal.end_last_line(self.path)
            self._can_append = True
        journal.append(self.path, rows)
        self.journal |= {row_id(row): row for row in rows}
        if self._underway and time.monotonic() - self._clock >= _SAVE_SECONDS:
            # A program may have locked setup.json for a while. The next save makes up for this one.
            with contextlib.suppress(PermissionError):
                self._save()

    def log(self, text: str) -> None:
        """Only our own words: the log is published."""
        with (self.path / "log.txt").open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{_now()} {one_line(text)}\n")

    def finish(self, rows: list[Row]) -> Run:
        setup, items = self.setup, [row.written for row in rows]
        figures = recompute.compute(items, setup.battery_version, setup.max_tokens)
        scores = Scores.model_validate(figures).with_valid_intervals()
        setup.scoring_version, setup.packages = SCORING_VERSION, machine.packages()
        setup.deviations = list(judge(setup, scores, rows).deviations)
        for line in (*setup.notices, f"Scored {len(rows)} items."):
            self.log(line)
        self._save()
        run = Run(RunFolder(self.path, read_setup(self.path), figures, items), setup, scores, rows)
        write_results(run)
        return run

    @property
    def _underway(self) -> bool:
        return self._has_begun and not self.finished

    def _save(self) -> None:
        before, now = self.setup.timings or Timings(started=_now(), seconds=0), time.monotonic()
        self.setup.timings = Timings(started=before.started, seconds=round(before.seconds + now - self._clock, 1))
        self._clock = now
        write_object(self.path / "setup.json", self.setup.as_json())

    def _acquire(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise DevicemarkError(
                f"Another process is writing {self.path}. Wait for it, or choose another folder with --name."
            ) from None
        except OSError as error:
            raise DevicemarkError(f"Cannot write to {self.path}: {error.strerror}. Choose another --out.") from error

    def _make_way(self) -> None:
        """Moves a run of other weights aside, and brings these weights' own run back."""
        claim, earlier = self._claim, self._claim.moved_to
        if not earlier or claim.same_weights(self.path):
            return
        is_back = claim.same_weights(earlier)
        if is_back:
            # It is refused here if another process is writing it, or if it has other settings.
            with FolderWriter(replace(claim, path=earlier, displaces=False)):
                pass
        holds_replies = self.finished or (self.path / journal.JOURNAL).exists()
        is_ours = (self.path / "setup.json").exists() and "identity" in read_setup(self.path)
        if is_ours and (holds_replies or is_back):
            self.start_afresh()
        if is_back and all(entry.name == ".lock" for entry in self.path.iterdir()):
            self._release()
            move(earlier, self.path)
            self._acquire()

    def _take_over(self) -> None:
        if not (self.path / "setup.json").exists():
            if any(not _LEFTOVERS.fullmatch(entry.name) for entry in self.path.iterdir()):
                raise DevicemarkError(f"{self.path} holds other files. Choose another folder with --name or --out.")
            return
        setup, rows = read_setup(self.path), journal.read_journal(self.path)
        theirs = setup.get("identity", {})
        differences = self._claim.differences(theirs)
        if not differences:
            if self.finished and not self._claim.from_rows:
                self._refuse_without_journal(rows)
            with validating(self.path / "setup.json"):
                self.begun, self.journal = Setup.model_validate(setup), rows
        elif rows or self.finished or not theirs:
            why = "; ".join(differences[:4]) if theirs else "it was made elsewhere"
            if (bare := self._claim.items_without_systems) and bare == theirs.get("items"):
                raise DevicemarkError(
                    f"{self.path} holds a run that was not given the battery's `system` column. Take the column out "
                    "to carry that run on, or choose another folder with --name or --out."
                )
            raise DevicemarkError(
                f"{self.path} holds a different run ({why}). Choose another folder with --name or --out, "
                "or give that run's own settings to carry it on."
            )

    def _refuse_without_journal(self, rows: dict[ItemId, Json]) -> None:
        if any(row.id not in rows for row in read_unchecked(self.path).rows):
            raise DevicemarkError(
                f"{self.path} holds this run, finished, but not its whole journal, so it is left as it is. "
                "To make the run again, choose another folder with --name or --out."
            )

    def _release(self) -> None:
        if not self._lock.is_locked:
            return
        # Unlinked while it is still held, so that no process can lock a file that is about to vanish.
        with contextlib.suppress(OSError):
            (self.path / ".lock").unlink()
        self._lock.release()
        with contextlib.suppress(OSError):
            self.path.rmdir()


def write_results(run: Run) -> None:
    """scores.json goes last: it is what marks a folder as finished."""
    write_rows(run.path / "items.jsonl", run.files.items)
    write_whole(run.path / "recompute.py", Path(recompute.__file__).read_bytes())
    write_whole(run.path / "README.md", readme(run))
    write_object(run.path / "scores.json", run.files.scores)


def _was_written_as(value: object, written: object) -> bool:
    """Release 0.1.0 blanked whatever looked private, which could be a part of a model's name or a stop token."""
    pattern = ".+".join(map(re.escape, re.split("<key>|<path>|<address>", json.dumps(written, sort_keys=True))))
    return re.fullmatch(pattern, json.dumps(value, sort_keys=True)) is not None


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
