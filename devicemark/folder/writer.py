"""Owning a run folder: one process at a time, and only ever under the settings that began it."""

import contextlib
import json
import re
import time
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType
from typing import Self

import filelock

from devicemark.folder import journal, recompute
from devicemark.folder.markdown import one_line
from devicemark.folder.reader import RunFolder, read_folder, read_setup
from devicemark.folder.readme import readme
from devicemark.folder.standing import judge
from devicemark.records import ItemId, row_id
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.files import write_object, write_rows, write_whole
from devicemark.version import FORMAT_VERSION, SCORING_VERSION

_LEFTOVERS = re.compile(r"\..*|log\.txt")


def folder_path(out: Path, name: str | None, parts: list[str]) -> Path:
    """`name` is the user's choice. `parts` make the usual name."""
    chosen = "__".join(parts) if name is None else name
    safe = re.sub(r"[^\w.+=@ -]+", "-", chosen.strip().replace("/", "__")).strip(". ")
    if not safe.strip("_-") or ".." in chosen.split("/") or len(safe.encode()) > 200:
        raise DevicemarkError(f"{chosen!r} cannot name a folder. Give --name a short name of letters and digits.")
    return out / safe


class FolderWriter:
    """`identity` is all that decides the replies. A folder that holds work under another is left alone.

    `formerly` holds what an earlier release wrote for this same run, in the fields where that differs. `from_rows` says
    that the caller has a finished folder's replies from its items, and so needs no journal.
    """

    def __init__(self, path: Path, identity: Json, formerly: Json | None = None, from_rows: bool = False) -> None:
        self.path, self._formerly, self._from_rows = path, formerly or {}, from_rows
        self.setup: Json = {}
        self.journal: dict[ItemId, Json] = {}
        self._identity: Json = json.loads(json.dumps(identity))
        self._lock = filelock.FileLock(path / ".lock")
        self._can_append = False
        self._seconds_before = 0.0
        self._began = time.monotonic()

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise DevicemarkError(
                f"Another process is writing {self.path}. Wait for it, or choose another folder with --name."
            ) from None
        except OSError as error:
            raise DevicemarkError(f"Cannot write to {self.path}: {error.strerror}. Choose another --out.") from error
        try:
            self._take_over()
        except BaseException:
            self._release()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error and self.setup and not self.finished:
            with contextlib.suppress(OSError):
                # The log is published, and an error may quote a server or name a path.
                self.log("Interrupted." if isinstance(error, KeyboardInterrupt) else "Stopped by an error.")
                self.record({})
        self._release()
        if isinstance(error, OSError):
            raise RunStopped(
                f"The run in {self.path} stopped: {error.strerror or error}. Every finished reply is kept. "
                "Free some space or mend the cause, then give the same command again."
            ) from error

    @property
    def finished(self) -> bool:
        return (self.path / "scores.json").exists()

    def record(self, fields: Json) -> None:
        """Add to setup.json. The first call makes the folder resumable."""
        versions = {"format_version": FORMAT_VERSION, "scoring_version": SCORING_VERSION}
        self.setup = {**self.setup, **versions, **json.loads(json.dumps(fields)), "identity": self._identity}
        self.setup["timings"] = {
            "started": _now(),
            **self.setup.get("timings", {}),
            "seconds": round(self._seconds_before + time.monotonic() - self._began, 1),
        }
        write_object(self.path / "setup.json", self.setup)

    def append(self, rows: list[Json]) -> None:
        if not rows:
            return
        if not self._can_append:
            journal.end_last_line(self.path)
            self._can_append = True
        journal.append(self.path, rows)

    def log(self, text: str) -> None:
        """Only our own words: the log is published."""
        with (self.path / "log.txt").open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{_now()} {one_line(text)}\n")

    def finish(self, items: list[Json], version: str, cap: int | None) -> RunFolder:
        scores = recompute.compute(items, version, cap)
        self.record({"deviations": judge(self.setup, scores, items).deviations})
        run = RunFolder(self.path, self.setup, scores, items)
        self.log(f"Scored {len(items)} items.")
        write_results(run)
        return run

    def _take_over(self) -> None:
        if not (self.path / "setup.json").exists():
            if any(not _LEFTOVERS.fullmatch(entry.name) for entry in self.path.iterdir()):
                raise DevicemarkError(f"{self.path} holds other files. Choose another folder with --name or --out.")
            return
        setup, rows = read_setup(self.path), journal.read_journal(self.path)
        theirs = setup.get("identity", {})
        differences = [
            name
            for name, value in self._identity.items()
            if not any(_was_written_as(one, theirs.get(name)) for one in (value, self._formerly.get(name, value)))
        ]
        if not differences:
            if self.finished and not self._from_rows:
                self._refuse_without_journal(rows)
            self.setup, self.journal = setup, rows
            self._seconds_before = setup.get("timings", {}).get("seconds", 0.0)
        elif rows or self.finished or not theirs:
            shown = [
                f"{name} was {_short(theirs.get(name))}, is {_short(self._identity[name])}" for name in differences
            ]
            why = "; ".join(shown[:4]) if theirs else "it was made elsewhere"
            raise DevicemarkError(
                f"{self.path} holds a different run ({why}). Choose another folder with --name or --out, "
                "or give that run's own settings to carry it on."
            )

    def _refuse_without_journal(self, rows: dict[ItemId, Json]) -> None:
        if any(row_id(row) not in rows for row in read_folder(self.path).items):
            raise DevicemarkError(
                f"{self.path} holds this run, finished, but not its whole journal, so it is left as it is. "
                "To make the run again, choose another folder with --name or --out."
            )

    def _release(self) -> None:
        # Unlinked while it is still held, so that no process can lock a file that is about to vanish.
        with contextlib.suppress(OSError):
            (self.path / ".lock").unlink()
        self._lock.release()
        with contextlib.suppress(OSError):
            self.path.rmdir()


def write_results(run: RunFolder) -> None:
    """scores.json goes last: it is what marks a folder as finished."""
    write_rows(run.path / "items.jsonl", run.items)
    write_whole(run.path / "recompute.py", Path(recompute.__file__).read_bytes())
    write_whole(run.path / "README.md", readme(run))
    write_object(run.path / "scores.json", run.scores)


def _was_written_as(value: object, written: object) -> bool:
    """Release 0.1.0 blanked whatever looked private, which could be a part of a model's name or a stop token."""
    pattern = ".+".join(map(re.escape, re.split("<key>|<path>|<address>", json.dumps(written, sort_keys=True))))
    return re.fullmatch(pattern, json.dumps(value, sort_keys=True)) is not None


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _short(value: object) -> str:
    return str(value)[:48]
