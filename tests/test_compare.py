import numpy as np
import pytest
from scipy import stats
from support.commands import as_json, devicemark, edit_json, refusal

import devicemark as api
from devicemark.analysis.compare import compare
from devicemark.analysis.paired import mcnemar_p
from devicemark.folder.reader import as_run


def test_a_real_difference_and_what_the_cap_cost(made_up_runs):
    a, b = (api.load(made_up_runs / name) for name in ("weak", "strong"))
    result = as_json("compare", a.path, b.path)
    composite, capped = result["composite"], result["capped_thoughts"]
    assert composite["difference"] == round(b.scores["composite"]["value"] - a.scores["composite"]["value"], 4)
    assert 0 < composite["ci"][0] < composite["difference"] < composite["ci"][1]
    assert result["verdict"].startswith("B is better")
    lost = [row["key"] for row, other in zip(a.items, b.items, strict=True) if row["correct"] and other["capped"]]
    assert [key for test in result["tests"].values() for key in test["flipped"]["only_a"]] == lost
    assert capped["n"] == 60 and capped["difference"] < 0
    assert capped["difference"] + capped["difference_elsewhere"] == pytest.approx(composite["difference"], abs=2e-4)
    assert result["b"]["total_tokens"] == sum(row["generated_tokens"] for row in b.items)


def test_a_run_against_itself(small_run):
    result = as_json("compare", small_run, small_run)
    assert (result["composite"]["ci"], result["composite"]["retention"], result["identical_replies"]) == ([0, 0], 1, 30)
    assert result["verdict"] == "No clear difference: A and B score the same on every item."


def test_too_few_items_for_a_bootstrap_are_said(made_up_runs, small_run):
    assert "With only 5 items in MATH" in devicemark("compare", made_up_runs / "weak", small_run).stdout
    assert "too narrow" in (small_run / "README.md").read_text()
    assert "too narrow" not in devicemark("compare", made_up_runs / "weak", made_up_runs / "strong").stdout
    assert "too narrow" not in (made_up_runs / "weak/README.md").read_text()


def test_shared_items_are_said_and_other_batteries_refused(made_up_runs, small_run):
    assert "Only the 30 shared items" in devicemark("compare", made_up_runs / "weak", small_run).stdout
    edit_json(small_run / "scores.json", version="fresh-v1-seed1")
    assert "different batteries" in refusal("compare", made_up_runs / "weak", small_run)


def test_mcnemar_is_scipys_exact_binomial_test():
    for a, b in [(0, 1), (3, 3), (2, 11), (140, 95), (700, 800)]:
        assert mcnemar_p(a, b) == pytest.approx(stats.binomtest(a, a + b).pvalue)
    assert mcnemar_p(0, 0) == 1


def test_the_paired_interval_covers_the_truth_about_95_percent_of_the_time(tmp_path):
    # For each test: its size, and the chances that neither, only A, only B and both are right.
    tests = {"mmlu_pro": (196, [0.45, 0.08, 0.17, 0.3]), "math": (100, [0.6, 0.1, 0.07, 0.23])}
    truth, rng, covered = (0.09 - 0.03) / 2, np.random.default_rng(0), 0
    scores = {"version": "any", "n": 296, "composite": None, "tests": {}}
    for _ in range(600):
        drawn = [(test, *one) for test, (n, chances) in tests.items() for one in enumerate(rng.choice(4, n, p=chances))]
        sides = (
            [{"test": test, "key": key, "answered": True, "correct": bool(kind & side)} for test, key, kind in drawn]
            for side in (1, 2)
        )
        runs = (as_run(api.RunFolder(tmp_path, {}, scores, items)) for items in sides)
        low, high = compare(*runs).composite.ci
        covered += low <= truth <= high
    print(f"coverage: {covered / 600:.1%}")
    assert 0.925 <= covered / 600 <= 0.975
