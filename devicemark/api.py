"""The Python API: one function for each command that a training script or a test would call."""

import inspect
import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, overload

from devicemark.chat.call_values import is_literal
from devicemark.chat.tool_calls import UnreadableCall, read_calls
from devicemark.core.option import Options
from devicemark.core.options import BatteryOptions, BudgetOptions, ScoreOptions, SystemOptions, TeacherForcingOptions
from devicemark.core.protocol import DEFAULT_BATTERY
from devicemark.core.spec import RunSpec
from devicemark.runner.prompts import prompts as list_prompts
from devicemark.runner.run import run_in_memory, run_one
from devicemark.store.folder import RunFolder
from devicemark.store.remote import open_folder
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter


class _Warnings(Reporter):
    """Progress is not shown in Python, and warnings are Python's own."""

    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)


@overload
def run(
    model: object, *, thinking_budget: str | Iterable[int | None], **options: Any
) -> RunFolder | list[RunFolder]: ...
@overload
def run(model: object, *, thinking: Literal["off", "on"] = "off", **options: Any) -> RunFolder: ...
@overload
def run(model: object, *, thinking: Literal["both"], **options: Any) -> list[RunFolder]: ...
def run(model: object, **options: Any) -> RunFolder | list[RunFolder]:
    """Run a battery, or resume an unfinished run. The options are those of `devicemark run`.

    `model` may also be a transformers or PEFT model in memory, given with its `tokenizer`. It is only read.

    With `thinking="both"` it returns a list: the rows off and on, or the one row of a model that has no switch.
    So it does with several thinking budgets: the row off if that was asked for, then the budgets from the smallest.
    """
    arguments = inspect.signature(run).bind(model, **options).arguments
    if model is None or isinstance(model, str | os.PathLike):
        if not isinstance(options.get("tokenizer") or "", str | os.PathLike):
            raise DevicemarkError("A tokenizer in memory goes with a model in memory. Pass both, or leave it out.")
        runs = run_one(RunSpec.from_json(arguments), _Warnings())
    else:
        tokenizer = arguments.pop("tokenizer", None)
        runs = run_in_memory(arguments.pop("model"), tokenizer, RunSpec.from_json(arguments), _Warnings())
    is_sweep = len(BudgetOptions.pick(arguments).budgets) > 1
    return runs if is_sweep or options.get("thinking") == "both" else runs[0]


def score(replies: Iterable[Mapping[str, Any]] | RunFolder | str | Path, **options: Any) -> RunFolder:
    """Score a file of replies, a list of its rows, or a run again. The options are those of `devicemark score`."""
    from devicemark.runner.rescore import rescore
    from devicemark.runner.score import score_replies

    arguments = inspect.signature(score).bind(replies, **options).arguments
    source = Path(_address(replies)).expanduser() if isinstance(replies, RunFolder | str | os.PathLike) else replies
    stated, asked = ScoreOptions.pick(arguments), BatteryOptions.pick(arguments)
    if isinstance(source, Path) and source.is_dir():
        return rescore(source, stated, asked)
    return score_replies(source, stated, asked, _Warnings())


def load(folder: str | Path) -> RunFolder:
    """Read a finished run from a folder or a Hub address."""
    return open_folder(str(folder))


def prompts(battery: str | Path = DEFAULT_BATTERY, **options: Any) -> list[Json]:
    """A battery's prompts, to ask a model elsewhere: the lines and the options of `devicemark prompts`."""
    arguments = inspect.signature(prompts).bind(battery, **options).arguments
    return list_prompts(BatteryOptions.pick(arguments), SystemOptions.pick(arguments), _Warnings())


def compare(
    *runs: RunFolder | str | Path,
    fail_if_worse: bool = False,
    margin: float | None = None,
    within: float | str | None = None,
    on: str | None = None,
) -> Json:
    """Set runs against the first. It returns what `devicemark compare --json` prints.

    With `fail_if_worse`, `result["gate"]["failed"]` says whether the command would exit with 1.
    """
    from devicemark.report.compared import Compared

    folders = [open_folder(_address(one)) for one in runs]
    return _as_printed(Compared(folders, fail_if_worse, margin, within, on).as_json())


def verify(
    folder: RunFolder | str | Path,
    *,
    battery: str | Path | None = None,
    data_dir: str | Path | None = None,
    columns: str | Mapping[str, str] | None = None,
    checks: Any = None,
    **options: Any,
) -> Json:
    """Check one run. It returns that folder's entry of `devicemark verify --json`, and takes the same options."""
    from devicemark.verifier import verify_folder

    inspect.signature(verify).bind(folder, **options)
    if not isinstance(options.get("model") or "", str | os.PathLike):
        raise DevicemarkError("`verify` reads a model from its files. Give `model` a Hub id or a path.")
    asked = BatteryOptions.pick({"battery": battery, "data_dir": data_dir, "columns": columns, "checks": checks})
    return _as_printed(verify_folder(_address(folder), asked, TeacherForcingOptions(**options)).as_json())


def tool_calls(reply: str, tools: Sequence[Json] | None = None) -> list[Json] | None:
    """For a check of your own: the calls in a reply, each with `name` and `arguments`. None if one is unreadable."""
    try:
        calls = read_calls(reply, tools)
    except UnreadableCall:
        return None
    are_values = all(is_literal(call.arguments) for call in calls)
    return [_as_printed(call.as_json()) for call in calls] if are_values else None


def _address(run: object) -> str:
    if not isinstance(run, RunFolder | str | os.PathLike):
        raise DevicemarkError(f"A {type(run).__name__} is not a run. Give each run, or its folder, as an argument.")
    return os.fspath(run.path if isinstance(run, RunFolder) else run)


def _as_printed(result: Json) -> Json:
    return dict(json.loads(json.dumps(result)))


def _name_the_options(function: Callable[..., object], groups: list[type[Options]]) -> None:
    """So that `help` lists them, and an unknown one is a TypeError."""
    signature = inspect.signature(function)
    own = {name: one for name, one in signature.parameters.items() if one.kind is not one.VAR_KEYWORD}
    rest = [
        inspect.Parameter(one.name, inspect.Parameter.KEYWORD_ONLY, default=one.default, annotation=one.type)
        for group in groups
        for one in fields(group)
        if one.name not in own
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[*own.values(), *rest])


_name_the_options(run, RunSpec.groups())
_name_the_options(score, [ScoreOptions, BatteryOptions])
_name_the_options(prompts, [BatteryOptions, SystemOptions])
_name_the_options(verify, [TeacherForcingOptions])
