"""A benchmark runner for language models small enough for a phone.

The names below are the whole public API. Every module of the package is internal.
"""

import importlib
from typing import TYPE_CHECKING

from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.version import VERSION as __version__

if TYPE_CHECKING:
    from devicemark.api import compare, load, prompts, run, score, tool_calls, verify
    from devicemark.store.folder import RunFolder
else:

    def __getattr__(name):
        # On first use, so that the command line is listening for Ctrl-C before anything slow is imported.
        if name in __all__:
            return getattr(importlib.import_module("devicemark.api"), name)
        raise AttributeError(f"module 'devicemark' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "DevicemarkError",
    "RunFolder",
    "RunStopped",
    "__version__",
    "compare",
    "load",
    "prompts",
    "run",
    "score",
    "tool_calls",
    "verify",
]
