"""The interfaces of a runtime. A runtime knows nothing of tests or scores."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Protocol

from devicemark.chat.profile import Profile
from devicemark.chat.template import Vocabulary
from devicemark.core.config import ChatConfig
from devicemark.core.events import Events
from devicemark.core.request import Request, TokenRequest
from devicemark.runtimes.trial import Trial, time_reply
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
    # Appended to the model's name in the folder's name.
    suffixes: tuple[str, ...] = ()
    # The options that the recorded command needs, to run this very model again.
    flags: Json = field(default_factory=dict)
    # Only where the tokenizer is not among the files that `sha256` covers.
    tokenizer_sha256: str | None = None
    # By field of `RunIdentity`: the values that format 1 recorded for this same model, where they differ.
    format_1_values: Json = field(default_factory=dict)
    # The model's name in a server's replies. It may be a path, so it is never written down.
    served_as: str | None = None
    # The name of the phone or board that it runs on.
    device: str | None = None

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
        } | ({"device": self.device} if self.device else {})


class Server(Protocol):
    """A server that we did not start. Its weights may change while its address and model name stay the same."""

    @property
    def interruptions(self) -> int:
        """Grows with each failure that may have been a restart."""

    def confirm_model(self) -> None:
        """Stops the run if the server's description of its model has changed since the start."""


class Runtime(Protocol):
    """A model that replies to messages: a `TokenBackend` behind our chat template, or a server's chat API."""

    info: ModelInfo
    profile: Profile
    # None for a model whose files we read and hash ourselves.
    server: Server | None
    # As in `Vocabulary` and in `TokenBackend`.
    generation_config: Json
    has_own_sampler: bool

    def expect_tools(self) -> None:
        """Call it first, if any request will have tools."""

    def identity_fields(self) -> Json:
        """Its part of a `RunIdentity`."""

    def check_fit(self, requests: Sequence[Request]) -> None:
        """Raises if a request does not fit the context, or cannot be asked as it stands."""

    def configure(self, thinking: bool, stored: ChatConfig | None) -> ChatConfig:
        """Call it before `generate`. A resumed run keeps the settings that were `stored` with its replies."""

    def generate(self, requests: Sequence[Request]) -> Events[Request]: ...

    def describe(self) -> Json:
        """The `runtime` of setup.json. It loads the model."""

    def close(self) -> None: ...


class TokenBackend(ABC):
    """Continues token ids, so that one template and one splitter serve every backend."""

    info: ModelInfo
    vocabulary: Vocabulary
    context: int | None
    # These add no special token, and skip none.
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]
    # Whether the context was fixed when the model was exported.
    context_is_exported = False
    # The fields of `Sampling` that it obeys, and whether it takes only a seed where others call `sampler.draw`.
    sampling_settings: tuple[str, ...] = ()
    has_own_sampler = False
    highest_temperature = math.inf

    @abstractmethod
    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        """The requests of one call have the same `stop_ids`. A reply has `token_ids`, or else its text."""

    @abstractmethod
    def describe(self) -> Json: ...

    @abstractmethod
    def close(self) -> None: ...

    def reserve_context(self, tokens: int) -> None:  # noqa: B027
        """The longest request that will come, for a runtime that fixes its context when it starts."""

    def load(self) -> None:  # noqa: B027
        """Loads the weights, unless a server holds them."""

    def trial(self, prompt: list[int], decoded: int) -> Trial:
        """Times the first token after the prompt, and `decoded` more."""
        return time_reply(self.generate([TokenRequest(prompt, 1 + decoded)]), len(prompt))

    def start_token(self) -> int | None:
        """The BOS that the runtime's own chat route puts before a prompt, where the template writes none."""
        return None


def public_name(model: str) -> str:
    """A Hub id as it is, and a path by its base name."""
    path = Path(model).expanduser()
    if path.exists():
        return path.name if path.name not in ("", "..") else path.resolve().name
    is_path = model.startswith(("/", ".", "~")) or "\\" in model or model.count("/") > 1
    return PureWindowsPath(model).name if is_path else model
