"""What the runner asks of a runtime. A backend knows nothing of tests or scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Protocol

from devicemark.chat.profile import Profile
from devicemark.chat.template import Vocabulary
from devicemark.errors import DevicemarkError
from devicemark.records import Item, Json, Reply
from devicemark.tokens import Job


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

    @property
    def stem(self) -> str:
        return self.model.removesuffix(".gguf")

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


class LocalBackend(TokenBackend, Protocol):
    def bytes_on_disk(self) -> int: ...
    def memory_in_use(self) -> int:
        """Of the runtime that holds the model, on whichever device it is."""


class Speaker(Protocol):
    """Turns items into raw replies. `wanted` is whether thinking is asked for."""

    profile: Profile

    @property
    def identity(self) -> Identity: ...
    def fingerprint(self) -> Json:
        """Whatever else decides the replies, and so must not change within a folder."""

    def check_fit(self, items: Sequence[Item], wanted: bool) -> None: ...
    def settle(self, recorded: Profile | None) -> Profile:
        """The profile, with any question that only the model can answer settled."""

    def load(self) -> None: ...
    def answer(
        self, items: Sequence[Item], wanted: bool, on_reply: Callable[[Reply], None], on_tokens: Callable[[int], None]
    ) -> None: ...
    def describe_chat(self, wanted: bool) -> Json: ...
    def describe(self) -> Json: ...
    def close(self) -> None: ...


def public_name(model: str) -> str:
    """A Hub id as it is, and a path by its base name."""
    path = Path(model).expanduser()
    if path.exists():
        return path.name if path.name not in ("", "..") else path.resolve().name
    is_path = model.startswith(("/", ".", "~")) or "\\" in model or model.count("/") > 1
    return PureWindowsPath(model).name if is_path else model


def check_context(context: int | None, prompt: int, cap: int, on_server: bool) -> None:
    if context is None or prompt + cap <= context:
        return
    cures = [f"start the server with a context of {prompt + cap:,} or more for each request"] * on_server
    if context > prompt:
        cures.append(f"pass --max-tokens {context - prompt} or less, which marks the run as partial")
    else:
        cures.append("use a model with a longer context, since no --max-tokens leaves room")
    raise DevicemarkError(
        f"The context is {context:,} tokens, but the longest prompt ({prompt:,}) and the cap ({cap:,}) need "
        f"{prompt + cap:,}. Nothing is ever truncated: {', or '.join(cures)}."
    )
