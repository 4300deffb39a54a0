import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from support.commands import as_json, devicemark, refusal, write_rows
from support.verdicts import RIGHT, WRONG, lettered_run, line

from devicemark.analysis.lineup import compare_runs
from devicemark.analysis.paired import edge_of_chance, mcnemar_p
from devicemark.folder.reader import RunFolder, as_run, read_folder


def gated(a, b, margin=None):
    """From two lists of lines."""
    tests = ({one["test"]: {"n": 1, "acc": 0, "ci": [0, 0]} for one in lines} for lines in (a, b))
    scores = ({"version": "any", "n": 1, "composite": None, "tests": one} for one in tests)
    runs = [as_run(RunFolder(Path("run"), {}, *files)) for files in zip(scores, (a, b), strict=True)]
    return compare_runs(runs, fail_if_worse=True, margin=margin).gate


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
    assert result["gate"]["verdict"] == "FAIL: really worse than lost0: lost20."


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
    gate = gated(
        right("refunds", 20) + right("tone", 20, range(15)), right("refunds", 20, range(15)) + right("tone", 20)
    )
    assert gate.composite.loss == 0 and gate.verdict.startswith("FAIL: B lost 75.0 points in refunds,")


def test_a_test_that_looks_worse_alone_is_named_though_the_gate_passes():
    gate = gated(right("refunds", 20) + right("tone", 20, range(3)), right("refunds", 20, range(6)) + right("tone", 20))
    assert not gate.failed and "refunds looks worse" in gate.warnings[0]


@pytest.mark.parametrize(
    ("a", "b", "warning"),
    [
        (right("own", 5), right("own", 5, range(5)), "No loss could have failed"),
        (right("own", 99, range(96)), right("own", 99, range(99)), "No loss could have failed"),
        (right("own", 99, range(99)), right("own", 99), "No loss could have failed"),
        (right("own", 40), right("own", 10), "only 10 of A's 40 items"),
        (right("own", 10), right("own", 40), "only 10 of B's 40 items"),
        (right("own", 20) + right("tone", 20), right("own", 20), "nothing of tone"),
    ],
)
def test_a_gate_that_saw_too_little_does_not_pass_in_silence(a, b, warning):
    gate = gated(a, b)
    assert not gate.failed and warning in " ".join(gate.warnings)


def test_runs_that_cannot_be_paired_exit_with_2(runs, tmp_path):
    other = lettered_run(tmp_path, "other", [RIGHT] * 39)
    assert "different batteries" in refusal("compare", runs[0], other, "--fail-if-worse")
    assert "other cannot be set against lost0" in refusal("compare", runs[0], runs[5], other, "--fail-if-worse")
    apart = lettered_run(tmp_path, "apart", [RIGHT] * 40)
    write_rows(apart / "items.jsonl", [row.written | {"key": f"x{row.key}"} for row in read_folder(apart).rows])
    assert "no item in common" in refusal("compare", runs[0], apart, "--fail-if-worse")


def test_simulated_false_alarms_are_rare_and_a_real_loss_is_caught():
    tool = runpy.run_path(str(Path(__file__).parents[1] / "tools/simulate_gate.py"))
    rate, batteries, cases = tool["failure_rate"], tool["BATTERIES"], tool["CASES"]
    for case in ("no loss", "a loss of 3, margin 3"):
        assert rate(batteries["120 items, five uneven tests"], cases[case], 200) <= 0.05
    assert rate(batteries["596 items, three tests"], cases["a loss of 15"], 10) == 1
