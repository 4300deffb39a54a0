"""Choosing the folder of a run, from its options."""

from pathlib import Path

from devicemark.options import RunOptions
from devicemark.store.naming import folder_path, with_hash


def own_folder(options: RunOptions, parts: list[str], sha256: str | None) -> tuple[Path, bool]:
    """The folder, and whether a run of other weights in it is moved aside. If not, such a run is refused."""
    path = folder_path(Path(options.folder.out), options.folder.name, parts)
    if sha256 and path in options.folder.taken:
        return with_hash(path, sha256), False
    # The name of a model in memory names the model, whose weights change as it trains.
    return path, not options.folder.name or options.model.in_memory is not None
