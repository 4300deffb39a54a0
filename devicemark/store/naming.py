"""Naming a run's folder, and moving it aside when other weights take the name."""

import re
from pathlib import Path

from devicemark.core.config import RunConfig
from devicemark.store.folder import folder_moved
from devicemark.store.setup_file import read_setup
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import file_hash

_HASH_DIGITS = 8


def folder_path(out: Path, name: str | None, parts: list[str]) -> Path:
    """`name` is the user's choice. `parts` make the usual name."""
    chosen = "__".join(parts) if name is None else name
    safe = safe_name(chosen)
    if not safe.strip("_-") or ".." in chosen.split("/") or len(safe.encode()) > 200:
        raise DevicemarkError(f"{chosen!r} cannot name a folder. Give --name a short name of letters and digits.")
    return out / safe


def safe_name(name: str) -> str:
    return re.sub(r"[^\w.+=@ -]+", "-", name.strip().replace("/", "__")).strip(". ")


def with_hash(path: Path, sha256: str) -> Path:
    return path.with_name(f"{path.name}__{sha256[:_HASH_DIGITS]}")


def start_time(config: RunConfig) -> str:
    """For the name of a run that is moved aside. A hash of a private battery could be checked against a guess."""
    return re.sub(r"\W", "", config.timings.started) if config.timings else "earlier"


def move_aside(path: Path, suffix: str | None = None) -> Path:
    """By default the new name has the hash of the weights, or of setup.json where they have none."""
    sha256 = str(read_setup(path).get("model_sha256") or file_hash(path / "setup.json"))
    aside = first = path.with_name(f"{path.name}__{suffix}") if suffix else with_hash(path, re.sub(r"\W", "", sha256))
    number = 1
    while aside.exists():
        number += 1
        aside = first.with_name(f"{first.name}-{number}")
    move(path, aside)
    return aside


def move(source: Path, target: Path) -> None:
    try:
        source.rename(target)
    except OSError as error:
        raise DevicemarkError(
            f"Cannot move {source} to {target}: {error.strerror}. Close what uses it, or choose another --out."
        ) from error
    folder_moved(source, target)
