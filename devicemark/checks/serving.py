"""The main loop of a worker process: it reads each call as a line of JSON, and writes its outcome as one."""

import importlib
import json
import logging
import mmap
import os
from typing import Any

from devicemark.support.data import Json

_SPARE_BYTES = 64 * 2**20


def serve(module: str) -> None:
    # A user's check may print, or start a program, and neither may touch these two streams.
    calls, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    logging.disable()
    for line in calls:
        _exit_if_short_of_memory()
        outcome = _outcome(module, *json.loads(line))
        _exit_if_short_of_memory()
        print(json.dumps(outcome), file=results, flush=True)


def _outcome(module: str, function: str, arguments: list[Any]) -> Json:
    try:
        return {"value": getattr(importlib.import_module(f"devicemark.checks.{module}"), function)(*arguments)}
    except Exception as error:
        cause = "memory" if isinstance(error, MemoryError) else "check"
        if isinstance(error, ImportError | OSError):
            cause = "machine"
        return {"error": f"{type(error).__name__}: {error}"[:300], "cause": cause}


def _exit_if_short_of_memory() -> None:
    """math-verify reports a failed allocation as "not equal", so an outcome counts only with memory to spare."""
    try:
        # Limits count a private mapping, though its pages are never touched.
        mmap.mmap(-1, _SPARE_BYTES, access=mmap.ACCESS_COPY).close()
    except (OSError, MemoryError):
        os._exit(1)
