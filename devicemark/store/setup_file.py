"""Between setup.json and `RunConfig`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from devicemark.core.config import RunConfig
from devicemark.core.record import first_fault
from devicemark.core.wording import sentence, words
from devicemark.store.migrations import migrate
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import read_object
from devicemark.version import FORMAT_VERSION

SETUP = "setup.json"


def read_setup(folder: Path) -> Json:
    """The file as it is, whatever its format."""
    setup = read_object(folder / SETUP)
    version = setup.get("format_version", FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise DevicemarkError(f"{folder} has format {version}, from a later release. Upgrade devicemark to open it.")
    return setup


def read_config(folder: Path) -> RunConfig | None:
    """None unless devicemark began a run in this folder."""
    if not (folder / SETUP).exists() or "format_version" not in (setup := read_setup(folder)):
        return None
    with validating(folder / SETUP):
        return parse_config(setup)


def parse_config(setup: Json) -> RunConfig:
    fields = dict(migrate(setup))
    codes = fields.pop("codes")
    return RunConfig.model_validate(fields | {"deviations": codes["deviations"], "notices": codes["notices"]})


def config_json(config: RunConfig) -> Json:
    """`deviations` and `notices` are sentences, as the protocol has them. `codes` is what is read back."""
    codes = {name: [one.as_json() for one in getattr(config, name)] for name in ("deviations", "notices")}
    sentences = {"deviations": list(map(words, config.deviations)), "notices": list(map(sentence, config.notices))}
    return config.as_json() | sentences | {"codes": codes}


@contextlib.contextmanager
def validating(place: Path | str) -> Iterator[None]:
    """Turns a fault in a folder's file into an error for the user."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        fault = first_fault(error) if isinstance(error, ValidationError) else str(error)
        raise DevicemarkError(f"{place}: a field is missing or wrong ({fault}). Restore it from its source.") from error
