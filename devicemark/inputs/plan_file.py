"""A plan: a TOML file of defaults and runs, whose keys are the options of `devicemark run`."""

import difflib
import tomllib
from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from devicemark.core.options import StopOptions
from devicemark.core.spec import RunSpec
from devicemark.inputs.fields import plain_name
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import read_text

_FIELDS = {plain_name(field.name): field for group in RunSpec.groups() for field in fields(group)}
_PATHS = ("model", "battery", "checks", "tokenizer", "system_file", "data_dir", "llama_server", "executorch_python")
_SHAPE = 'Write a [[runs]] table for each run, with model = "...", and any shared options under [defaults].'


def read_plan(path: Path, overrides: Json) -> list[RunSpec]:
    """`overrides` are the command line's options, which win over the file's."""
    try:
        plan = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise DevicemarkError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, and a Windows path in single ones."
        ) from error
    tables = {name: plan.pop(name) for name in list(plan) if name.lower() in ("run", "runs", "default", "defaults")}
    runs = [table for name, table in tables.items() if name.lower().startswith("run")]
    shared = [plan, *(table for name, table in tables.items() if name.lower().startswith("default"))]
    if len(runs) != 1 or not (runs[0] and isinstance(runs[0], list)):
        raise DevicemarkError(f"{path} does not hold one list of runs. {_SHAPE}")
    defaults = {name: value for table in shared for name, value in _options(table, f"{path}, defaults", path).items()}
    specs = []
    for number, table in enumerate(runs[0], 1):
        own = _options(table, place := f"{path}, run {number}", path)
        if misplaced := own.keys() & StopOptions.declared().keys():
            raise DevicemarkError(f"{place}: `{min(misplaced)}` holds for the whole plan. Move it to [defaults].")
        if not (options := defaults | own | overrides).get("model"):
            raise DevicemarkError(f"{place} has no `model`. {_SHAPE}")
        try:
            specs.append(spec := RunSpec.from_json(options))
        except DevicemarkError as error:
            raise DevicemarkError(f"{place}: {error}") from error
        if spec in specs[:-1]:
            raise DevicemarkError(f"{place} repeats run {specs.index(spec) + 1}. Remove one.")
    return specs


def _options(table: object, place: str, plan: Path) -> Json:
    if not isinstance(table, dict):
        raise DevicemarkError(f"{place} is not a table. {_SHAPE}")
    options = {}
    for written, value in table.items():
        if (field := _FIELDS.get(plain_name(written))) is None:
            close = difflib.get_close_matches(plain_name(written), _FIELDS, 1)
            remedy = f"Did you mean `{_FIELDS[close[0]].name}`?" if close else "See `devicemark run --help`."
            raise DevicemarkError(f"{place}: `{written}` is not an option. {remedy}")
        if field.name in options:
            raise DevicemarkError(f"{place}: `{field.name}` is given twice. Keep one.")
        options[field.name] = _value(field, value, place)
    # A path is taken from the plan's folder, so that the plan runs from anywhere.
    for name in options.keys() & {*_PATHS, "out"}:
        beside = plan.parent / Path(options[name]).expanduser()
        if options[name] and (name == "out" or beside.exists()):
            options[name] = str(beside)
    return options


def _value(field: Any, value: Any, place: str) -> Any:
    choices = field.metadata["option"].choices
    if field.name == "thinking" and isinstance(value, bool):
        return "on" if value else "off"
    if field.name in ("thinking_budget", "time_limit") or choices:
        return value.lower() if isinstance(value, str) else value
    if field.name == "columns" and isinstance(value, dict):
        return value
    try:
        return TypeAdapter(str if field.name == "checks" else field.type).validate_python(value)
    except ValidationError as error:
        raise DevicemarkError(f"{place}: `{field.name}` is {value!r:.60}. {error.errors()[0]['msg']}.") from error
