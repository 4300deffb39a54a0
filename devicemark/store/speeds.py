"""Keeping speed figures in a run's folder."""

from pathlib import Path

from devicemark.report.readme import readme
from devicemark.store.reader import SPEED, Run, read_speed
from devicemark.store.scores import Measurement, Speeds
from devicemark.support.data import Json
from devicemark.support.files import write_object, write_whole

_SAME_ARTIFACT = ("model", "revision", "model_sha256", "backend", "dtype", "quantization")


def add_to_folder(run: Run, new: Measurement) -> Measurement:
    """Returns all the figures from the same device and source."""
    merged = _add(run.path, new)
    if not run.is_replica:
        write_whole(run.path / "README.md", readme(run))
    return merged


def carry_over(source: Path, copy: Path) -> None:
    """The copy keeps any other figures that it has."""
    for entry in read_speed(source):
        _add(copy, entry)


def other_artifact(run: Run, measured: Json) -> str | None:
    """The first field in which what was measured is not what the run scored. Only a local run records that."""
    if run.is_replica or run.setup.backend not in ("transformers", "gguf", "mlx", "litert", "onnx", "executorch"):
        return None
    return next((name for name in _SAME_ARTIFACT if measured.get(name) != getattr(run.setup, name)), None)


def size_on_disk_mb(run: Run) -> float | None:
    """What the run itself measured, or else the latest figure in speed.json. A megabyte is a million bytes."""
    measured = run.setup.runtime.get("bytes_on_disk")
    if isinstance(measured, int) and 0 < measured < 1e18:
        return round(measured / 1e6, 1)
    return next((entry.size_on_disk_mb for entry in reversed(read_speed(run.path)) if entry.size_on_disk_mb), None)


def device_key(device: str) -> str:
    """The same for every way of typing one device's name."""
    return " ".join(device.casefold().split())


def _add(folder: Path, new: Measurement) -> Measurement:
    """A new figure replaces the same figure from the same device and source."""
    fields, others = new.as_json(), []
    for entry in read_speed(folder):
        if _origin(entry) == _origin(new):
            fields |= {name: value for name, value in entry.as_json().items() if fields.get(name) is None}
        else:
            others.append(entry)
    merged = Measurement.model_validate(fields)
    write_object(folder / SPEED, Speeds(measurements=[*others, merged]).as_json())
    return merged


def _origin(entry: Measurement) -> tuple[str, str]:
    return device_key(entry.device), entry.source
