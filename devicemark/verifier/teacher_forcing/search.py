"""Finding the tokens in which a model would have written a result's text.

The tokenizer's own tokens for the text are only guesses, which let one forward pass check many positions. Where the
model prefers another token that the text also allows, the search takes it, and backtracks to a near tie at a dead end.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from devicemark.core.protocol import CAP_SLACK
from devicemark.core.sampling import Draws
from devicemark.verifier.teacher_forcing.text import MatchState, TextMatcher
from devicemark.verifier.teacher_forcing.tolerance import Tolerance

# Until two guesses in a row have been right, a long forward pass would mostly be wasted.
_TRIAL_GUESSES, _STREAK = 4, 2
# After a dead end, other branches get this many tokens, and twice the length so far, to get past it.
_SPARE_TOKENS = 64


@dataclass(frozen=True)
class Prediction:
    """The model's logits at one position. A gap is how far a token's logit lies below the first choice's."""

    # The likeliest tokens with their gaps, from the first choice down.
    likeliest: dict[int, float]
    # The token that the reply was guessed to have here. Its gap is infinite if the runtime does not report it.
    guess: int
    guess_gap: float
    # Rounding error grows with the top logit. 0 if the runtime does not report it.
    top_logit: float = 0

    @property
    def first(self) -> int:
        return next(iter(self.likeliest))


class Predictor(Protocol):
    # The most guesses that one call can use.
    most_guesses: int

    def predict(
        self, prompt: list[int], reply: list[int], guesses: list[int], draws: Draws | None, tolerance: Tolerance
    ) -> list[Prediction]:
        """Returns the prediction after `reply`, and then after each guess in turn. It may return fewer.

        With `draws`, the first choice is the token that is drawn, and the gaps are those of the logits with its noise.
        """


@dataclass(frozen=True)
class Bounds:
    """Where a reply may end, and what was inserted into it at a thinking budget."""

    # A reply cannot continue past one of these.
    stop_ids: tuple[int, ...]
    # The stop ids, and the other tokens on which some runtimes end a reply.
    end_ids: frozenset[int]
    most_tokens: int
    may_end_itself: bool
    # From this length on it may be cut off with no end token. None if it may not.
    cut_off_at: int | None
    inserted_at: int | None = None
    inserted_ids: tuple[int, ...] = ()

    def inserted_token(self, length: int) -> int | None:
        if self.inserted_at is not None and 0 <= length - self.inserted_at < len(self.inserted_ids):
            return self.inserted_ids[length - self.inserted_at]
        return None


@dataclass(eq=False)
class Step:
    """A node of the search: one token, and a link to the tokens before it."""

    state: MatchState
    before: "Step | None" = field(default=None, repr=False)
    token: int = -1
    # None for a token that was inserted, not chosen.
    gap: float | None = None
    length: int = 0
    ended: bool = False
    # How many of the last tokens were as guessed.
    streak: int = 0
    # The near ties so far where the text allowed either token. Each may change the token count by one.
    forks: int = 0
    # The predictions so far for the next position, and for those after it as guessed.
    ahead: list[Prediction] = field(default_factory=list, repr=False)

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
class TokenSearch:
    predictor: Predictor
    prompt: list[int]
    matcher: TextMatcher
    bounds: Bounds
    tolerance: Tolerance
    draws: Draws | None = None

    def agreed_prefix(self) -> Step:
        """The whole reply, or the step after which the model diverges from the text."""
        return self._search(Step(self.matcher.start))

    def force_to_end(self) -> Step:
        """Where the model diverges from the text, the text's token is forced."""
        step = self.agreed_prefix()
        while not self.is_complete(step):
            prediction = self.predict(step)
            forced = self._after(step, prediction.guess, prediction.guess_gap)
            if forced is None:
                break
            step = self._search(forced)
        return step

    def is_complete(self, step: Step) -> bool:
        cut = self.bounds.cut_off_at
        may_be_cut_off = cut is not None and step.length + step.slack >= cut
        return step.ended or (may_be_cut_off and self.matcher.is_complete(step.state))

    def predict(self, step: Step) -> Prediction:
        if not step.ahead:
            most = min(self.predictor.most_guesses, _TRIAL_GUESSES if step.streak < _STREAK else math.inf)
            guesses = self.matcher.guesses(step.state, int(most), self.bounds.stop_ids[0])
            step.ahead = self.predictor.predict(self.prompt, step.tokens(), guesses, self.draws, self.tolerance)
        return step.ahead[0]

    def _search(self, step: Step) -> Step:
        untried: list[Step] = []
        furthest, spare = step, math.inf
        while not self.is_complete(step):
            if step.state.chars > furthest.state.chars or step.before is furthest:
                furthest, spare = step, math.inf
            branches = self._branches(step)
            if not branches:
                spare = min(spare, _SPARE_TOKENS + 2 * step.length)
            untried += reversed(branches)
            spare -= 1
            if not untried or spare < 0:
                return self._divergence(furthest)
            step = untried.pop()
        return step

    def _branches(self, step: Step) -> list[Step]:
        """The next tokens that both the text and the tolerance allow, the likeliest first."""
        if step.length >= self.bounds.most_tokens + step.slack:
            return []
        if (inserted := self.bounds.inserted_token(step.length)) is not None:
            branch = self._after(step, inserted, None)
            return [branch] if branch else []
        prediction = self.predict(step)
        gaps = prediction.likeliest | {prediction.guess: prediction.guess_gap}
        allowed = self.tolerance.at(prediction.top_logit)
        branches = [one for token, gap in gaps.items() if gap <= allowed and (one := self._after(step, token, gap))]
        if len(branches) > 1:
            for branch in branches:
                branch.forks += 1
        return branches

    def _after(self, step: Step, token: int, gap: float | None) -> Step | None:
        ends = token in self.bounds.end_ids and self.bounds.may_end_itself and self.matcher.is_complete(step.state)
        state = step.state if ends else self.matcher.after(step.state, token)
        if state is None or (token in self.bounds.stop_ids and not ends):
            return None
        guessed = bool(step.ahead) and token == step.ahead[0].guess
        streak = step.streak + 1 if guessed or gap is None else 0
        ahead = step.ahead[1:] if guessed else []
        return Step(state, step, token, gap, step.length + 1, ends, streak, step.forks, ahead)

    def _divergence(self, dead_end: Step) -> Step:
        """A model that prefers ` the` to ` there` seems to agree for one more token. It diverges before that."""
        trail = [dead_end]
        while trail[-1].streak == 0 and trail[-1].before:
            trail.append(trail[-1].before)

        def cost(step: Step) -> float:
            prediction = self.predict(step)
            return prediction.guess_gap if self._after(step, prediction.guess, 0) else math.inf

        return min(trail, key=cost)
