"""A benchmark runner for language models small enough for a phone.

The names below are the whole public API. Every module of the package is internal.
"""

from devicemark.api import load, run, score
from devicemark.errors import DevicemarkError, RunStopped
from devicemark.folder.reader import RunFolder
from devicemark.version import VERSION as __version__

__all__ = ["DevicemarkError", "RunFolder", "RunStopped", "__version__", "load", "run", "score"]
