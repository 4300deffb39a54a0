"""Keeping speed figures in a run's folder."""

from devicemark.folder.reader import SPEED, Run, read_speed
from devicemark.folder.readme import readme
from devicemark.folder.scores import Measurement, Speeds
from devicemark.support.files import write_object, write_whole


def add_to_folder(run: Run, new: Measurement) -> Measurement:
    """A new figure replaces the same figure from the same device and source. Returns all of that device's."""
    fields, others = new.as_json(), []
    for entry in read_speed(run.path):
        if _origin(entry) == _origin(new):
            fields |= {name: value for name, value in entry.as_json().items() if fields.get(name) is None}
        else:
            others.append(entry)
    merged = Measurement.model_validate(fields)
    write_object(run.path / SPEED, Speeds(measurements=[*others, merged]).as_json())
    if not run.is_replica:
        write_whole(run.path / "README.md", readme(run))
    return merged


def _origin(entry: Measurement) -> tuple[list[str], str]:
    return entry.device.casefold().split(), entry.source
