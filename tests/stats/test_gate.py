import itertools
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.commands import as_json, devicemark, edit_json, read_rows, refusal, write_rows
from support.verdicts import RIGHT, WRONG, lettered_run, line

import devicemark as api
from devicemark.report.comparison import gate_verdict, verdict
from devicemark.stats.compare import compare_runs
from devicemark.stats.difference import mcnemar_p
from devicemark.stats.significance import edge_of_chance
from devicemark.store.folder import RunFolder, read_folder


def gated(a, b, margin=None):
    return compared(a, b, margin).gate


def compared(a, b, margin=None):
    """From two lists of lines."""
    tests = ({one["test"]: {"n": 1, "acc": 0, "ci": [0, 0]} for one in lines} for lines in (a, b))
    scores = (
        {"version": "any", "n": n, "composite": None, "tests": one}
        for n, one in zip((len(a), len(b)), tests, strict=True)
    )
    runs = [RunFolder(Path("run"), {}, *files) for files in zip(scores, (a, b), strict=True)]
    return compare_runs(runs, fail_if_worse=True, margin=margin)[0]


def right(test, n, but=()):
    return [line(test, key, key not in but) for key in range(n)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    out = tmp_path_factory.mktemp("gate")
    return {lost: lettered_run(out, f"lost{lost}", [WRONG] * lost + [RIGHT] * (40 - lost)) for lost in (0, 5, 6, 20)}


def test_only_a_real_regression_exits_with_1_and_only_with_the_flag(runs):
    assert "FAIL: B lost 15.0 points" in devicemark("compare", runs[0], runs[6], "--fail-if-worse", code=1).stdout
    passed = devicemark("compare", runs[0], runs[5], "--fail-if-worse").stdout
    assert "PASS" in passed and "could have shown, with 5 of them changed, in points: 15.0" in passed
    devicemark("compare", runs[20], runs[0], "--fail-if-worse")
    assert as_json("compare", runs[0], runs[20])["gate"] is None
    assert as_json("compare", runs[0], runs[20], "--fail-if-worse", code=1)["gate"]["composite"]["loss"] == 0.5
    assert devicemark("compare", runs[0], runs[20], "--fail-if-worse", "--markdown", code=1).stdout.startswith("**FAIL")


def test_a_margin_allows_a_loss(runs):
    devicemark("compare", runs[0], runs[20], "--fail-if-worse", "--margin", 10, code=1)
    gate = as_json("compare", runs[0], runs[20], "--fail-if-worse", "--margin", 40)["gate"]
    assert gate["margin"] == 0.4 and gate["composite"]["smallest_loss_shown"] > 0.5


def test_a_margin_that_means_nothing_is_refused(runs):
    assert "--fail-if-worse" in refusal("compare", runs[0], runs[5], "--margin", 2)
    for margin in ("-1", "100", "nan", "inf"):
        assert "from 0 to" in refusal("compare", runs[0], runs[5], "--fail-if-worse", "--margin", margin)


def test_each_of_several_runs_is_gated(runs):
    result = as_json("compare", runs[0], runs[5], runs[20], "--fail-if-worse", code=1)
    assert [run["against_first"]["gate"]["failed"] for run in result["runs"][1:]] == [False, True]
    assert result["gate"]["verdict"] == "FAIL: against lost0, the gate fails lost20."


@pytest.mark.parametrize("margin", [0, 5, 20])
def test_the_smallest_loss_shown_is_the_smallest_that_fails(margin):
    base = right("own", 50)
    least = next(lost for lost in range(51) if gated(base, right("own", 50, range(lost)), margin).failed)
    assert gated(base, base, margin).composite.smallest_loss_shown == least / 50


def test_with_one_test_it_is_mcnemars():
    for lost, won in itertools.product(range(16), range(6)):
        gate = gated(right("own", 30, range(won)), right("own", 30, range(won, won + lost)))
        assert gate.failed == (lost > won and mcnemar_p(lost, won) < 0.05), (lost, won)


def test_uneven_changes_have_the_chances_of_every_toss_counted():
    sizes = np.array([128, 128, 90, 64, 64, 64, 31, 7, 7, 1])
    tosses = np.array(list(itertools.product((-1, 1), repeat=len(sizes)))) @ sizes
    for chance in (0.025, 0.005):
        rare = min(loss for loss in set(tosses) if np.mean(tosses >= loss) <= chance)
        assert edge_of_chance(sizes, chance) == (max(tosses[tosses < rare]), rare)
    assert edge_of_chance(sizes, 0.0005) is None


def test_instructions_lost_in_prompts_that_already_failed_are_a_regression():
    a, b = ([line("ifeval", key, followed) for key in range(20)] for followed in ([True, False], [False, False]))
    gate = gated(a, b)
    assert gate.failed and gate.composite.loss == 0.25


def test_a_gain_in_one_test_does_not_hide_the_collapse_of_another():
    result = compared(
        right("refunds", 20) + right("tone", 20, range(15)), right("refunds", 20, range(15)) + right("tone", 20)
    )
    assert result.gate.composite.loss == 0
    assert gate_verdict(result, result.gate).startswith("FAIL: B lost 75.0 points in refunds,")


def test_a_whole_small_test_that_breaks_fails_whatever_the_others_do():
    others = [right(name, 11, range(3)) for name in "bcde"]
    better = [right("b", 11), *others[1:]]
    assert gated(sum(others, right("a", 6)), sum(better, right("a", 6, range(6)))).failed
    for size in (3, 4, 5):
        rest = right("rest", 20, range(6)) if size > 3 else []
        assert gated(right("few", size) + rest, right("few", size, range(size)) + rest).failed
    assert gated(right("own", 200), right("own", 5, range(5))).failed


def test_the_words_and_the_exit_code_are_one_decision():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(60):
        sizes = {name: int(rng.integers(6, 25)) for name in "abc"[: rng.integers(1, 4)]}
        a = [line(name, key, key < 6 or rng.random() < 0.8) for name, size in sizes.items() for key in range(size)]
        b = [one | {"correct": bool(rng.random() < 0.65)} for one in a]
        try:
            result = compared(a, b)
        except api.DevicemarkError:
            continue
        verdicts = [verdict(one) for one in (result.composite, *result.tests.values())]
        assert result.gate.failed == any("is worse" in one and "more than chance" in one for one in verdicts)
        outcomes.add(result.gate.failed)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("a", "b", "margin", "why"),
    [
        (right("own", 200), right("own", 5), None, "too few for any loss"),
        (right("own", 99, range(96)), right("own", 99, range(99)), None, "too few for any loss"),
        (right("own", 99, range(99)), right("own", 99), None, "too few for any loss"),
        (right("own", 20), right("own", 20, range(20)), 90, "beyond the margin"),
        (right("own", 20) + right("tone", 20), right("own", 20), None, "no item of tone"),
        (right("own", 99) + right("tone", 2), right("own", 99) + right("tone", 2, range(2)), None, "from 100.0 to 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_gate_that_could_not_have_failed_does_not_pass(a, b, margin, why):
    with pytest.raises(api.DevicemarkError, match=why):
        gated(a, b, margin)


def test_a_small_tests_smallest_loss_shown_is_the_smallest_that_fails():
    base = right("few", 6) + right("rest", 40)
    least = next(lost for lost in range(7) if gated(base, right("few", 6, range(lost)) + right("rest", 40)).failed)
    assert gated(base, base).tests["few"].smallest_loss_shown == round(least / 6, 4) < 1


def test_a_test_that_had_little_to_lose_does_not_stop_the_gate():
    assert not gated(
        right("own", 40) + right("hard", 40, range(39)), right("own", 40) + right("hard", 40, range(40))
    ).failed


def test_a_pass_on_some_of_the_items_says_so():
    result = compared(right("own", 40), right("own", 10))
    assert gate_verdict(result, result.gate).startswith("PASS: on the 10 items that both have")


def test_a_folder_that_hides_losses_exits_with_2(runs, tmp_path):
    cut, older = (shutil.copytree(runs[20], tmp_path / name) for name in ("cut", "older"))
    write_rows(cut / "items.jsonl", read_rows(cut / "items.jsonl")[20:])
    assert "does not recompute" in refusal("compare", runs[0], cut, "--fail-if-worse")
    edit_json(older / "setup.json", scoring_version="devicemark-3")
    assert "devicemark score" in refusal("compare", older, runs[20], "--fail-if-worse")
    replies = [{"key": key, "reply": RIGHT} for key in range(20, 40)]
    battery = runs[0].parent / "questions.jsonl"
    holed = api.score(replies, battery=battery, missing_as_wrong=True, name="holed", out=tmp_path)
    assert "lacks 20 replies" in refusal("compare", holed.path, runs[20], "--fail-if-worse")


def floored(out, name, floors, replies, **options):
    (out / "suite.csv").write_text("test,key,prompt,gold,must_pass,min_score\n" + floors)
    rows = [{"key": key, "reply": reply} for key, reply in replies.items()]
    return api.score(rows, battery=out / "suite.csv", name=name, out=out, **options).path


def test_floors_fail_a_run_whatever_the_base_did_and_let_a_few_items_pass(tmp_path):
    floors = "safety,a,A?,x,yes,\ntone,b,B?,x,,50%\ntone,c,C?,x,,\n"
    base = floored(tmp_path, "base", floors.replace("yes", "").replace("50%", ""), {"a": "y", "b": "x", "c": "x"})
    for name, code, said in [("xxy", 0, "meets its floors"), ("yxx", 1, "must pass: safety a"), ("xyy", 1, "of 50")]:
        run = floored(tmp_path, name, floors, dict(zip("abc", name, strict=True)))
        devicemark("export", run, "--no-text", "--out", tmp_path / "copies")
        for one in (run, tmp_path / "copies" / name):
            assert said in devicemark("compare", base, one, "--fail-if-worse", code=code).stdout
    devicemark("verify", run, "--battery", tmp_path / "suite.csv")
    floored(tmp_path, "first", "t,b,B?,x,,\nsafety,a,A?,x,yes,\n", {"a": "x", "b": "x"})
    assert {item["key"] for item in api.prompts(tmp_path / "suite.csv", limit=1)} == {"a", "b"}


@pytest.mark.parametrize(
    ("cells", "why"), [(("0.8", ""), "such as 80%"), (("101", ""), "0 to 100"), (("80", "70"), "Keep one")]
)
def test_a_least_score_that_is_ambiguous_is_refused(cells, why, tmp_path):
    with pytest.raises(api.DevicemarkError, match=why):
        floored(tmp_path, "run", "t,a,A?,x,,{}\nt,b,B?,x,,{}\n".format(*cells), {})


def test_runs_that_cannot_be_paired_exit_with_2(runs, tmp_path):
    other = floored(tmp_path, "other", "t,a,A?,x,,\n", {"a": "x"})
    assert "different batteries" in refusal("compare", runs[0], other, "--fail-if-worse")
    assert "other cannot be set against lost0" in refusal("compare", runs[0], runs[5], other, "--fail-if-worse")
    apart = lettered_run(tmp_path, "apart", [RIGHT] * 40)
    write_rows(apart / "items.jsonl", [line | {"key": f"x{line['key']}"} for line in read_folder(apart).items])
    assert "no item in common" in refusal("compare", runs[0], apart, "--fail-if-worse")


def test_simulated_false_alarms_are_rare_and_a_real_loss_is_caught():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools/simulate_gate.py"))
    rate, batteries, cases = tool["failure_rate"], tool["BATTERIES"], tool["CASES"]
    for case in ("no loss", "a loss of 3, margin 3"):
        assert rate(batteries["120 items, five uneven tests"], cases[case], 200) <= 0.05
    assert rate(batteries["30 items, five small tests"], cases["no loss, coin tosses"], 200) <= 0.05
    assert rate(batteries["596 items, three tests"], cases["a loss of 15"], 10) == 1
