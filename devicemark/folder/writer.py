"""Owning a run folder: one process at a time, and only ever under the settings that began it."""

import contextlib
import re
import time
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType
from typing import Self

import filelock

from devicemark.errors import DevicemarkError, RunStopped, first_line
from devicemark.files import write_object, write_rows, write_whole
from devicemark.folder import journal, recompute
from devicemark.folder.reader import RunFolder, read_setup
from devicemark.folder.readme import readme
from devicemark.folder.scrub import scrub_log, scrub_values
from devicemark.records import ItemId, Json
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

    `formerly` holds what an earlier release wrote for this same run, in the fields where that differs.
    """

    def __init__(self, path: Path, identity: Json, formerly: Json | None = None) -> None:
        self.path, self._formerly = path, formerly or {}
        self.setup: Json = {}
        self.journal: dict[ItemId, Json] = {}
        self._identity: Json = scrub_values(identity)
        self._lock = filelock.FileLock(path / ".lock")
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
                self.log(f"Stopped: {first_line(error)}")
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
        self.setup = {**self.setup, **versions, **scrub_values(fields), "identity": self._identity}
        self.setup["timings"] = {
            "started": _now(),
            **self.setup.get("timings", {}),
            "seconds": round(self._seconds_before + time.monotonic() - self._began, 1),
        }
        write_object(self.path / "setup.json", self.setup)

    def append(self, rows: list[Json]) -> None:
        journal.append(self.path, rows)

    def log(self, text: str) -> None:
        with (self.path / "log.txt").open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{_now()} {scrub_log(text)}\n")

    def finish(self, items: list[Json], version: str, cap: int | None) -> RunFolder:
        run = RunFolder(self.path, self.setup, recompute.compute(items, version, cap), items)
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
            if theirs.get(name) not in (value, self._formerly.get(name, value))
        ]
        if not differences:
            self.setup, self.journal = setup, rows
            self._seconds_before = setup.get("timings", {}).get("seconds", 0.0)
            journal.drop_torn_line(self.path)
        elif rows or self.finished or not theirs:
            shown = [
                f"{name} was {_short(theirs.get(name))}, is {_short(self._identity[name])}" for name in differences
            ]
            why = "; ".join(shown[:4]) if theirs else "it was made elsewhere"
            raise DevicemarkError(
                f"{self.path} holds a different run ({why}). Choose another folder with --name or --out, "
                "or give that run's own settings to carry it on."
            )
        else:
            journal.drop_torn_line(self.path)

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


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _short(value: object) -> str:
    return str(value)[:48]
