"""One reply's result: a line of items.jsonl, with the reply's two parts and the verdict on it."""

from statistics import fmean
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from devicemark.core.record import Count, Number, Record
from devicemark.core.timing import Readings
from devicemark.support.data import Json

if TYPE_CHECKING:
    from devicemark.core.item import ReplyId

# An item's four IFEval counts and its number of instructions, as recompute.py defines them.
# Over several samples, each count is their mean.
Tally = tuple[float, ...]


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
    sample: Count | None = None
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
    messages: list[Json] | None = None
    tools: list[Json] | None = None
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
    prompt_tokens: Count | None = None
    seconds: Number | None = None
    first_token_seconds: Number | None = None
    first_answer_seconds: Number | None = None
    readings: Readings | None = None
    missing: bool = False
    # Only in a run as a time limit would have left it, and never in a folder.
    late: bool = False

    # As in a user's battery.
    check: str | None = None
    must_pass: bool = False
    min_score: Number | None = None

    @property
    def id(self) -> "ReplyId":
        return (self.test, self.key, self.sample) if self.sample else (self.test, self.key)

    @property
    def samples(self) -> list["Result"]:
        return [self]

    @property
    def correct(self) -> bool:
        return self.verdict.correct

    @property
    def reply_chars(self) -> int:
        return self.thinking_chars + (self.content_chars or 0)


class _Mean(Result):
    """An item's several samples as one result. It is correct only if all are. Its text is the first sample's."""

    each: list[Result]

    @property
    def samples(self) -> list[Result]:
        return self.each


def by_item(results: list[Result]) -> list[Result]:
    """One result for each item. Statistics take these, since an item's samples are not independent."""
    if not any(result.sample for result in results):
        return results
    items: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        items.setdefault((result.test, result.key), []).append(result)
    return list(map(_mean, items.values()))


def _mean(samples: list[Result]) -> Result:
    verdict = Verdict(
        answered=all(one.verdict.answered for one in samples), correct=all(one.correct for one in samples)
    )
    tally = tuple(map(fmean, zip(*(one.tally for one in samples), strict=True)))
    fields: Json = dict(samples[0]) | {"verdict": verdict, "tally": tally, "each": samples}
    return _Mean.model_construct(**fields)
