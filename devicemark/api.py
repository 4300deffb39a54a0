"""The Python API: run, score and load."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, overload

from devicemark.folder.reader import RunFolder
from devicemark.folder.remote import open_folder
from devicemark.options import BatteryOptions, Options, RepliesOptions, RunOptions
from devicemark.pipeline.run import run_battery
from devicemark.support.reporter import Reporter


@overload
def run(model: str | Path, *, thinking: Literal["off", "on"] = "off", **options: Any) -> RunFolder: ...
@overload
def run(model: str | Path, *, thinking: Literal["both"], **options: Any) -> list[RunFolder]: ...
def run(model: str | Path, **options: Any) -> RunFolder | list[RunFolder]:
    """Run a battery, or carry on an unfinished run. The options are those of `devicemark run`.

    With `thinking="both"` it returns a list: the rows off and on, or the one row of a model that has no switch.
    """
    arguments = inspect.signature(run).bind(model, **options).arguments
    folders = [one.files for one in run_battery(RunOptions.pick(arguments), Reporter())]
    return folders if options.get("thinking") == "both" else folders[0]


def score(replies: str | Path, **options: Any) -> RunFolder:
    """Score a file of replies, or a run folder again. The options are those of `devicemark score`."""
    from devicemark.pipeline.score import score as score_replies

    arguments = inspect.signature(score).bind(replies, **options).arguments
    source = Path(replies).expanduser()
    return score_replies(source, RepliesOptions.pick(arguments), BatteryOptions.pick(arguments)).files


def load(folder: str | Path) -> RunFolder:
    """Read a finished run from a folder or a Hub address."""
    return open_folder(str(folder)).files


def _name_the_options(function: Callable[..., object], groups: list[type[Options]]) -> None:
    """So that `help` lists them, and an unknown one is a TypeError."""
    signature = inspect.signature(function)
    first = next(iter(signature.parameters.values()))
    rest = [
        inspect.Parameter(one.name, inspect.Parameter.KEYWORD_ONLY, default=one.default, annotation=one.type)
        for group in groups
        for one in fields(group)
        if one.name != first.name
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[first, *rest])


_name_the_options(run, RunOptions.groups())
_name_the_options(score, [RepliesOptions, BatteryOptions])
