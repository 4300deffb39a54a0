"""setup.json: how a run was made, and the identity that decides whether a command may resume it."""

from typing import Literal

from pydantic import Field

from devicemark.core.notices import Deviation, Notice
from devicemark.core.record import Count, OpenRecord, Record
from devicemark.core.sampling import Sampling
from devicemark.support.data import Json

# Whether a server repeats its replies: exactly, but for near ties, or not at all since its weights changed.
Repeatability = Literal["exact", "rough", "changed"]
# How a limit picks its items. A folder that was begun in format 1 keeps its stratified sample.
LimitRule = Literal["prefix", "stratified"]


class RunIdentity(Record):
    """All that decides a run's replies. A field that does not apply to the kind of run keeps its default."""

    model: str
    backend: str | None = None
    revision: str | None = None
    model_sha256: str | None = None
    dtype: str | None = None
    quantization: str | None = None
    # The phone or board that `--on` named. Its replies have its rounding and its times.
    device: str | None = Field(default=None, exclude_if=lambda value: value is None)

    battery_version: str | None = None
    limit: int | None = None
    items_sha256: str | None = None

    # Only where the tokenizer is not among the model's files.
    tokenizer_sha256: str | None = None
    template_sha256: str | None = None
    thinking_mode: str | None = None
    thinking_switch: Json | None = None
    thinking_switched_on: bool = False
    stop_tokens: list[str] | None = None
    system_sha256: str | None = None
    max_tokens: Count | None = None
    thinking_budget: Count | None = None
    budget_message: str | None = None
    sampling: Sampling | None = None
    samples: Count = 1
    # Markers usually only split a reply, so a run may resume under better ones. These two are set under a budget,
    # which inserts a marker, and for replies that were made elsewhere.
    markers: list[str] | None = None
    prompt_opens_thought: bool | None = None

    # For a likelihood suite.
    add_bos_token: bool = False
    context: int | None = None
    # For replies that were made elsewhere.
    replies_sha256: str | None = None

    def without_budget(self) -> "RunIdentity":
        return self.model_copy(update={"thinking_budget": None, "budget_message": None, "markers": None})

    def differences(self, stored: "RunIdentity") -> list[str]:
        pairs = ((name, getattr(stored, name), value) for name, value in self)
        return [f"{name} was {was!s:.48}, is {now!s:.48}" for name, was, now in pairs if was != now]


class ChatConfig(OpenRecord):
    """How prompts were rendered, and how replies are split."""

    mode: str
    switch: Json | None
    markers: list[str] | None
    prompt_opens_thought: bool | None
    stop_tokens: list[str]
    stop_token_ids: list[int] | None = None
    template_sha256: str | None = None
    pinned_date: str | None = None
    # An example prompt.
    rendered: str | None = None
    rendered_sha256: str | None = None
    # Whether a BOS token went before the template, which writes none.
    bos_added: bool = False
    # True where it needed one, but the run was begun without.
    bos_missing: bool = False
    # In a run with tools: how the template begins a call. A call in another form is then unreadable.
    call_opener: str | None = None
    # What is inserted at a thinking budget, the message included.
    closing_ids: list[int] | None = None
    closing_text: str | None = None
    budget_message: str | None = None


class DataSource(OpenRecord):
    dataset: str
    revision: str
    licence: str
    # None for the Hub.
    host: Literal["GitHub"] | None = None


class Timings(OpenRecord):
    started: str
    seconds: float


class EarlyStop(Record):
    """The run ended before its last item. Its `limit` is where, and its `identity` is still the whole run's."""

    reason: Literal["decided", "time_limit"]
    planned_items: Count
    # Where its scores were looked at along the way: the one-sided level of the last look.
    level: float | None = Field(default=None, gt=0, le=0.025)


class RunConfig(OpenRecord):
    """docs/folder-format.md describes the fields."""

    # None for a folder that another tool wrote.
    format_version: int | None = None
    scoring_version: str | None = None
    # Of the user's own checks. Like the scoring version, they decide verdicts but no reply.
    checks_sha256: str | None = None

    model: str
    revision: str | None = None
    model_sha256: str | None = None
    backend: str | None = None
    dtype: str | None = None
    quantization: str | None = None
    device: str | None = Field(default=None, exclude_if=lambda value: value is None)
    # The checkpoint's training step, as its user states it.
    step: Count | None = None

    battery: str
    battery_version: str
    battery_title: str
    battery_seed: int | None = None
    limit: int | None = None
    limit_rule: LimitRule = "prefix"
    early_stop: EarlyStop | None = Field(default=None, exclude_if=lambda value: value is None)
    only: str | None = None
    n_items: int | None = None
    prompts_sha256: str | None = None
    items_sha256: str | None = None
    data: dict[str, DataSource] = {}

    # `none`, `off`, `on` or `always`.
    thinking: str
    chat: ChatConfig | None = None
    max_tokens: Count | None = None
    thinking_budget: Count | None = None
    # None for greedy decoding, and for replies that were made elsewhere.
    sampling: Sampling | None = None
    samples: Count = Field(default=1, gt=0)
    # For the items that have none of their own. A copy without text has only the hash.
    system: str | None = None
    system_sha256: str | None = None

    # For a likelihood suite.
    add_bos_token: bool = False
    context: int | None = None
    model_type: str | None = None
    license_tag: str | None = None

    deviations: list[Deviation] = []
    notices: list[Notice] = []
    # Whether tokens were counted by encoding the text again, which can split a loop very differently.
    counts_from_text: bool = False
    # False in a copy without text. `hash_key` then names the secret key of any hashes of its user's own text.
    text: bool = True
    hash_key: str | None = None

    command: str = ""
    runtime: Json = {}
    # What else decided the replies' rounding. See `store/reuse.py`.
    arithmetic: Json | None = None
    hardware: Json = {}
    packages: dict[str, str] = {}
    timings: Timings | None = None
    peak_memory_mb: int = 0
    resumed_items: int = 0
    reused_items: int = 0
    repeatability: Repeatability | None = Field(default=None, exclude_if=lambda value: value is None)
    failed_items: list[str] = Field(default=[], exclude_if=lambda items: not items)
    identity: RunIdentity | None = None

    @property
    def thinks(self) -> bool:
        return self.thinking in ("on", "always")

    @property
    def call_opener(self) -> str | None:
        return self.chat.call_opener if self.chat else None
