"""All that `run` takes, and the command that repeats a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, Self, get_type_hints

from devicemark.options.base import Options, flag
from devicemark.options.battery import BatteryOptions, LikelihoodOptions
from devicemark.options.chat import BudgetOptions, ChatOptions, SystemOptions
from devicemark.options.model import FolderOptions, ModelOptions
from devicemark.options.runtime import RuntimeOptions, ServerOptions
from devicemark.support.shell import pasteable


@dataclass(frozen=True)
class RunOptions:
    """All that `run` takes. Only the pipeline sees it whole."""

    model: ModelOptions
    chat: ChatOptions
    budget: BudgetOptions
    system: SystemOptions
    battery: BatteryOptions
    folder: FolderOptions
    runtime: RuntimeOptions
    server: ServerOptions
    likelihood: LikelihoodOptions

    @classmethod
    def groups(cls) -> list[type[Options]]:
        return list(get_type_hints(cls).values())

    @classmethod
    def pick(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(**{name: group.pick(arguments) for name, group in get_type_hints(cls).items()})

    def command(self, resolved: Mapping[str, object]) -> str:
        return command_line(["run"], list(vars(self).values()), resolved)


def public_row_name(name: str) -> str:
    """A --name that is a file's whole path names the row by its last part."""
    path = PureWindowsPath(name.removeprefix("file:"))
    return path.name if path.root or name.startswith("~/") else name


def command_line(start: list[str], groups: list[Options], resolved: Mapping[str, object]) -> str:
    """The command that repeats a run, with no path or address of this machine."""
    values = {
        name: value for group in groups for name, value in group.given().items() if not group.declared()[name].local
    }
    if "server" in values:
        values["server"] = "URL"
    for name in ("battery", "tokenizer"):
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
