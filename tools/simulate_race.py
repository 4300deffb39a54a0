"""Simulate `--until-decided` on a battery of 300, 196 and 100 items, with the rule that a run uses.

    python tools/simulate_race.py --trials 2000

Two rows differ on a given share of the items, and the better one is right on more of those.
"""

import argparse
from collections import Counter
from types import SimpleNamespace

import numpy as np

from devicemark.batteries.order import seeded_order
from devicemark.stats.sequential import Look, Standings, plan_looks

SIZES = {"ifeval": 300, "mmlu_pro": 196, "math": 100}
WEIGHTS = dict.fromkeys(SIZES, 1 / 3)
ITEMS = [SimpleNamespace(test=test, key=str(key), group="") for test, size in SIZES.items() for key in range(size)]
TESTS = [test for test, _ in seeded_order(ITEMS)]
TALLIES = (0, 0, 0, 0, 1), (1, 1, 1, 1, 1)


def draw(rng, rows, gap, flips):
    """Each row's tallies by test. The first row is `gap` ahead of the others."""
    tallies = [{} for _ in range(rows)]
    for test, size in SIZES.items():
        if rows == 2:
            differs, first_wins = rng.random(size) < flips, rng.random(size) < (1 + gap / flips) / 2
            both = rng.random(size) < 0.5
            right = [np.where(differs, first_wins, both), np.where(differs, ~first_wins, both)]
        else:
            # Each row tosses its own coin on twice that share of the items.
            tossed, common = rng.random(size) < 2 * flips, rng.random(size) < 0.5
            chances = [0.5 + gap / (2 * flips), *[0.5] * (rows - 1)]
            right = [np.where(tossed, rng.random(size) < chance, common) for chance in chances]
        for row, verdicts in zip(tallies, right, strict=True):
            row[test] = [TALLIES[one] for one in verdicts.tolist()]
    return dict(enumerate(tallies))


def race(rows, looks, margin=None):
    """The rows that are left, the items that they were asked, and whether they ended within the margin."""
    for look in looks:
        counts = Counter(TESTS[: look.items])
        seen = {name: {test: row[test][: counts[test]] for test in SIZES} for name, row in rows.items()}
        standings = Standings(look, seen, WEIGHTS, margin)
        rows = {name: row for name, row in rows.items() if name not in standings.worse}
        if len(rows) == 1 or standings.is_within_margin:
            return list(rows), look.items, len(rows) > 1
    return list(rows), len(TESTS), False


def simulate(trials, rows, gap, flips, margin=None):
    rng, looks, counts = np.random.default_rng(0), plan_looks(TESTS, WEIGHTS, rows), Counter()
    for _ in range(trials):
        drawn = draw(rng, rows, gap, flips)
        left, items, is_within = race(drawn, looks, margin)
        counts.update(winner=len(left) == 1, first_wins=left == [0], stopped=len(left) < rows, items=items)
        counts.update(within=is_within, fixed=rows == 2 and race(drawn, [Look(len(TESTS), 0.025)])[0] == [0])
    return {name: count / trials for name, count in counts.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    print("rows  gap  flips  margin  a winner  any row stopped  within the margin  mean items  fixed test's power")
    for rows, gap, flips, margin in (
        *((2, 0, 0.2, None), (5, 0, 0.2, None), (2, 0.05, 0.2, None), (2, 0.1, 0.2, None), (2, 0.2, 0.3, None)),
        *((2, 0, 0.05, 0.05), (2, 0.05, 0.05, 0.05)),
    ):
        rates = simulate(trials, rows, gap, flips, margin)
        shares = [f"{rates[name]:15.1%}" for name in ("winner", "stopped", "within")]
        print(
            rows,
            f"{gap:5.0%} {flips:5.0%} {margin or 0:5.0%}",
            *shares,
            f"{rates['items']:10.0f} {rates['fixed']:10.1%}",
        )


if __name__ == "__main__":
    main()
