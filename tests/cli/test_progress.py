import random

import pytest

from devicemark.cli import progress
from devicemark.cli.progress import Progress, tokens_left

RIGHT, WRONG = (1, 1, 1, 1, 1), (0, 0, 0, 0, 1)


def test_the_line_keeps_scores_apart_from_progress(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    reporter = Progress()
    reporter.begin("run", total=10, resumed=1, max_tokens=1000)
    reporter.item("math", WRONG)
    now[0] = 20
    reporter.tokens(200)
    reporter.item("math", RIGHT)
    reporter.end()
    assert capsys.readouterr().err.splitlines() == [
        "run: 10 items, resuming after 1.",
        "1 of 10 done, 10 tok/s, at most 0:14:40 left. Scores so far: MATH 0",
        "2 of 10 done, 10 tok/s, about 0:02:40 left. Scores so far: MATH 50",
    ]


def test_short_replies_that_end_first_do_not_shorten_the_estimate():
    rng = random.Random(0)
    lengths = [min(round(rng.expovariate(1 / 600)) + 1, 4096) for _ in range(2000)]
    # All are in one batch, which has made 200 steps.
    generated, finished = sum(min(length, 200) for length in lengths), sum(length <= 200 for length in lengths)
    estimate = tokens_left(generated, finished, len(lengths) - finished, 4096)
    assert estimate == pytest.approx(sum(lengths) - generated, rel=0.1)


def test_the_estimate_never_passes_what_the_cap_allows():
    assert tokens_left(generated=990, finished=1, unfinished=9, max_tokens=100) == 10
    assert tokens_left(generated=50, finished=0, unfinished=9, max_tokens=None) is None
