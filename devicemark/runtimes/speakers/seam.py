"""The seam between a run and a runtime: requests go in, and what the runtime says of each comes out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from devicemark.chat.profile import Profile
from devicemark.records import ItemId
from devicemark.runtimes.base import Identity
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError


@dataclass(frozen=True)
class Request:
    key: ItemId
    message: str
    cap: int
    system: str | None = None
    # Token ids that the reply is made to begin with. They count toward the cap.
    begun: tuple[int, ...] = ()
    # The lengths of the reply at which other requests may branch from it.
    branches_at: tuple[int, ...] = ()


@dataclass(frozen=True)
class Said:
    """A reply as its runtime reports it, not yet believed. Only `check_reply` makes a `Reply` of it."""

    text: str
    ended_by: Literal["model", "limit", "runtime"]
    tokens: int | None = None
    # Where a server returns it apart from the text.
    thought: str = ""
    token_ids: list[int] | None = None
    model: str | None = None
    prompt_tokens: int | None = None
    # The server is known to keep thoughts to itself.
    hides_thought: bool = False
    # By a server's own count.
    thinking_tokens: int | None = None


@dataclass(frozen=True)
class Listener:
    """Each is called on the caller's thread. Replies end in any order."""

    on_reply: Callable[[Request, Said], None]
    # With the cause, which may quote a server.
    on_failure: Callable[[Request, str], None]
    on_tokens: Callable[[int], None]
    # Given a reply's ids so far, returns more requests. Only a runtime that can branch from its cache calls it.
    on_growth: Callable[[Request, list[int]], list[Request]] | None = None


@dataclass(frozen=True)
class Terms:
    """How the model is spoken to for one row."""

    profile: Profile
    # The row's `chat` in setup.json.
    description: Json
    deviations: tuple[str, ...] = ()


class Server(Protocol):
    """Someone else's server, whose weights may change while it keeps its address and the model's name."""

    @property
    def interruptions(self) -> int:
        """Grows with each failure that may have been a restart."""

    def confirm_model(self) -> None:
        """Stops the run if the server describes its model otherwise than it did at the start."""


class Speaker(Protocol):
    """A way to speak to a model: in token ids, in raw text or in messages."""

    identity: Identity
    profile: Profile
    # None for a model whose files we read and hash ourselves.
    server: Server | None

    def check_fit(self, requests: Sequence[Request], *thinking: bool) -> None:
        """Refuses now what would go wrong in a run with the switch in any of these positions."""

    def settle(self, thinking: bool, recorded: Json | None) -> Terms:
        """Comes before `answer`. A row that has replies keeps to the description that was `recorded` for them."""

    def answer(self, requests: Sequence[Request], thinking: bool, listener: Listener) -> None: ...
    def describe(self) -> Json:
        """The runtime, with the model loaded."""

    def close(self) -> None: ...


def check_context(context: int | None, prompt: int, cap: int, on_server: bool, exported: bool = False) -> None:
    if context is None or prompt + cap <= context:
        return
    cures = [f"start the server with a context of {prompt + cap:,} or more for each request"] if on_server else []
    if exported:
        cures.append(f"export it again with a context of {prompt + cap:,} or more, as docs/phones.md shows")
    if context > prompt:
        cures.append(f"pass --max-tokens {context - prompt} or less, which marks the run as partial")
    elif not exported:
        cures.append("use a model with a longer context, since no --max-tokens leaves room")
    raise DevicemarkError(
        f"The context is {context:,} tokens, but the longest prompt ({prompt:,}) and the cap ({cap:,}) need "
        f"{prompt + cap:,}. Nothing is ever truncated: {', or '.join(cures)}."
    )
