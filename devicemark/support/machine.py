"""The hardware and software that a figure was measured on, and the memory that it took."""

import contextlib
import os
import platform
import re
import subprocess
import threading
from importlib import metadata
from pathlib import Path
from typing import Self

import psutil

from devicemark.support.data import Json
from devicemark.version import VERSION

_PACKAGES = ("torch", "transformers", "tokenizers", "lm-eval", "math-verify", "sympy", "langdetect", "nltk", "mlx-lm")


def processor() -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if platform.system() == "Darwin":
            return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
        if name := re.search(r"model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text()):
            return name[1].strip()
    return platform.processor() or platform.machine()


def hardware() -> Json:
    return {
        "processor": processor(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
    }


def packages() -> Json:
    versions = {"devicemark": VERSION, "python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


class PeakMemory:
    """Samples the resident memory of a process and its children."""

    def __init__(self, pid: int | None = None) -> None:
        self.bytes = 0
        self._process = psutil.Process(pid)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._sample()

    @property
    def megabytes(self) -> int:
        return round(self.bytes / 1e6)

    def _watch(self) -> None:
        self._sample()
        while not self._done.wait(0.5):
            self._sample()

    def _sample(self) -> None:
        with contextlib.suppress(psutil.Error):
            family = [self._process, *self._process.children(recursive=True)]
            self.bytes = max(self.bytes, sum(process.memory_info().rss for process in family))
