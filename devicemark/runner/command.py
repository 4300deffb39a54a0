"""The command that repeats a run, as its folder records it."""

from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath

from devicemark.core.option import Options, flag
from devicemark.support.shell import pasteable


def public_row_name(name: str) -> str:
    """A --name that is a file's whole path names the row by its last part."""
    path = PureWindowsPath(name.removeprefix("file:"))
    return path.name if path.root or name.startswith("~/") else name


def command_line(start: list[str], groups: Iterable[Options], resolved: Mapping[str, object]) -> str:
    """With no path or address of this machine. `resolved` replaces options, such as a branch by its commit."""
    values = {
        name: value for group in groups for name, value in group.given().items() if not group.declared()[name].local
    }
    if "server" in values:
        values["server"] = "URL"
    if not isinstance(values.get("checks", ""), str):
        values["checks"] = "checks.py"
    for name in ("battery", "checks", "tokenizer"):
        if name in values and Path(values[name]).expanduser().exists():
            values[name] = Path(values[name]).name
    if "name" in values:
        values["name"] = public_row_name(values["name"])
    words = ["devicemark", *start]
    for name, value in {**values, **resolved}.items():
        if isinstance(value, tuple | list):
            words += [flag(name), *value]
        elif value is True:
            words.append(flag(name))
        elif value is not None:
            words += [flag(name), str(value)]
    return pasteable(words)
