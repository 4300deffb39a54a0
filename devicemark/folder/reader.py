"""Reading a run folder, ours or in the reference format. Nothing in it is ever run."""

import re
from dataclasses import dataclass
from pathlib import Path

from devicemark.batteries import LIKELIHOOD_BATTERIES
from devicemark.folder import recompute
from devicemark.folder.journal import JOURNAL
from devicemark.folder.standing import Standing, judge
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import MAX_FILE_BYTES, read_object, read_rows
from devicemark.version import FORMAT_VERSION

SPEED = "speed.json"
PUBLISHED_FILES = ("README.md", "items.jsonl", "log.txt", "recompute.py", "scores.json", "setup.json", SPEED)
_BATTERY_OF_VERSION = {"devicemark-replica-v1": "replica-v1", "devicemark-v0-reconstructed": "devicemark-v0"}


@dataclass(frozen=True)
class RunFolder:
    """A finished run. `setup`, `scores` and `items` are its files, as docs/folder-format.md describes them."""

    path: Path
    setup: Json
    scores: Json
    items: list[Json]

    def __repr__(self) -> str:
        return f"RunFolder({str(self.path)!r})"

    @property
    def name(self) -> str:
        return self.path.absolute().name if self.path.name not in ("", "..") else self.path.resolve().name

    @property
    def model(self) -> str:
        return str(self.setup["model"]) if is_ours(self) else self.name.removesuffix("__thinking").replace("__", "/", 1)

    @property
    def thinking(self) -> str:
        """`none`, `off`, `on` or `always`."""
        thinking = self.setup.get("thinking", self.name.endswith("__thinking"))
        return thinking if isinstance(thinking, str) else "on" if thinking else "off"

    @property
    def battery(self) -> str:
        version = self.scores["version"]
        return str(self.setup["battery"] if is_ours(self) else _BATTERY_OF_VERSION.get(version, version))

    @property
    def deviations(self) -> list[str]:
        """How the run departs from the protocol. Empty for a full run."""
        return list(standing(self).deviations)


def standing(run: RunFolder) -> Standing:
    return judge(run.setup, run.scores, run.items)


def is_ours(run: RunFolder) -> bool:
    return "format_version" in run.setup


def has_text(run: RunFolder) -> bool:
    return any(row.keys() & {"prompt", "ctx", "answer"} for row in run.items)


def named_battery(run: RunFolder) -> tuple[str | None, int | None]:
    """The built-in battery that the scores claim to be of, and its seed. A folder never names a file to be read."""
    version = run.scores["version"]
    if generated := re.fullmatch(r"((?:arith-)?fresh)-v1-seed(\d+)", version):
        return generated[1], int(generated[2])
    return version if version in LIKELIHOOD_BATTERIES else _BATTERY_OF_VERSION.get(version), None


def battery_title(run: RunFolder) -> str:
    return str(run.setup.get("battery_title") or run.battery)


def read_speed(folder: Path) -> list[Json]:
    measurements = read_object(folder / SPEED).get("measurements") if (folder / SPEED).exists() else []
    if not isinstance(measurements, list) or not all(isinstance(entry, dict) for entry in measurements):
        raise DevicemarkError(f"{folder / SPEED} has no list of `measurements`. Delete it, and measure again.")
    return measurements


def read_setup(folder: Path) -> Json:
    setup = read_object(folder / "setup.json")
    version = setup.get("format_version", FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise DevicemarkError(f"{folder} has format {version}, from a later release. Upgrade devicemark to open it.")
    return setup


def read_folder(path: Path) -> RunFolder:
    if not (path / "scores.json").is_file():
        if (path / JOURNAL).exists() or (path / ".lock").exists():
            raise DevicemarkError(f"{path} is an unfinished run. Give its `devicemark run` command again to finish it.")
        raise DevicemarkError(f"{path} is not a run folder: it has no scores.json. Check the path.")
    # A row holds a prompt and a reply, each of which may be near the limit of a user's row.
    items = [_checked(place, row) for place, row in read_rows(path / "items.jsonl", longest=MAX_FILE_BYTES)]
    if not items:
        raise DevicemarkError(f"{path / 'items.jsonl'} holds no items. Restore it from its source.")
    run = RunFolder(path, read_setup(path), read_object(path / "scores.json"), items)
    try:
        _check_figures(run)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DevicemarkError(
            f"{path}: scores.json or setup.json lacks a field or has a wrong one ({error}). Restore it from its source."
        ) from error
    return run


def _check_figures(run: RunFolder) -> None:
    _ = run.model, run.battery, run.deviations, run.scores["version"].strip()
    composite = run.scores["composite"]
    figures = [(test["acc"], test["ci"], test["n"]) for test in run.scores["tests"].values()]
    for value, (low, high), n in figures + ([(composite["value"], composite["ci"], 1)] if composite else []):
        if not all(isinstance(number, int | float) and abs(number) < 1e9 for number in (value, low, high, n)):
            raise ValueError("a figure is not a number")


def _checked(place: str, row: Json) -> Json:
    try:
        row["key"] = str(row["key"])
        flags = [row["correct"]] if "metric" in row else [row["correct"], row["answered"]]
        if not isinstance(row["test"], str) or not all(isinstance(flag, bool) for flag in flags):
            raise TypeError("`test` must be a string, and the verdicts true or false")
        if not isinstance(row.get("generated_tokens") or 0, int):
            raise TypeError("`generated_tokens` must be a whole number")
        if not all(isinstance(row.get(name) or "", str) for name in ("prompt", "thinking", "answer")):
            raise TypeError("`prompt`, `thinking` and `answer` must be strings")
        recompute.contradiction(row)
        if not recompute.tally(row)[-1]:
            raise ValueError("no instructions")
    except (LookupError, TypeError, ValueError) as error:
        raise DevicemarkError(
            f"{place}: the item lacks a field or has a wrong one ({error}). Restore the file from its source."
        ) from error
    return row
