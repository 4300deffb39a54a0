"""What passes along the line from battery to folder. Each record is validated once, where it is read."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    TypeAdapter,
    ValidationError,
)

from devicemark.support.data import Json, whole_number

ItemId = tuple[str, str]
# An item's four IFEval counts and its number of instructions, as recompute.py defines them.
Tally = tuple[int, ...]
Count = Annotated[int, BeforeValidator(whole_number)]
Number = Annotated[float, Field(gt=-1e12, lt=1e12)]
Interval = Annotated[list[Number], Field(min_length=2, max_length=2)]
# What asking a server again has shown: the same replies, a few near ties reversed, or other weights in mid-run.
Repeatability = Literal["exact", "rough", "changed"]

PROTOCOL_CAP = 4096
# Runtimes count a token or two differently, so a capped reply may be this much short of the cap, or past it.
CAP_SLACK = 2
# The longest tokens of real vocabularies, runs of spaces or dashes, are about this long.
MOST_CHARS_IN_A_TOKEN = 128
# An empty thought and an end token take this many, and leave no text.
SILENT_TOKENS = 6
# What a thinking budget adds to a folder's `identity`.
BUDGET_FIELDS = ("thinking_budget", "budget_message", "budget_markers")


def label(item: ItemId) -> str:
    return " ".join(item)


def row_id(row: Json) -> ItemId:
    return row["test"], str(row["key"])


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"`{'.'.join(map(str, fault['loc']))}`: {fault['msg'].lower()}"


class Record(BaseModel):
    model_config = ConfigDict(strict=True, validate_assignment=True, protected_namespaces=())

    def as_json(self) -> Json:
        """Only the fields that it was given."""
        return self.model_dump(exclude_unset=True)


class OpenRecord(Record):
    """Keeps the fields that it does not know, which a later release or a runtime may have added."""

    model_config = ConfigDict(extra="allow")


@dataclass(frozen=True)
class Reply:
    """What a model wrote: raw in `reply`, or already split into `thinking` and `answer`. A line of the journal."""

    test: str
    key: str
    reply: str | None = None
    answer: str | None = None
    thinking: str | None = None
    generated_tokens: NonNegativeInt | None = None
    capped: bool | None = None
    # True where neither the model nor the cap ended it: Ollama cuts off a loop.
    ended_by_runtime: bool | None = None
    token_ids: list[int] | None = None
    # The tokens before the closing marker, where they can be counted.
    thinking_tokens: NonNegativeInt | None = None
    # Under a budget: whether the closing tokens were fed in.
    thought_cut: bool | None = None
    # How long it took, by the word of whoever made it elsewhere.
    seconds: NonNegativeFloat | None = None
    # True where a file of replies lacked the item, and it is scored as an empty answer.
    missing: bool | None = None

    @staticmethod
    def from_row(row: Json) -> "Reply":
        return _REPLY.validate_python(row | {"key": str(row["key"])})

    @property
    def id(self) -> ItemId:
        return self.test, self.key

    def row(self) -> Json:
        return {name: value for name, value in vars(self).items() if value is not None}


_REPLY = TypeAdapter(Reply)


class Likelihoods(Record):
    """The journal's line for a question with options."""

    test: str
    loglikelihoods: list[float] = Field(min_length=1)
    tokens: list[int]
    truncated: bool


class Verdict(Record):
    """Each kind of test adds its own fields."""

    answered: bool
    correct: bool
    timed_out: bool = Field(default=False, exclude_if=lambda timed_out: not timed_out)


class SuiteVerdict(Verdict):
    """Of an item in a likelihood suite."""

    answered: bool = True
    metric: str
    norm: Literal["chars", "tokens"] | None
    truncated: bool
    facets: dict[str, str]


class Pick(SuiteVerdict):
    loglikelihoods: list[float] = Field(min_length=1)
    chars: list[int]
    tokens: list[int]
    label: int
    pred: int
    pred_norm: int | None


class Row(Record):
    """A line of items.jsonl. Text is None in a copy without it."""

    test: str
    key: str
    group: str = ""
    verdict: Verdict
    tally: Tally
    prompt: str | None = None
    thinking: str | None = None
    answer: str | None = None
    prompt_sha256: str | None = None
    reply_sha256: str | None = None
    doc_hash: str | None = None
    thinking_chars: Count = 0
    content_chars: Count | None = None
    generated_tokens: Count | None = None
    capped: bool | None = None
    ended_by_runtime: bool = False
    thought_unclosed: bool = False
    thinking_tokens: Count | None = None
    thought_cut: bool | None = None
    seconds: Number | None = None
    missing: bool = False
    cause: str | None = None
    # Floors for the gate. The least score is the test's, in points.
    must_pass: bool = False
    min_score: Number | None = None
    # The item's own system prompt.
    system: str | None = None
    system_sha256: str | None = None
    # The line as it stands in the file, for recompute.py and the public API.
    written: Json

    @property
    def id(self) -> ItemId:
        return self.test, self.key

    @property
    def correct(self) -> bool:
        return self.verdict.correct

    @property
    def reply_chars(self) -> int:
        return self.thinking_chars + (self.content_chars or 0)


class ChatSetup(OpenRecord):
    mode: str
    switch: Json | None
    markers: list[str] | None
    prompt_opens_thought: bool | None
    stop_tokens: list[str]
    template_sha256: str | None = None
    rendered: str | None = None
    rendered_sha256: str | None = None
    # What is fed in at a thinking budget, the message included.
    closing_ids: list[int] | None = None
    closing_text: str | None = None
    budget_message: str | None = None


class DataSource(OpenRecord):
    dataset: str
    revision: str
    licence: str


class Timings(OpenRecord):
    started: str
    seconds: float


class Setup(OpenRecord):
    """setup.json. The versions are None for a folder in the replica's format."""

    format_version: int | None = None
    scoring_version: str | None = None
    model: str
    revision: str | None = None
    model_sha256: str | None = None
    backend: str | None = None
    dtype: str | None = None
    quantization: str | None = None
    thinking: str
    battery: str
    battery_version: str
    battery_title: str
    battery_seed: int | None = None
    limit: int | None = None
    only: str | None = None
    n_items: int | None = None
    prompts_sha256: str | None = None
    items_sha256: str | None = None
    data: dict[str, DataSource] = {}
    max_tokens: Count | None = None
    thinking_budget: Count | None = None
    # For the items that have none of their own. A copy without text has only the hash.
    system: str | None = None
    system_sha256: str | None = None
    deviations: list[str] = []
    notices: list[str] = []
    chat: ChatSetup | None = None
    add_bos_token: bool = False
    context: int | None = None
    model_type: str | None = None
    license_tag: str | None = None
    # The replica counts tokens again from the text, which can split a loop very differently.
    counts_from_text: bool = False
    text: bool = True
    # In a copy without its user's text: which secret key made the hashes that stand for that text.
    hash_key: str | None = None
    runtime: Json = {}
    hardware: Json = {}
    packages: dict[str, str] = {}
    timings: Timings | None = None
    peak_memory_mb: int = 0
    resumed_items: int = 0
    repeatability: Repeatability | None = Field(default=None, exclude_if=lambda shown: shown is None)
    failed_items: list[str] = Field(default=[], exclude_if=lambda items: not items)
    command: str = ""
    identity: Json = {}
