"""The rule of --until-decided, by seeded simulation."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

from devicemark.stats.sequential import _nominal_levels, plan_looks

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools/simulate_race.py"))


def test_the_levels_spend_the_whole_chance_and_no_more():
    fractions = np.array([0.05, 0.1, 0.3, 0.6, 1])
    steps = np.random.default_rng(0).normal(size=(400_000, 5)) * np.sqrt(np.diff(fractions, prepend=0))
    crossed = steps.cumsum(1) / np.sqrt(fractions) > norm.isf(_nominal_levels(list(fractions), 0.025))
    assert crossed.any(1).mean() == pytest.approx(0.025, abs=0.001)


@pytest.mark.parametrize(
    "tests", [["a"] * 5, ["a", "b"] * 20, [str(n) for n in range(70)], ["a", "x"] * 30 + ["x"] * 900]
)
def test_every_look_has_an_item_of_each_test_and_the_last_is_the_whole_run(tests):
    looks = plan_looks(tests, dict.fromkeys(set(tests) - {"x"}, 1), 3)
    assert set(tests[: looks[0].items]) == set(tests) and looks[-1].items == len(tests)
    assert all(0 < look.level <= 0.05 / 6 for look in looks)


def test_a_wide_gap_is_decided_early():
    rates = TOOL["simulate"](60, 2, 0.2, 0.3)
    assert rates["first_wins"] == 1 and rates["items"] < 100


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "trials"), [(2, 400), (5, 100)])
def test_equal_rows_are_seldom_told_apart(rows, trials):
    assert TOOL["simulate"](trials, rows, 0, 0.2)["stopped"] <= 0.05 + np.sqrt(0.05 * 0.95 / trials)


@pytest.mark.slow
def test_a_gap_as_wide_as_the_margin_is_seldom_called_a_tie():
    assert (
        TOOL["simulate"](200, 2, 0.05, 0.05, 0.05)["within"]
        <= 0.05
        < 0.9
        < TOOL["simulate"](50, 2, 0, 0.05, 0.05)["within"]
    )
