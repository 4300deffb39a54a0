"""Folders of earlier formats are converted when they are opened. Their files change only when a run is resumed."""

from collections.abc import Callable

from devicemark.store import format_1
from devicemark.support.data import Json

# The nth converts setup.json from format n to n + 1. Only ever append to this list.
MIGRATIONS: list[Callable[[Json], Json]] = [format_1.upgrade_setup]


def migrate(setup: Json) -> Json:
    for version, migration in enumerate(MIGRATIONS, 1):
        if setup["format_version"] == version:
            setup = migration(setup) | {"format_version": version + 1}
    return setup
