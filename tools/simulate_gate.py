"""How often `compare --fail-if-worse` fails, on simulated pairs of runs whose true difference is known.

python tools/simulate_gate.py [--trials N]
"""

import argparse
from dataclasses import dataclass

import numpy as np

from devicemark.stats.pairing import Tallies
from devicemark.stats.significance import sign_flip_tests

BATTERIES = {
    "12 items, one test": {"own": 12},
    "30 items, five small tests": {"a": 10, "b": 6, "c": 5, "d": 5, "e": 4},
    "50 items, one test": {"own": 50},
    "24 items, three tests": {"ifeval": 12, "mmlu_pro": 8, "math": 4},
    "120 items, five uneven tests": {"a": 70, "b": 25, "c": 15, "d": 7, "e": 3},
    "596 items, three tests": {"ifeval": 300, "mmlu_pro": 196, "math": 100},
}


@dataclass(frozen=True)
class Case:
    # Both are shares of a test's score, and hold for every test.
    true_loss: float
    margin: float
    # The share of items that B answers afresh. On the others its verdict is A's.
    churn: float = 0.3
    # The chance that an answer is right, or that an instruction is followed.
    skill: float = 0.7


CASES = {
    "no loss": Case(0, 0),
    "no loss, coin tosses": Case(0, 0, churn=1, skill=0.5),
    "a loss of 3, margin 3": Case(0.03, 0.03),
    "a loss of 5": Case(0.05, 0),
    "a loss of 15": Case(0.15, 0),
}


def tallies(test: str, items: int, skill: float, rng: np.random.Generator, instructions: np.ndarray) -> np.ndarray:
    if test != "ifeval":
        right = rng.random(items) < skill
        return np.column_stack([right, right, right, right, np.ones(items)]).astype(int)
    strict = rng.binomial(instructions, skill)
    loose = strict + rng.binomial(instructions - strict, 0.2)
    return np.column_stack([strict == instructions, strict, loose == instructions, loose, instructions])


def expected_score(test: str, skill: float) -> float:
    if test != "ifeval":
        return skill
    chances = skill, skill + 0.2 * (1 - skill)
    return sum(chance + (chance + chance**2 + chance**3) / 3 for chance in chances) / 4


def simulated(test: str, items: int, case: Case, rng: np.random.Generator) -> Tallies:
    instructions = rng.integers(1, 4, items)
    a, afresh = (tallies(test, items, case.skill, rng, instructions) for _ in range(2))
    b = np.where(rng.random((items, 1)) < case.churn, afresh, a)
    b[rng.random(items) < case.true_loss / expected_score(test, case.skill), :4] = 0
    return list(map(tuple, a)), list(map(tuple, b))


def failure_rate(battery: dict[str, int], case: Case, trials: int) -> float:
    rng, weights, failures = np.random.default_rng(0), dict.fromkeys(battery, 1 / len(battery)), 0
    for _ in range(trials):
        by_test = {test: simulated(test, items, case, rng) for test, items in battery.items()}
        tests, composite = sign_flip_tests(by_test, weights)
        failures += any(test and test.check(case.margin).failed for test in (composite, *tests.values()))
    return failures / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print(f"| battery | {' | '.join(CASES)} |\n|{'---|' * (len(CASES) + 1)}")
    for name, battery in BATTERIES.items():
        rates = (f"{failure_rate(battery, case, trials):.1%}" for case in CASES.values())
        print(f"| {name} | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    main()
