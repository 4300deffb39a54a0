"""Finding the tokens in which a model would have written a row's text.

The text's usual tokens are only guesses, which let a long stretch be read in one step. Wherever the model prefers
another token that the text also allows, that one is followed, and a near tie is come back to if it leads nowhere.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from devicemark.core.protocol import CAP_SLACK
from devicemark.verifier.replay.reader import Choices, Reader
from devicemark.verifier.replay.spelling import Place, Spelling
from devicemark.verifier.replay.tolerance import Tolerance

# Until two guesses in a row have been right, a long stretch would mostly be read for nothing.
_TRIAL_GUESSES, _STREAK = 4, 2
# After a dead end, other ways get this many tokens, and twice as many as had been read, to get past it.
_SPARE_TOKENS = 64


@dataclass(frozen=True)
class Bounds:
    """Where a reply may end, and what was fed into it."""

    # No reply goes on past one of these.
    stop_ids: tuple[int, ...]
    # Those, and the others that some runtimes end on.
    end_ids: frozenset[int]
    most_tokens: int
    may_end_itself: bool
    # From this length on it may break off with no end token. None if it may not.
    breaks_off_at: int | None
    fed_at: int | None = None
    fed_ids: tuple[int, ...] = ()

    def fed_token(self, length: int) -> int | None:
        """The token that was fed in after so many."""
        if self.fed_at is not None and 0 <= length - self.fed_at < len(self.fed_ids):
            return self.fed_ids[length - self.fed_at]
        return None


@dataclass(eq=False)
class Step:
    """A reply up to and with one token."""

    place: Place
    before: "Step | None" = field(default=None, repr=False)
    token: int = -1
    # None for a token that was fed in, not chosen.
    gap: float | None = None
    length: int = 0
    ended: bool = False
    # How many of the last tokens were as guessed.
    streak: int = 0
    # The near ties so far of which the text allowed both sides. Each may move the count of tokens by one.
    forks: int = 0
    # What has been read of the next position, and of those after it as guessed.
    ahead: list[Choices] = field(default_factory=list, repr=False)

    @property
    def slack(self) -> int:
        return CAP_SLACK + self.forks

    def backwards(self) -> Iterator["Step"]:
        step = self
        while step.before:
            yield step
            step = step.before

    def tokens(self) -> list[int]:
        return [step.token for step in self.backwards()][::-1]

    def gaps(self) -> list[float]:
        return [step.gap for step in self.backwards() if step.gap is not None][::-1]


@dataclass(frozen=True)
class Follower:
    reader: Reader
    prompt: list[int]
    spelling: Spelling
    bounds: Bounds
    tolerance: Tolerance

    def as_far_as_chosen(self) -> Step:
        """The whole reply, or the step after which the model would not have gone on as the text does."""
        return self._search(Step(self.spelling.start))

    def to_the_end(self) -> Step:
        """Where the model would not have gone on as the text does, it is made to."""
        step = self.as_far_as_chosen()
        while not self.is_whole(step):
            choices = self.choices(step)
            forced = self._after(step, choices.guess, choices.guess_gap)
            if forced is None:
                break
            step = self._search(forced)
        return step

    def is_whole(self, step: Step) -> bool:
        cut = self.bounds.breaks_off_at
        return step.ended or (
            cut is not None and step.length + step.slack >= cut and self.spelling.is_whole(step.place)
        )

    def choices(self, step: Step) -> Choices:
        if not step.ahead:
            most = min(self.reader.most_guesses, _TRIAL_GUESSES if step.streak < _STREAK else math.inf)
            guesses = self.spelling.guesses(step.place, int(most), self.bounds.stop_ids[0])
            step.ahead = self.reader.read(self.prompt, step.tokens(), guesses)
        return step.ahead[0]

    def _search(self, step: Step) -> Step:
        untried: list[Step] = []
        furthest, spare = step, math.inf
        while not self.is_whole(step):
            if step.place.chars > furthest.place.chars or step.before is furthest:
                furthest, spare = step, math.inf
            ways = self._ways_on(step)
            if not ways:
                spare = min(spare, _SPARE_TOKENS + 2 * step.length)
            untried += reversed(ways)
            spare -= 1
            if not untried or spare < 0:
                return self._parting(furthest)
            step = untried.pop()
        return step

    def _ways_on(self, step: Step) -> list[Step]:
        """The likeliest first."""
        if step.length >= self.bounds.most_tokens + step.slack:
            return []
        if (fed := self.bounds.fed_token(step.length)) is not None:
            way = self._after(step, fed, None)
            return [way] if way else []
        choices = self.choices(step)
        gaps, allowed = choices.likeliest | {choices.guess: choices.guess_gap}, self.tolerance.at(choices.top_logit)
        ways = [way for token, gap in gaps.items() if gap <= allowed and (way := self._after(step, token, gap))]
        if len(ways) > 1:
            for way in ways:
                way.forks += 1
        return ways

    def _after(self, step: Step, token: int, gap: float | None) -> Step | None:
        ends = token in self.bounds.end_ids and self.bounds.may_end_itself and self.spelling.is_whole(step.place)
        place = (
            step.place if ends else None if token in self.bounds.stop_ids else self.spelling.after(step.place, token)
        )
        if place is None:
            return None
        guessed = bool(step.ahead) and token == step.ahead[0].guess
        streak = step.streak + 1 if guessed or gap is None else 0
        return Step(
            place, step, token, gap, step.length + 1, ends, streak, step.forks, step.ahead[1:] if guessed else []
        )

    def _parting(self, dead_end: Step) -> Step:
        """A model that prefers ` the` to ` there` seems to agree for one more token. The parting is before that."""
        trail = [dead_end]
        while trail[-1].streak == 0 and trail[-1].before:
            trail.append(trail[-1].before)

        def cost(step: Step) -> float:
            choices = self.choices(step)
            return choices.guess_gap if self._after(step, choices.guess, 0) else math.inf

        return min(trail, key=cost)
