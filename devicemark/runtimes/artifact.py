"""Finding what a maker ships, on disk or on the Hub, and telling from the files' names which runtime it is for."""

import contextlib
import re
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from devicemark.runtimes.base import public_name
from devicemark.runtimes.table import RUNTIMES
from devicemark.support import hub
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, some

# After the colon stands any part of a file's path, to choose among several.
HUB_ADDRESS = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(:(?P<part>[\w./-]+))?")
_CHECKPOINTS = ("*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class Artifact:
    path: Path
    name: str
    commit: str | None = None
    # What chose it from its repository, where that has several.
    part: str | None = None

    @property
    def flags(self) -> Json:
        return {"model": f"{self.name}:{self.part}" if self.part else self.name, "revision": self.commit}


def runtime_for(model: str, revision: str | None) -> str | None:
    """The `--backend` that the files are for. None for a checkpoint, and for whatever cannot be told."""
    path, address = Path(model).expanduser(), HUB_ADDRESS.fullmatch(model)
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
    """Those that were downloaded, while the Hub is away."""
    from huggingface_hub import HfApi

    try:
        info = hub.within(hub.ANSWER_SECONDS, lambda: HfApi().model_info(repo, revision=revision))
    except Exception as error:
        if cached := _cached_files(repo, revision):
            return cached
        raise DevicemarkError(f"Cannot get {repo}: {hub.reason(error)}. Check --model, or give a path.") from error
    return [sibling.rfilename for sibling in info.siblings or ()]


def locate(model: str, revision: str | None, suffix: str) -> Artifact:
    """The one file with this suffix: its path, a folder that holds no other, owner/repo, or owner/repo:PART."""
    path, address = Path(model).expanduser(), HUB_ADDRESS.fullmatch(model)
    if path.exists():
        if revision:
            raise DevicemarkError("--revision applies to a Hub id, and this model is on disk. Leave it out.")
        if path.is_dir():
            path /= _only(_names_in(path, "*"), suffix, model, "Give --model one file's path")
        return Artifact(path, public_name(model))
    if address is None or (not address["part"] and model.lower().endswith(suffix)):
        raise DevicemarkError(f"There is no file {model}. Give a {suffix} file's path, or its owner/repo on the Hub.")
    repo = address["repo"]
    name = _only(hub_files(repo, revision), suffix, repo, f"Choose one as {repo}:PART_OF_ITS_NAME", address["part"])
    try:
        path = hub.fetch(repo, name, revision)
    except hub.HubError as error:
        raise DevicemarkError(f"Cannot get {name} from {repo}: {error}.") from error
    return Artifact(path, repo, hub.commit_of(path), address["part"])


def missing_runtime(what: str, extra: str) -> DevicemarkError:
    return DevicemarkError(
        f'This model needs {what}, which is not installed. In devicemark\'s folder, run: pip install ".[{extra}]"'
    )


def _only(names: list[str], suffix: str, holder: str, cure: str, part: str | None = None) -> str:
    offered = sorted(name for name in names if name.lower().endswith(suffix))
    if not offered:
        raise DevicemarkError(f"{holder} has no {suffix} file. Check --model and --backend.")
    wanted = (part or "").lower()
    matches = [name for name in offered if wanted in name.lower()]
    # One name may be the start of another, as with a build for one processor.
    whole = [name for name in matches if name.lower().removesuffix(suffix) == wanted.removesuffix(suffix)]
    ending = [name for name in matches if name.lower().removesuffix(suffix).endswith(wanted.removesuffix(suffix))]
    chosen = whole or ending or matches
    if len(chosen) != 1:
        raise DevicemarkError(f"{holder} has {some(chosen or offered, 30)}. {cure}.")
    return chosen[0]


def _runtime_of(names: list[str], part: str | None) -> str | None:
    """Without a part, a checkpoint is what is meant, and a GGUF never."""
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
