"""speed.json: the speed figures that were added to a run."""

from pathlib import Path

from devicemark.core.metrics import Measurement, Speeds
from devicemark.store.folder import SPEED, RunFolder
from devicemark.store.setup_file import validating
from devicemark.support.data import Json
from devicemark.support.files import read_object, write_object

_ARTIFACT_FIELDS = ("model", "revision", "model_sha256", "backend", "dtype", "quantization")


def read_speeds(folder: Path) -> list[Measurement]:
    if not (folder / SPEED).exists():
        return []
    with validating(folder / SPEED):
        return Speeds.model_validate(read_object(folder / SPEED)).measurements


def add_speed(folder: Path, new: Measurement) -> Measurement:
    """A new figure replaces the same figure from the same device and source. Returns all of theirs."""
    fields, others = new.as_json(), []
    for entry in read_speeds(folder):
        if (device_key(entry.device), entry.source) == (device_key(new.device), new.source):
            fields |= {name: value for name, value in entry.as_json().items() if fields.get(name) is None}
        else:
            others.append(entry)
    merged = Measurement.model_validate(fields)
    write_object(folder / SPEED, Speeds(measurements=[*others, merged]).as_json())
    return merged


def copy_speeds(source: Path, copy: Path) -> None:
    """The copy keeps any other figures that it has."""
    for entry in read_speeds(source):
        add_speed(copy, entry)


def ran_locally(run: RunFolder) -> bool:
    """Only such a run records which files it ran."""
    return not (run.is_foreign or (run.config.backend or "replies").startswith(("server", "replies")))


def other_artifact(run: RunFolder, measured: Json) -> str | None:
    """The first field in which the model that was measured is not the one that was scored."""
    differing = (name for name in _ARTIFACT_FIELDS if measured.get(name) != getattr(run.config, name))
    return next(differing, None) if ran_locally(run) else None


def size_on_disk_mb(run: RunFolder) -> float | None:
    """What the run itself measured, or else the latest figure in speed.json. A megabyte is a million bytes."""
    measured = run.config.runtime.get("bytes_on_disk")
    if isinstance(measured, int) and 0 < measured < 1e18:
        return round(measured / 1e6, 1)
    return next((entry.size_on_disk_mb for entry in reversed(read_speeds(run.path)) if entry.size_on_disk_mb), None)


def device_key(device: str) -> str:
    """The same for every way of typing one device's name."""
    return " ".join(device.casefold().split())
