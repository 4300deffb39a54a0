"""A user's own checks, from a file or from Python. Their code runs only in a worker, which `user.py` serves."""

import base64
import contextlib
import inspect
import marshal
import sys
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from devicemark.checks.worker import Call, OverLimit, Worker
from devicemark.core.options import CheckSource
from devicemark.support.data import Json, json_hash, text_hash
from devicemark.support.errors import DevicemarkError, RunStopped, first_line
from devicemark.support.files import read_text

SECONDS = 5.0
_KEPT = "Every reply is kept, and none was scored as wrong. Correct it, then give the same command again."


class UserChecks:
    """Making one reads and hashes the code, but runs none of it."""

    def __init__(self, source: CheckSource) -> None:
        load: Call
        if isinstance(source, str):
            path = Path(source).expanduser().absolute()
            code = read_text(path).replace("\r\n", "\n")
            self._name, self.sha256, load = path.name, text_hash(code), ("load_file", [code, str(path)])
        else:
            self._name, self.sha256 = "`checks`", json_hash({name: _code_of(function) for name, function in source})
            load = ("load_functions", [_pickled(dict(source)), sys.path])
        # Each new process loads the code as its self-test, which is outside any reply's limits.
        self._worker = Worker("user", [load])

    def require(self, names: Collection[str], built_in: Collection[str] = ()) -> None:
        with self._stopping(f"Loading {self._name}", "Correct it.", DevicemarkError):
            problem = self._worker.call("problem", [sorted(names), sorted(built_in)])
        if problem:
            raise DevicemarkError(f"{self._name} {problem}")

    def judge(self, check: str, answer: str, item: Json, place: str) -> tuple[bool, str | None]:
        what = f"The check `{check}` on {place}"
        with self._stopping(what, _KEPT, RunStopped):
            outcome = self._worker.call("judge", [check, answer, item], SECONDS)
        if "fault" in outcome:
            raise RunStopped(f"{what} {outcome['fault']}. {_KEPT}")
        return outcome["correct"], outcome["reason"]

    def close(self) -> None:
        self._worker.close()

    @contextlib.contextmanager
    def _stopping(self, what: str, remedy: str, kind: type[DevicemarkError]) -> Iterator[None]:
        try:
            yield
        except OverLimit as error:
            raise kind(f"{what} crashed, or took over {SECONDS:g} s of processor time or 1 GiB. {remedy}") from error
        except RunStopped as error:
            raise kind(f"{what} ended its process, or kept it waiting for minutes. {remedy}") from error


def _pickled(functions: dict[str, Callable[..., Any]]) -> str:
    import cloudpickle

    try:
        return base64.b64encode(cloudpickle.dumps(functions)).decode()
    except Exception as error:
        raise DevicemarkError(
            f"A check runs in a process of its own, and one of these cannot be copied there ({first_line(error)}). "
            "Open files and connections inside the function, or give `checks` a file."
        ) from error


def _code_of(function: Callable[..., Any]) -> str:
    """Its source or, at a prompt that keeps none, its compiled form. Not what it calls."""
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        code = getattr(function, "__code__", None)
        return (
            marshal.dumps((code.co_code, code.co_consts, code.co_names), 2).hex() if code else _pickled({"": function})
        )
