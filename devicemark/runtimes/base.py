"""What is asked of a runtime. A backend knows nothing of tests or scores."""

import re
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, Protocol, runtime_checkable

from devicemark.chat.template import Vocabulary
from devicemark.engine.job import Job
from devicemark.support.data import Json


@dataclass(frozen=True)
class Identity:
    """Which model this is. A local model or a server is known by a hash, never by its path or address."""

    model: str
    backend: str
    revision: str | None = None
    sha256: str | None = None
    dtype: str | None = None
    quantization: str | None = None
    suffixes: tuple[str, ...] = ()
    # What the command that repeats the run must say.
    flags: Json = field(default_factory=dict)
    # Whatever else decides the replies, and so must not change within a folder.
    fingerprint: Json = field(default_factory=dict)
    # The `sha256` that release 0.1.0 gave this same model, where that was another.
    former_sha256: str | None = None
    # The `quantization` that earlier releases gave it, where that was another.
    former_quantization: str | None = None
    # The model's name in a server's replies. It may be a path, so it is never written down.
    served_as: str | None = None

    @property
    def stem(self) -> str:
        return re.sub(r"\.(gguf|litertlm|pte)$", "", self.model)

    def describe(self) -> Json:
        return {
            "model": self.model,
            "revision": self.revision,
            "model_sha256": self.sha256,
            "backend": self.backend,
            "dtype": self.dtype,
            "quantization": self.quantization,
        }


class TokenBackend(Protocol):
    """A runtime that takes and returns token ids, so that one template and one splitter serve them all."""

    @property
    def identity(self) -> Identity: ...
    @property
    def vocabulary(self) -> Vocabulary: ...
    @property
    def context(self) -> int | None: ...
    def encode(self, text: str) -> list[int]: ...
    def decode(self, ids: list[int]) -> str: ...
    def load(self) -> None: ...
    def generate(self, job: Job) -> None: ...
    def describe(self) -> Json: ...
    def close(self) -> None: ...


@runtime_checkable
class AddsStartToken(Protocol):
    """A runtime whose own chat route puts a BOS before a prompt, where the template writes none."""

    def start_token(self) -> int | None: ...


@runtime_checkable
class ExportedContext(Protocol):
    """An artifact whose context was fixed when it was exported."""

    context_is_exported: bool


class Trial(NamedTuple):
    seconds_to_first_token: float
    seconds_for_the_rest: float
    memory_bytes: int


@runtime_checkable
class TimesItself(Protocol):
    """A runtime that writes past an end token only in a benchmark of its own."""

    def trial(self, prompt: list[int], decoded: int) -> Trial: ...


class LocalBackend(TokenBackend, Protocol):
    def bytes_on_disk(self) -> int: ...
    def memory_in_use(self) -> int:
        """Of the runtime that holds the model, on whichever device it is."""


def public_name(model: str) -> str:
    """A Hub id as it is, and a path by its base name."""
    path = Path(model).expanduser()
    if path.exists():
        return path.name if path.name not in ("", "..") else path.resolve().name
    is_path = model.startswith(("/", ".", "~")) or "\\" in model or model.count("/") > 1
    return PureWindowsPath(model).name if is_path else model
