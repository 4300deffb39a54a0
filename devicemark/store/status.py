"""What a folder of runs holds: which runs are finished, running, stopped or missing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import filelock

from devicemark.core.metrics import Figure
from devicemark.store.folder import LOCK, read_folder
from devicemark.store.journal import read_journal
from devicemark.store.setup_file import SETUP, read_config
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import read_object, write_object

# By plan, the names of the folders that it is to fill. A model that failed its check is listed by its own name.
_PLANNED = ".planned.json"


@dataclass
class Status:
    name: str
    # `stopped` has no scores yet. `stopped early` has those of its first items.
    state: Literal["finished", "stopped early", "running", "stopped", "missing", "unreadable"]
    replies: int = 0
    items: int | None = None
    composite: Figure | None = None
    # What to do next, or what is wrong.
    note: str = ""


def record_plan(out: Path, plan: str, names: list[str]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    write_object(out / _PLANNED, _planned(out) | {plan: names})


def statuses(folder: Path) -> list[Status]:
    """Of a folder of runs, or of one run."""
    if not folder.is_dir():
        raise DevicemarkError(f"{folder} is not a folder. Give the one that --out named.")
    paths = [folder] if (folder / SETUP).exists() else sorted(folder.iterdir())
    found = {path.name: _status(path) for path in paths if (path / SETUP).exists() or (path / LOCK).exists()}
    for plan, names in _planned(folder).items():
        for name in names:
            found.setdefault(name, Status(name, "missing", note=f"devicemark run --plan {plan}"))
    return list(found.values())


def _planned(out: Path) -> dict[str, list[str]]:
    plans = read_object(out / _PLANNED) if (out / _PLANNED).exists() else {}
    return {plan: list(map(str, names)) for plan, names in plans.items() if isinstance(names, list)}


def _status(path: Path) -> Status:
    name, is_running = path.resolve().name, _is_locked(path)
    try:
        if (path / "scores.json").exists() and not is_running:
            run = read_folder(path)
            if stop := run.config.early_stop:
                return Status(name, "stopped early", run.metrics.n, stop.planned_items, run.metrics.composite)
            return Status(name, "finished", run.metrics.n, run.metrics.n, run.metrics.composite)
        config = read_config(path)
    except DevicemarkError as error:
        return Status(name, "unreadable", note=str(error))
    status = Status(name, "running" if is_running else "stopped", len(read_journal(path)))
    if config:
        status.replies //= config.samples
        status.items, status.note = config.n_items, "" if is_running else "give its command again to carry on"
    return status


def _is_locked(path: Path) -> bool:
    """The system frees the lock of a process that was killed."""
    if not (path / LOCK).exists():
        return False
    try:
        with filelock.FileLock(path / LOCK, blocking=False):
            return False
    except filelock.Timeout:
        return True
    except OSError:
        return False
