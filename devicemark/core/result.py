"""One item's result: a line of items.jsonl, with the reply's two parts and the verdict on it."""

from typing import Literal

from pydantic import Field

from devicemark.core.record import Count, Number, Record

# An item's four IFEval counts and its number of instructions, as recompute.py defines them.
Tally = tuple[int, ...]


class Verdict(Record):
    """Each kind of test adds its own fields."""

    answered: bool
    correct: bool
    timed_out: bool = Field(default=False, exclude_if=lambda timed_out: not timed_out)


class ParsedVerdict(Verdict):
    """For a test that reads one value from the answer. A copy without text has no `parsed`."""

    parsed: str | None = None
    parsed_how: str | None = None


class SuiteVerdict(Verdict):
    """For an item of a likelihood suite."""

    answered: bool = True
    metric: str
    norm: Literal["chars", "tokens"] | None
    truncated: bool
    facets: dict[str, str]


class Pick(SuiteVerdict):
    """For an item of a likelihood suite that has options."""

    loglikelihoods: list[float] = Field(min_length=1)
    chars: list[int]
    tokens: list[int]
    label: int
    pred: int
    pred_norm: int | None


class Result(Record):
    test: str
    key: str
    group: str = ""
    verdict: Verdict
    tally: Tally
    # Why it lost points. See `stats/causes.py`.
    cause: str | None = None
    # False where a copy has neither the reply nor its cause, so that a loop cannot be recognised.
    loop_is_known: bool = True

    # A copy without text has the hashes instead of the text.
    system: str | None = None
    prompt: str | None = None
    thinking: str | None = None
    answer: str | None = None
    system_sha256: str | None = None
    prompt_sha256: str | None = None
    reply_sha256: str | None = None
    doc_hash: str | None = None
    thinking_chars: Count = 0
    content_chars: Count | None = None
    thought_unclosed: bool = False

    # As in `Reply`.
    generated_tokens: Count | None = None
    capped: bool | None = None
    ended_by_runtime: bool = False
    thinking_tokens: Count | None = None
    thought_cut: bool | None = None
    seconds: Number | None = None
    missing: bool = False

    # As in a user's battery.
    check: str | None = None
    must_pass: bool = False
    min_score: Number | None = None

    @property
    def id(self) -> tuple[str, str]:
        return self.test, self.key

    @property
    def correct(self) -> bool:
        return self.verdict.correct

    @property
    def reply_chars(self) -> int:
        return self.thinking_chars + (self.content_chars or 0)
