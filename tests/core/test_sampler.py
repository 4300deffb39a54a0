import numpy as np
import pytest
import torch
from scipy import stats
from transformers import MinPLogitsWarper, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from devicemark.core.sampler import draw, lowest_kept, possible_draws
from devicemark.core.sampling import Draws, Sampling

SETTINGS = [
    {"temperature": 1.0},
    {"temperature": 0.6, "top_p": 0.95},
    {"temperature": 1.3, "top_k": 7},
    {"temperature": 0.8, "min_p": 0.05},
    {"temperature": 1.5, "top_k": 20, "top_p": 0.8, "min_p": 0.1},
]
WARPERS = {
    "temperature": TemperatureLogitsWarper,
    "top_k": TopKLogitsWarper,
    "top_p": TopPLogitsWarper,
    "min_p": MinPLogitsWarper,
}


def logits_of(seed, size=40):
    return np.random.default_rng(seed).normal(0, 1.5, size).astype(np.float32)


def chances_in_transformers(logits, settings):
    scores = torch.tensor(logits, dtype=torch.float64)[None]
    for name, value in settings.items():
        scores = WARPERS[name](value)(None, scores)
    return scores.softmax(-1)[0].numpy()


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("varying", ["position", "reply"])
def test_draws_follow_transformers_distribution(settings, varying):
    logits, sampling, n = logits_of(0), Sampling(**settings), 3000
    places = (
        (Draws(sampling, "a"), nth) if varying == "position" else (Draws(sampling, str(nth)), 0) for nth in range(n)
    )
    counts = np.bincount([draw(logits, *place) for place in places], minlength=len(logits))

    def p_value(chances):
        common = chances * n >= 5
        pooled = ([*side[common], side[~common].sum()] for side in (counts, chances * n))
        return stats.chisquare(*zip(*(pair for pair in zip(*pooled, strict=True) if pair[1]), strict=True)).pvalue

    chances = chances_in_transformers(logits, settings)
    assert not counts[chances == 0].any()
    assert p_value(chances) > 0.001
    # The test can tell a temperature that is a third too low.
    assert p_value(chances**1.5 / (chances**1.5).sum()) < 1e-6


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_the_filters_keep_transformers_tokens(settings):
    for seed in range(30):
        logits = logits_of(seed, 2000) * (1 + seed % 4)
        kept = logits >= lowest_kept(logits, Sampling(**settings))
        assert (kept == (chances_in_transformers(logits, settings) > 0)).all()


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_verifier_allows_every_draw_from_logits_within_its_error_and_few_others(settings):
    draws, rng, allowed = Draws(Sampling(**settings), "a"), np.random.default_rng(0), []
    for nth in range(300):
        logits = logits_of(nth)
        theirs = draw(logits + rng.uniform(-0.05, 0.05, len(logits)).astype(np.float32), draws, nth)
        gaps = possible_draws(logits, draws, nth, 0.1, theirs)
        assert gaps[theirs] <= 0.1 and next(iter(gaps)) == draw(logits, draws, nth)
        allowed.append(len(gaps))
    assert np.mean(allowed) < 1.5


def test_a_nan_is_never_drawn_from():
    assert draw(np.array([1, np.nan], np.float32), Draws(Sampling(temperature=1), "a"), 0) == -1
