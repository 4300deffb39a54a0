"""A model's reply to one request, in the one form that it has from the runtime to the journal."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, TypeAdapter

from devicemark.core.timing import Timeline
from devicemark.support.data import Json


@dataclass(frozen=True)
class Reply:
    # The raw text. Where a server or a user has split the reply already, `answer` and `thinking` hold it instead.
    text: Annotated[str | None, Field(alias="reply")] = None
    answer: str | None = None
    thinking: str | None = None
    # Both include the end token. None where the runtime does not give them.
    generated_tokens: NonNegativeInt | None = None
    token_ids: list[int] | None = None
    # Whether `max_tokens` ended it.
    capped: bool | None = None
    # True where neither the model nor the cap ended it: Ollama cuts off a loop.
    ended_by_runtime: bool | None = None
    # The tokens before the closing marker, and whether a thinking budget inserted that marker.
    thinking_tokens: NonNegativeInt | None = None
    thought_cut: bool | None = None

    # The template's tokens included. None where only a server could count them, and it did not.
    prompt_tokens: NonNegativeInt | None = None

    # To its end: as measured on a device, or as a file of replies states it.
    seconds: NonNegativeFloat | None = None
    # On a device: to its first token and to the first word after its thought, and `Readings` from just after it.
    first_token_seconds: NonNegativeFloat | None = None
    first_answer_seconds: NonNegativeFloat | None = None
    readings: Json | None = None
    timeline: Annotated[Timeline, Field(min_length=1)] | None = None
    # True for an item that a file of replies lacks.
    missing: bool | None = None

    # In a likelihood suite: each option's log-likelihood and token count, and whether the context was cut to fit.
    loglikelihoods: Annotated[list[float], Field(min_length=1)] | None = None
    tokens: list[int] | None = None
    truncated: bool | None = None

    # From a server, for validating the reply. These are never stored: the model's name may be a path.
    served_model: Annotated[str | None, Field(exclude=True)] = None
    thinking_hidden: Annotated[bool, Field(exclude=True)] = False

    @property
    def content(self) -> str:
        """All but a thought that came apart from it."""
        return self.text or self.answer or ""

    @staticmethod
    def from_json(fields: Json) -> "Reply":
        return _ADAPTER.validate_python(fields)

    def as_json(self) -> Json:
        return dict(_ADAPTER.dump_python(self, by_alias=True, exclude_none=True))


_ADAPTER = TypeAdapter(Reply)
