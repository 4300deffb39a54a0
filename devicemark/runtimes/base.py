"""The interfaces of a runtime. A runtime knows nothing of tests or scores."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, Protocol, runtime_checkable

from devicemark.chat.profile import Profile
from devicemark.chat.template import Vocabulary
from devicemark.core.config import ChatConfig
from devicemark.core.events import Events
from devicemark.core.request import Request, TokenRequest
from devicemark.support.data import Json


@dataclass(frozen=True)
class ModelInfo:
    """Which model this is. A local model or a server is known by a hash, never by its path or address."""

    model: str
    backend: str
    revision: str | None = None
    sha256: str | None = None
    dtype: str | None = None
    quantization: str | None = None
    # What the folder's name gets after the model's.
    suffixes: tuple[str, ...] = ()
    # The options that the recorded command needs, to run this very model again.
    flags: Json = field(default_factory=dict)
    # The values that format 1 gave this same model, by field of `RunIdentity`, where they were others.
    format_1_values: Json = field(default_factory=dict)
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


class Server(Protocol):
    """Someone else's server, whose weights may change while it keeps its address and the model's name."""

    @property
    def interruptions(self) -> int:
        """Grows with each failure that may have been a restart."""

    def confirm_model(self) -> None:
        """Stops the run if the server describes its model otherwise than it did at the start."""


class Runtime(Protocol):
    """A model that replies to messages: a `TokenBackend` behind our chat template, or a server's chat API."""

    info: ModelInfo
    profile: Profile
    # None for a model whose files we read and hash ourselves.
    server: Server | None

    def identity_fields(self) -> Json:
        """Its part of a `RunIdentity`."""

    def check_fit(self, requests: Sequence[Request]) -> None:
        """Raises if a request does not fit the context, or the template cannot render it."""

    def configure(self, thinking: bool, stored: ChatConfig | None) -> ChatConfig:
        """Call it before `generate`. A folder that has replies keeps to what was `stored` with them."""

    def generate(self, requests: Sequence[Request]) -> Events[Request]: ...

    def describe(self) -> Json:
        """The `runtime` of setup.json. It loads the model."""

    def close(self) -> None: ...


class TokenBackend(Protocol):
    """Continues token ids, so that one template and one splitter serve every backend."""

    @property
    def info(self) -> ModelInfo: ...
    @property
    def vocabulary(self) -> Vocabulary: ...
    @property
    def context(self) -> int | None: ...
    def encode(self, text: str) -> list[int]: ...
    def decode(self, ids: list[int]) -> str: ...
    def load(self) -> None: ...
    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        """The requests of one call have the same `stop_ids`. A reply has `token_ids`, or else its text."""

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
