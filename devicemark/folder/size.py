"""How much room a run's model takes on disk."""

from devicemark.folder.reader import Run, read_speed


def size_on_disk_mb(run: Run) -> float | None:
    """What the run itself measured, or else the latest figure in speed.json. A megabyte is a million bytes."""
    measured = run.setup.runtime.get("bytes_on_disk")
    if isinstance(measured, int) and 0 < measured < 1e18:
        return round(measured / 1e6, 1)
    return next((entry.size_on_disk_mb for entry in reversed(read_speed(run.path)) if entry.size_on_disk_mb), None)
