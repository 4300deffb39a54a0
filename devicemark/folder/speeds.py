"""Keeping speed figures in a run's folder."""

from devicemark.folder.reader import SPEED, RunFolder, is_ours, read_speed
from devicemark.folder.readme import readme
from devicemark.support.data import Json
from devicemark.support.files import write_object, write_whole


def add_to_folder(run: RunFolder, measurement: Json) -> Json:
    """A new figure replaces the same figure from the same device and source. Returns all of that device's."""
    others, kept = [], {}
    for entry in read_speed(run.path):
        if _origin(entry) == _origin(measurement):
            kept = entry
        else:
            others.append(entry)
    merged = measurement | kept | {name: value for name, value in measurement.items() if value is not None}
    write_object(run.path / SPEED, {"measurements": [*others, merged]})
    if is_ours(run):
        write_whole(run.path / "README.md", readme(run))
    return merged


def _origin(entry: Json) -> tuple[list[str], object]:
    return str(entry.get("device")).casefold().split(), entry.get("source")
