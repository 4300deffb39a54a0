"""scores.json and speed.json, as far as they are shown. recompute.py defines the first."""

from typing import Self

from pydantic import Field, model_validator

from devicemark.core.record import Count, Interval, Number, OpenRecord, Record
from devicemark.core.timing import Readings
from devicemark.support.data import Json


class Figure(Record):
    value: Number
    ci: Interval


class Index(Figure):
    from_acc: Figure
    average: Number


class Frontier(Record):
    b: list[Number]
    acc: list[Number]


class Accuracy(Record):
    """Of a test, or of a part of one."""

    n: Count
    acc: Number
    ci: Interval
    # Chat batteries
    answered_pct: Number | None = None
    median_tokens: Number | None = None
    capped_count: Count | None = None
    max_tokens: Count | None = None
    acc_per_prompt: Number | None = None
    # Likelihood suites
    metric: str | None = None
    acc_norm: Number | None = None
    score: Number | None = None
    score_ci: Interval | None = None
    floor: dict[str, Number] = Field(default_factory=dict)
    truncated: int = 0
    elo: Number | None = None
    weighted_acc: Number | None = None
    by: dict[str, dict[str, "Accuracy"]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _a_metric_has_its_score(self) -> Self:
        if self.metric and (self.score is None or self.score_ci is None):
            raise ValueError("a test with a `metric` needs `score` and `score_ci`")
        return self


class Metrics(Record):
    version: str
    n: Count
    samples: Count = 1
    composite: Figure | None
    tests: dict[str, Accuracy]
    answered_pct: Number | None = None
    median_tokens: Number | None = None
    time_frontier: Frontier | None = None
    avg5: Number | None = None
    cloze_minus_letter: Figure | None = None
    index: Index | None = None


class Depth(Record):
    """The speeds after a longer prompt."""

    prompt_tokens: Count = Field(gt=0)
    decoded_tokens: Count
    prefill_tokens_per_second: Number = Field(gt=0)
    decode_tokens_per_second: Number = Field(gt=0)


class Moment(Record):
    """One of the trials that follow each other with no rest, and when it ended."""

    seconds: Number
    decode_tokens_per_second: Number = Field(gt=0)
    readings: Readings | None = None


class Measurement(OpenRecord):
    device: str
    # `measured` from the model's files, timed on a `server`, or `reported` by its user.
    source: str
    decode_tokens_per_second: Number | None = None
    prefill_tokens_per_second: Number | None = None
    time_to_first_token_ms: Number | None = None
    peak_memory_mb: int | Number | None = None
    size_on_disk_mb: int | Number | None = None
    # Where it was measured here. The model's identity stands beside these.
    prompt_tokens: int | None = None
    decoded_tokens: int | None = None
    decode_trials: list[Number] | None = None
    depths: list[Depth] | None = None
    sustained: list[Moment] | None = None
    hardware: Json | None = None
    # On a device: around the first trials, whether it was cool and idle for all, and across the sustained ones.
    readings_before: Readings | None = None
    readings_after: Readings | None = None
    was_rested: bool | None = None
    energy: Json | None = None


class Speeds(Record):
    measurements: list[Measurement]
