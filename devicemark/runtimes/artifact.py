"""Finding a model's files on disk or on the Hub, and telling from their names which runtime they are for."""

import contextlib
import importlib
import mmap
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from devicemark.core.options import ModelOptions
from devicemark.runtimes.base import ModelInfo, public_name
from devicemark.runtimes.table import RUNTIMES
from devicemark.support import hub
from devicemark.support.errors import DevicemarkError, first_line, some
from devicemark.support.files import file_hash

# The text after the colon is any part of a file's path, and chooses among several files.
_HUB_ADDRESS = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(:(?P<part>[\w./-]+))?")
_CHECKPOINTS = ("*.safetensors", "pytorch_model*.bin")


class Artifact:
    """What --model names: a path, owner/repo or owner/repo:PART. A subclass narrows `path` to one file or folder."""

    def __init__(self, model: ModelOptions, ending: str, remedy: str) -> None:
        """`remedy` is for a model that is neither a path nor an address."""
        self.path, self.name = Path(model.model).expanduser(), public_name(model.model)
        self.on_hub, self._revision = not self.path.exists(), model.revision
        self.part: str | None = None
        self.commit: str | None = None
        if self.on_hub:
            address = _HUB_ADDRESS.fullmatch(model.model)
            if address is None or (not address["part"] and model.model.lower().endswith(ending)):
                raise DevicemarkError(f"There is no file {model.model}. {remedy}")
            self.name, self.part = address["repo"], address["part"]
        elif model.revision:
            raise DevicemarkError("--revision applies to a Hub id, and this model is on disk. Leave it out.")

    def file_names(self, pattern: str = "*") -> list[str]:
        """All those in a repository, or those in a folder that match the pattern."""
        return hub_files(self.name, self._revision) if self.on_hub else _names_in(self.path, pattern)

    def fetch(self, name: str) -> Path:
        """The first file is fetched by its branch, which the cache then remembers for use offline."""
        if not self.on_hub:
            return self.path / name
        try:
            path = hub.fetch(self.name, name, self.commit or self._revision)
        except hub.HubError as error:
            raise DevicemarkError(f"Cannot get {name} from {self.name}: {error}.") from error
        self.commit = hub.commit_of(path)
        return path

    def choose(self, offered: list[str], tests: list[Callable[[str], bool]], what: str) -> str:
        """Tries the tests in order, on names in lower case. The first with any match must have exactly one."""
        matches = next(filter(None, ([name for name in offered if test(name.lower())] for test in tests)), [])
        if len(matches) == 1:
            return matches[0]
        holder = self.name if self.on_hub else self.path
        remedy = f"Choose one as {holder}:PART_OF_ITS_PATH" if self.on_hub else f"Give --model the {what} of one"
        raise DevicemarkError(f"{holder} has {some(sorted(matches or offered), 30)}. {remedy}.")

    def model_info(
        self, backend: str, sha256: str, dtype: str | None, quantization: str | None, variant: str | None
    ) -> ModelInfo:
        """`variant` goes into the folder's name."""
        suffixes = (backend, variant) if variant else (backend,)
        flags = {"model": f"{self.name}:{self.part}" if self.part else self.name, "revision": self.commit}
        return ModelInfo(self.name, backend, self.commit, sha256, dtype, quantization, suffixes, flags)


class SingleFile(Artifact):
    """The one file with this suffix: the path itself, the only one in a folder, or the one that PART chooses."""

    def __init__(self, model: ModelOptions, suffix: str) -> None:
        super().__init__(model, suffix, f"Give a {suffix} file's path, or its owner/repo on the Hub.")
        if not (self.on_hub or self.path.is_dir()):
            return
        offered = [name for name in self.file_names() if name.lower().endswith(suffix)]
        if not offered:
            raise DevicemarkError(f"{model.model} has no {suffix} file. Check --model and --backend.")
        part = (self.part or "").lower()
        whole = part.removesuffix(suffix) + suffix
        # One name may be the start of another, as in model.litertlm and model_npu.litertlm.
        tests = [lambda name: name == whole, lambda name: name.endswith(whole), lambda name: part in name]
        self.path = self.fetch(self.choose(offered, tests, "path"))

    def file_info(self, backend: str, dtype: str | None, quantization: str | None) -> ModelInfo:
        variant = self.path.stem if self.part else quantization
        is_new = variant and variant not in self.name
        return self.model_info(backend, file_hash(self.path), dtype, quantization, variant if is_new else None)


def runtime_for(model: str, revision: str | None) -> str | None:
    """The `--backend` that the files are for. None for a checkpoint, and for files that are not recognised."""
    path, address = Path(model).expanduser(), _HUB_ADDRESS.fullmatch(model)
    if path.is_dir():
        return _runtime_of([*_names_in(path, "*"), *_names_in(path, "**/genai_config.json")], None)
    named = next((runtime for runtime, ending in _endings().items() if model.lower().endswith(ending)), None)
    if named or path.exists() or address is None:
        return named
    repo, part = address["repo"], address["part"]
    cached = _cached_files(repo, revision)
    # These two come first whatever else the repository holds, so the Hub need not be asked.
    if _runtime_of(cached, part) == "gguf":
        return "gguf"
    if not part and _has_checkpoint(cached):
        return None
    found = None
    with contextlib.suppress(DevicemarkError):
        names = hub_files(repo, revision)
        found = _runtime_of(names, part) or (part and _runtime_of(names, ""))
    return found or ("gguf" if part else None)


def hub_files(repo: str, revision: str | None) -> list[str]:
    """If the Hub does not answer, the files that are in the cache."""
    from huggingface_hub import HfApi

    try:
        info = hub.within(hub.ANSWER_SECONDS, lambda: HfApi().model_info(repo, revision=revision))
    except Exception as error:
        if cached := _cached_files(repo, revision):
            return cached
        raise DevicemarkError(f"Cannot get {repo}: {hub.reason(error)}. Check --model, or give a path.") from error
    return [sibling.rfilename for sibling in info.siblings or ()]


def import_extra(title: str, extra: str, *modules: str) -> Any:
    """Imports the modules that one of our optional extras installs, and returns the first."""
    try:
        first, *_ = map(importlib.import_module, modules)
    except ImportError as error:
        remedy = f'In devicemark\'s folder, run: pip install ".[{extra}]"'
        raise DevicemarkError(f"This model needs {title}, which is not installed. {remedy}") from error
    return first


def mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@contextlib.contextmanager
def parsing(name: Path | str, kind: str, verb: str = "export") -> Iterator[None]:
    """Reports any failure to parse a model's file as damage to it."""
    try:
        yield
    except DevicemarkError:
        raise
    except Exception as error:
        why = first_line(error)
        raise DevicemarkError(f"{name} is not a whole {kind} file ({why}). Download or {verb} it again.") from error


def _runtime_of(names: list[str], part: str | None) -> str | None:
    """Without a part, a checkpoint comes first, and a GGUF is never chosen."""
    if part is None and _has_checkpoint(names):
        return None
    meant = [name.lower() for name in names if (part or "").lower() in name.lower()]
    endings = {runtime: ending for runtime, ending in _endings().items() if part is not None or runtime != "gguf"}
    return next((runtime for runtime, ending in endings.items() if any(name.endswith(ending) for name in meant)), None)


def _endings() -> dict[str, str]:
    return {name: entry.ending for name, entry in RUNTIMES.items() if entry.ending}


def _has_checkpoint(names: list[str]) -> bool:
    return any(fnmatch(name, pattern) for name in names if "/" not in name for pattern in _CHECKPOINTS)


def _names_in(folder: Path, pattern: str) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.glob(pattern) if path.is_file()]


def _cached_files(repo: str, revision: str | None) -> list[str]:
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(repo, revision=revision, local_files_only=True, allow_patterns=[])
    except (OSError, ValueError):
        return []
    return _names_in(Path(folder), "**/*")
