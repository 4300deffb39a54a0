import json
import shutil

import numpy as np
import pytest
from devicemark.stats.paired import mcnemar_p
from scipy import stats
from support.commands import CASES, as_json, devicemark, edit_json, refusal
from support.verdicts import RIGHT, WRONG, lettered_run

import devicemark as api
from devicemark.stats.compare import paired_lines
from devicemark.store.folder import as_run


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


def test_items_that_all_changed_alike_still_get_an_interval(tmp_path):
    a, same, b = (
        lettered_run(tmp_path, name, [reply] * 5) for name, reply in zip("asb", (RIGHT, RIGHT, WRONG), strict=True)
    )
    low, high = as_json("compare", a, same)["composite"]["ci"]
    assert low < -0.25 and high > 0.25
    low, high = as_json("compare", a, b)["composite"]["ci"]
    assert low == -1 and high > -0.5


def test_every_difference_in_how_two_runs_were_prompted_is_named(tmp_path):
    a = CASES / "release-0.3.0/chat"
    b = shutil.copytree(a, tmp_path / "b")
    assert "prompted differently" not in devicemark("compare", a, b).stdout
    chat = json.loads((a / "setup.json").read_text())["chat"]
    for change, said in [
        ({"bos_added": True}, "only B had a BOS token"),
        ({"template_sha256": "0" * 64}, "the chat template differs"),
        ({"rendered": "<s>" + chat["rendered"]}, "the text around each prompt differs"),
        ({"stop_tokens": ["</s>"]}, "stop tokens differs"),
    ]:
        edit_json(b / "setup.json", chat=chat | change)
        assert said in devicemark("compare", a, b).stdout
    assert "and b were prompted differently" in devicemark("compare", a, b, CASES / "release-0.2.0/chat").stdout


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
        low, high = paired_lines(*runs)[1].ci
        covered += low <= truth <= high
    print(f"coverage: {covered / 600:.1%}")
    assert 0.925 <= covered / 600 <= 0.975
