import json
import shutil

import numpy as np
import pytest
from scipy import stats
from support.commands import CASES, as_json, devicemark, edit_json, refusal
from support.verdicts import RIGHT, WRONG, lettered_run, line

import devicemark as api
from devicemark.stats.difference import differences, mcnemar_p
from devicemark.store.items import read_result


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


def test_different_caps_on_a_users_battery_are_named_and_kept_apart_on_the_board(tmp_path):
    caps = {"short": 64, "same": 64, "long": 512, "default": None}
    short, same, long, default = (
        lettered_run(tmp_path, name, [RIGHT] * 3, **({"max_tokens": cap} if cap else {})) for name, cap in caps.items()
    )
    assert not api.load(short).deviations and "caps" not in devicemark("compare", short, same).stdout
    assert "A and B were prompted differently: their caps are 64 and 512" in devicemark("compare", short, long).stdout
    assert [note for note in as_json("compare", short, same, long, default)["notes"] if "caps" in note] == [
        "short and long were prompted differently: their caps are 64 and 512 tokens.",
        "short and default were prompted differently: their caps are 64 and 4096 tokens.",
    ]
    rows = as_json("board", short, same, long, default, "--out", tmp_path / "site")["rows"]
    assert {row["name"]: row["battery"].partition(", at a cap of ")[2] for row in rows} == {
        name: f"{cap} tokens" if cap else "" for name, cap in caps.items()
    }
    assert all(row["rank"] and not row["partial"] for row in rows)
    assert (tmp_path / "site/board.md").read_text().count("## ") == 3
    assert (tmp_path / "site/index.html").read_text("utf-8").count('"is_ranked":true') == 3


def test_a_count_of_zero_is_only_in_the_json(tmp_path):
    a, b = lettered_run(tmp_path, "a", [RIGHT]), lettered_run(tmp_path, "b", [WRONG])
    assert "0 of 1 replies are identical." in as_json("compare", a, b)["notes"]
    assert "identical" not in devicemark("compare", a, b).stdout


def test_mcnemar_is_scipys_exact_binomial_test():
    for a, b in [(0, 1), (3, 3), (2, 11), (140, 95), (700, 800)]:
        assert mcnemar_p(a, b) == pytest.approx(stats.binomtest(a, a + b).pvalue)
    assert mcnemar_p(0, 0) == 1


@pytest.mark.slow
def test_the_paired_interval_covers_the_truth_about_95_percent_of_the_time():
    # For each test: its size, and the chances that neither, only A, only B and both are right.
    tests = {"mmlu_pro": (196, [0.45, 0.08, 0.17, 0.3]), "math": (100, [0.6, 0.1, 0.07, 0.23])}
    truth, rng, covered = (0.09 - 0.03) / 2, np.random.default_rng(0), 0
    results = {(test, right): read_result(line(test, 0, right)) for test in tests for right in (False, True)}
    for _ in range(600):
        drawn = [(test, kind) for test, (n, chances) in tests.items() for kind in rng.choice(4, n, p=chances)]
        pairs = [(results[test, bool(kind & 1)], results[test, bool(kind & 2)]) for test, kind in drawn]
        low, high = differences(pairs, "any")[1].ci
        covered += low <= truth <= high
    print(f"coverage: {covered / 600:.1%}")
    assert 0.925 <= covered / 600 <= 0.975
