"""Reading a run folder, ours or in the replica's format, into typed records. Nothing in it is ever run."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

from pydantic import ValidationError

from devicemark.batteries import named_battery
from devicemark.records import Row, Setup, SuiteVerdict, first_fault
from devicemark.store import recompute
from devicemark.store.journal import JOURNAL
from devicemark.store.replica import is_replica, replica_row, replica_scores, replica_setup
from devicemark.store.rows import read_row
from devicemark.store.scores import Measurement, Scores, Speeds
from devicemark.store.standing import Standing, judge
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, some
from devicemark.support.files import MAX_FILE_BYTES, read_object, read_rows
from devicemark.version import FORMAT_VERSION

SPEED = "speed.json"
PUBLISHED_FILES = ("README.md", "items.jsonl", "log.txt", "recompute.py", "scores.json", "setup.json", SPEED)


@dataclass(frozen=True)
class RunFolder:
    """A finished run. `setup`, `scores` and `items` are its files, as docs/folder-format.md describes them."""

    path: Path
    setup: Json
    scores: Json
    items: list[Json]

    def __post_init__(self) -> None:
        _IN_USE[id(self)] = self

    def __repr__(self) -> str:
        return f"RunFolder({str(self.path)!r})"

    @property
    def name(self) -> str:
        return self.path.absolute().name if self.path.name not in ("", "..") else self.path.resolve().name

    @property
    def model(self) -> str:
        return _setup_of(self).model

    @property
    def thinking(self) -> str:
        """`none`, `off`, `on` or `always`."""
        return _setup_of(self).thinking

    @property
    def battery(self) -> str:
        return _setup_of(self).battery

    @property
    def deviations(self) -> list[str]:
        """How the run departs from the protocol. Empty for a full run."""
        return as_run(self).deviations


_IN_USE: WeakValueDictionary[int, RunFolder] = WeakValueDictionary()


def folder_moved(source: Path, target: Path) -> None:
    """A program that holds a run must not find another model's at its `path`."""
    for run in list(_IN_USE.values()):
        if run.path.absolute() == source.absolute():
            object.__setattr__(run, "path", target)


@dataclass(frozen=True)
class Run:
    """The same, validated. Everything inside the package works on this."""

    files: RunFolder
    setup: Setup
    scores: Scores
    rows: list[Row]

    @property
    def path(self) -> Path:
        return self.files.path

    @property
    def name(self) -> str:
        return self.files.name

    @property
    def is_replica(self) -> bool:
        return self.setup.format_version is None

    @property
    def is_likelihood(self) -> bool:
        return isinstance(self.rows[0].verdict, SuiteVerdict)

    @property
    def thinks(self) -> bool:
        return self.setup.thinking in ("on", "always")

    @cached_property
    def has_text(self) -> bool:
        return any(row.written.keys() & {"prompt", "ctx", "answer"} for row in self.rows)

    @property
    def has_own_battery(self) -> bool:
        return named_battery(self.scores.version)[0] is None

    @property
    def holds_private_text(self) -> bool:
        """Its user's questions, system prompt or budget message, or a hash that a guess could be checked against."""
        setup = self.setup
        has_own_words = setup.system or setup.system_sha256 or (setup.chat and setup.chat.budget_message)
        return bool(self.has_own_battery or has_own_words) and (self.has_text or not setup.hash_key)

    @cached_property
    def standing(self) -> Standing:
        return judge(self.setup, self.scores, self.rows)

    @property
    def deviations(self) -> list[str]:
        return list(self.standing.deviations)


def read_folder(path: Path) -> Run:
    """Every figure is computed again before it is believed."""
    run = read_unchecked(path)
    with validating(path):
        problems = recompute.check(run.files.items, run.files.scores, run.files.setup)[1]
    if problems:
        raise DevicemarkError(
            f"{path} does not recompute: {some(problems, 2)}. Restore it from its source, or give its command again."
        )
    return run


def read_unchecked(path: Path) -> Run:
    """For code that reports or replaces the figures itself."""
    if not (path / "scores.json").is_file():
        if (path / JOURNAL).exists() or (path / ".lock").exists():
            raise DevicemarkError(f"{path} is an unfinished run. Give its `devicemark run` command again to finish it.")
        raise DevicemarkError(f"{path} is not a run folder: it has no scores.json. Check the path.")
    # A row holds a prompt and a reply, each of which may be near the limit of a user's row.
    items = [row for _, row in read_rows(path / "items.jsonl", longest=MAX_FILE_BYTES)]
    if not items:
        raise DevicemarkError(f"{path / 'items.jsonl'} holds no items. Restore it from its source.")
    for row in items:
        if "key" in row:
            row["key"] = str(row["key"])
    return as_run(RunFolder(path, read_setup(path), read_object(path / "scores.json"), items))


def as_run(files: RunFolder) -> Run:
    theirs = is_replica(files.setup)
    with validating(files.path / "scores.json"):
        scores = Scores.model_validate(replica_scores(files.scores) if theirs else files.scores)
    rows = []
    for number, row in enumerate(files.items, 1):
        with validating(f"{files.path / 'items.jsonl'}, item {number}"):
            rows.append(read_row(row, replica_row(row) if theirs else None))
    with validating(files.path / "scores.json"):
        scores = scores.with_valid_intervals()
    return Run(files, _setup_of(files), scores, rows)


def _setup_of(files: RunFolder) -> Setup:
    with validating(files.path / "setup.json"):
        if is_replica(files.setup):
            return replica_setup(files.name, files.setup, files.scores)
        return Setup.model_validate(files.setup)


def read_setup(folder: Path) -> Json:
    setup = read_object(folder / "setup.json")
    version = setup.get("format_version", FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise DevicemarkError(f"{folder} has format {version}, from a later release. Upgrade devicemark to open it.")
    return setup


def read_speed(folder: Path) -> list[Measurement]:
    if not (folder / SPEED).exists():
        return []
    with validating(folder / SPEED):
        return Speeds.model_validate(read_object(folder / SPEED)).measurements


@contextlib.contextmanager
def validating(place: Path | str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        fault = first_fault(error) if isinstance(error, ValidationError) else str(error)
        raise DevicemarkError(f"{place}: a field is missing or wrong ({fault}). Restore it from its source.") from error
