import random
from collections import Counter

import pytest
import sympy

from devicemark.likelihood.arith_fresh import arith_fresh
from devicemark.store import recompute


def test_the_index_from_the_published_counts():
    sizes = {"hellaswag": 10042, "arc_easy": 2376, "arc_challenge": 1172, "piqa": 1838, "arithmark_3": 1000}
    by_norm, by_sum = (3455, 1110, 326, 1226, 337), (3122, 1268, 279, 1208, 336)
    items = [
        {"test": test, "metric": "acc_norm", "norm": "chars", "label": 0, "truncated": False, "facets": {}}
        | {"loglikelihoods": [-1, -2] if nth < right else [-2, -1], "chars": [9, 1] if nth < right_norm else [1, 9]}
        for (test, n), right_norm, right in zip(sizes.items(), by_norm, by_sum, strict=True)
        for nth in range(n)
    ]
    index = recompute.compute(items, "open-slm", None)["index"]
    assert (index["value"], round(index["from_acc"]["value"], 2)) == (19.1347, 17.85)
    assert 17 < index["ci"][0] < index["value"] < index["ci"][1] < 21


def test_elo_solves_its_equation_rises_with_each_right_answer_and_mirrors():
    rng = random.Random(0)
    assert recompute.elo([]) == pytest.approx(1000)
    for skill in [0, 1, *(rng.random() for _ in range(60))]:
        games = [(rng.uniform(0.5, 3), rng.uniform(400, 1800), rng.random() < skill) for _ in range(rng.randint(1, 60))]
        rating = recompute.elo(games)
        surplus = sum(w * (won - 1 / (1 + 10 ** ((i - rating) / 400))) for w, i, won in [*games, (4, 1000, 0.5)])
        assert surplus == pytest.approx(0, abs=1e-8)
        assert recompute.elo([*games, (1, 900, False)]) < rating < recompute.elo([*games, (1, 900, True)])
        assert recompute.elo([(w, 2000 - i, not won) for w, i, won in games]) == pytest.approx(2000 - rating)


def test_the_first_option_wins_a_tie():
    assert recompute.pick({"loglikelihoods": [-3, -2, -2]}, "acc") == 1


def test_arith_fresh_has_the_design_and_right_labels():
    questions = arith_fresh(0)
    assert Counter(question.label for question in questions) == dict.fromkeys(range(4), 625)
    assert Counter(question.facets["operator_count"] for question in questions) == {"1": 1250, "2": 750, "3": 500}
    assert len({question.contexts for question in questions}) == 2500
    for question in questions:
        value = sympy.sympify(question.contexts[0].removesuffix("="))
        assert [nth for nth, ending in enumerate(question.endings) if int(ending) == value] == [question.label]
    assert questions == arith_fresh(0) != arith_fresh(1)


def test_a_guesser_that_sees_only_the_options_scores_near_25_percent():
    def options(seed):
        return [([int(ending) for ending in question.endings], question.label) for question in arith_fresh(seed)]

    learnt, tested = options(1), options(0) + options(2)
    right, shown = (
        Counter(values[label] for values, label in learnt),
        Counter(v for values, _ in learnt for v in values),
    )
    guessers = {f"rank {rank}": lambda value, values, rank=rank: sorted(values)[rank] == value for rank in range(4)}
    guessers |= {
        "central": lambda value, values: -abs(4 * value - sum(values)),
        "even": lambda value, _: value % 2 == 0,
        "round": lambda value, _: value % 5 == 0,
        "has a neighbour": lambda value, values: sum(abs(value - other) in (1, 10) for other in values),
        "often right before": lambda value, _: right[value] / (shown[value] + 1),
    }
    for name, like in guessers.items():
        hits = sum(max(values, key=lambda value: like(value, values)) == values[label] for values, label in tested)
        print(f"{name}: {hits / len(tested):.1%}")
        assert 0.23 < hits / len(tested) < 0.27, name
