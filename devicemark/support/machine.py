"""The hardware and software that a figure was measured on, and the memory that it took."""

import contextlib
import math
import os
import platform
import re
import subprocess
import threading
from collections.abc import Callable
from importlib import metadata
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Self

import psutil

from devicemark.support.data import Json
from devicemark.version import VERSION

_PACKAGES = (
    "torch",
    "llvmlite",
    "transformers",
    "tokenizers",
    "lm-eval",
    "math-verify",
    "sympy",
    "langdetect",
    "nltk",
    "mlx-lm",
    "litert-lm-api",
    "onnxruntime",
    "onnxruntime-genai",
)


def processor() -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if platform.system() == "Darwin":
            return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
        if name := re.search(r"model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text()):
            return name[1].strip()
    return platform.processor() or platform.machine()


def nvidia_gpu() -> str | None:
    """The name of the first card, unless the user has hidden them all."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
            names = subprocess.check_output(command, stderr=subprocess.DEVNULL, errors="replace", timeout=10)
            return names.strip().partition("\n")[0] or None
    return None


def _cgroups(controller: str, root: Path) -> list[Path]:
    """The cgroup folders (v1 or v2) that limit this process: its own and their parents."""
    folders = []
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own, mount = PurePosixPath(path.lstrip("/")), root / "sys/fs/cgroup" / (controllers and controller)
                folders += [mount / part for part in (own, *own.parents)]
    return folders


def available_memory(root: Path = Path("/")) -> int:
    """In bytes. Cached files count as free, since the system can reclaim them."""
    free = [int(psutil.virtual_memory().available)]
    versions = (("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))
    for folder, (limit, usage, prefix) in product(_cgroups("memory", root), versions):
        # A missing file or the word "max" is no limit.
        with contextlib.suppress(OSError, ValueError):
            figures = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            cached = sum(int(figures.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
            free.append(int((folder / limit).read_text()) - int((folder / usage).read_text()) + cached)
    return max(0, min(free))


def allowed_cores(root: Path = Path("/")) -> int:
    """The number of processors, or the container's CPU quota if that is lower."""
    counts = [os.cpu_count() or 1]
    for folder, names in product(_cgroups("cpu", root), (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):
        with contextlib.suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
            if quota > 0:
                counts.append(math.ceil(quota / period))
    return min(counts)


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


def resident_bytes(pid: int | None = None) -> int:
    """The resident memory of a process and all its descendants."""
    process = psutil.Process(pid)
    return sum(one.memory_info().rss for one in (process, *process.children(recursive=True)))


class PeakMemory:
    """Samples a measure of memory. By default that is what this process and its descendants have resident."""

    def __init__(self, measure: Callable[[], int] = resident_bytes) -> None:
        self.bytes, self._measure = 0, measure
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
            self.bytes = max(self.bytes, self._measure())
