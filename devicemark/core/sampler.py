"""Drawing a token by the Gumbel-max trick, with noise that depends only on the reply, the position and the token.

No generator's state is carried from one token to the next. So neither the batch, a draft nor a restart can change a
choice, and a verifier can make it again.
"""

import math

import numpy as np
from numpy.typing import NDArray

from devicemark.core.sampling import Draws, Sampling

Logits = NDArray[np.float32]
Tokens = NDArray[np.intp]
_SPLITMIX_STEP = np.uint64(0x9E3779B97F4A7C15)
_SPLITMIX_ROUNDS = ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB)))
# The gap of a token that rounding may have made the choice, though here it is not.
_LEAST_GAP = 1e-6


def draw(logits: Logits, draws: Draws, nth: int) -> int:
    """The nth token of those that are drawn. -1 if the best logit is not finite."""
    if not math.isfinite(logits.max()):
        return -1
    kept = np.flatnonzero(logits >= lowest_kept(logits, draws.sampling))
    return int(kept[_scores(logits, kept, draws, nth).argmax()])


def possible_draws(logits: Logits, draws: Draws, nth: int, error: float, guess: int) -> dict[int, float]:
    """The draw, and then the tokens that it might be were each gap between logits off by up to `error`.

    Each comes with the least error that it needs. So does `guess`, whatever that is, unless the filters drop it.
    """
    most, fewest = (lowest_kept(logits, draws.sampling, shift) for shift in (error, -error))
    kept = np.flatnonzero(logits >= most - error)
    scores = _scores(logits, kept, draws, nth)
    surely_kept = logits[kept] > logits.max(where=logits < fewest, initial=-np.inf) + error
    gaps = np.maximum(scores.max(where=surely_kept, initial=-np.inf) - scores, _LEAST_GAP)
    near = np.flatnonzero((gaps <= error) | (kept == guess))
    near, choice = near[np.argsort(-scores[near])], draw(logits, draws, nth)
    return {choice: 0.0} | {int(kept[at]): float(gaps[at]) for at in near if kept[at] != choice}


def lowest_kept(logits: Logits, sampling: Sampling, shift: float = 0) -> float:
    """The lowest logit that passes the filters. `shift` widens them by as much as an error of that size could."""
    top, temperature, kept = float(logits.max()), sampling.temperature, logits
    if sampling.top_k and sampling.top_k < len(logits):
        kept = logits[logits >= np.partition(logits, -sampling.top_k)[-sampling.top_k]]
    if sampling.top_p:
        odds = sampling.top_p / (1 - sampling.top_p) * math.exp(min(shift / temperature, 30))
        weights = np.exp((kept - top) / temperature)
        total = float(weights.sum(dtype=np.float64))
        # All the tokens below this weight together are less than what top-p drops, so they need no sorting.
        kept = np.sort(kept[weights >= min(1, total / (1 + odds) / len(weights))])[::-1]
        mass = np.exp((kept - top) / temperature).cumsum(dtype=np.float64)
        kept = kept[: np.searchsorted(mass, total * odds / (1 + odds)) + 1]
    if sampling.min_p:
        kept = kept[kept >= min(top, top + temperature * math.log(sampling.min_p) - shift)]
    return float(kept.min())


def _scores(logits: Logits, tokens: Tokens, draws: Draws, nth: int) -> NDArray[np.float64]:
    """Token t takes output t + 1 of SplitMix64, which can be computed without those before it."""
    bits = (tokens.astype(np.uint64) + np.uint64(1)) * _SPLITMIX_STEP + np.uint64(draws.state(nth))
    for shift, multiplier in _SPLITMIX_ROUNDS:
        bits ^= bits >> np.uint64(shift)
        bits *= multiplier
    bits ^= bits >> np.uint64(31)
    uniform = ((bits >> np.uint64(12)).view(np.int64) + 0.5) / 2**52
    return np.asarray(logits[tokens] - draws.sampling.temperature * np.log(-np.log(uniform)), np.float64)
