"""How a sampled run draws its tokens. `sampler.py` draws them."""

from dataclasses import dataclass

from pydantic import ConfigDict, Field

from devicemark.core.record import Record
from devicemark.support.data import json_hash

SETTINGS = ("temperature", "top_k", "top_p", "min_p")


class Sampling(Record):
    """The filters apply in this order, as in transformers. One that is None is off."""

    model_config = ConfigDict(frozen=True)

    temperature: float = Field(gt=0, allow_inf_nan=False)
    top_k: int | None = Field(default=None, gt=0)
    top_p: float | None = Field(default=None, gt=0, lt=1)
    min_p: float | None = Field(default=None, gt=0, le=1)
    seed: int = 0

    @property
    def settings(self) -> dict[str, float]:
        """Those that are on, by their usual names."""
        return self.model_dump(exclude={"seed"}, exclude_none=True)

    @property
    def words(self) -> str:
        return ", ".join(f"{name.replace('_', '-')} {value}" for name, value in self.settings.items())


@dataclass(frozen=True)
class Draws:
    """The random numbers of one reply."""

    sampling: Sampling
    # A hash of the seed, what was asked and the sample's index.
    stream: str
    # The position in the reply of the first token to draw.
    start: int = 0

    def state(self, nth: int) -> int:
        """64 random bits for the nth token that is drawn."""
        return int(json_hash([self.stream, self.start + nth])[:16], 16)

    @property
    def seed(self) -> int:
        """For a runtime that has its own sampler."""
        return self.state(0) >> 33
