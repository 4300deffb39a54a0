"""In a worker: loading a user's checks and calling them. Whatever they raise is reported, and is never a verdict."""

import base64
import inspect
import pickle
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from devicemark.inputs.fields import plain_name
from devicemark.support.data import Json
from devicemark.support.errors import some

_LONGEST_REASON = 2000
_functions: dict[str, Callable[..., Any]] = {}
# Those of a file's functions that it defines, and does not import.
_defined: list[str] = []
_failures: list[str] = []


def load_file(code: str, path: str) -> bool:
    def run() -> Json:
        sys.path.insert(0, str(Path(path).parent))
        module = sys.modules["user_checks"] = ModuleType("user_checks")
        module.__file__ = path
        exec(compile(code, path, "exec"), vars(module))
        found = {name: value for name, value in vars(module).items() if callable(value) and not name.startswith("_")}
        _defined.extend(name for name, value in found.items() if getattr(value, "__module__", "") == "user_checks")
        return found

    return _load(run)


def load_functions(pickled: str, search_path: list[str]) -> bool:
    def run() -> Json:
        sys.path[:0] = search_path
        _defined.extend(found := pickle.loads(base64.b64decode(pickled)))
        return dict(found)

    return _load(run)


def _load(run: Callable[[], Json]) -> bool:
    try:
        _functions.update(run())
    except BaseException as error:
        _failures.append(_described(error))
    return True


def problem(names: list[str], built_in: list[str]) -> str | None:
    if _failures:
        return f"cannot be loaded: it {_failures[0]}. Correct it."
    if clash := next((name for name in _defined if plain_name(name) in map(plain_name, built_in)), None):
        return f"defines `{clash}`, which is the name of a built-in check. Rename it."
    for name in names:
        if (function := _function(name)) is None:
            return (
                f"has no function for the check `{name}`. Add it, or use a built-in check or one of: {some(_defined)}."
            )
        try:
            inspect.signature(function).bind("reply", {})
        except (TypeError, ValueError):
            return f"has `{name}` with other arguments. Write it as `def {name}(reply, item):`."
    return None


def judge(check: str, reply: str, item: Json) -> Json:
    if (function := _function(check)) is None:
        return {"fault": "could not be loaded again"}
    try:
        value = function(reply, item)
    except BaseException as error:
        return {"fault": _described(error)}
    correct, reason = value if isinstance(value, tuple) and len(value) == 2 else (value, None)
    # NumPy's has that name too.
    if type(correct).__name__ != "bool" or not isinstance(reason, str | None):
        return {"fault": f"returned {value!r:.60}, and not True or False, alone or with a reason: `False, 'too long'`"}
    return {"correct": bool(correct), "reason": reason and reason[:_LONGEST_REASON]}


def _function(name: str) -> Callable[..., Any] | None:
    alike = (_functions[one] for one in _defined if plain_name(one) == plain_name(name))
    return _functions.get(name) or next(alike, None)


def _described(error: BaseException) -> str:
    """With the line of the user's own code from which it came."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    where = f", at line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""
    return f"raised {type(error).__name__}: {' '.join(str(error).split())[:200]}{where}"
