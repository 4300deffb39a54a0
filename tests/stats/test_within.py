import json

import pytest
from support.boards import report, timed_run
from support.commands import as_json, devicemark, read_rows, refusal, write_rows

import devicemark as api
from devicemark.core.metrics import Depth, Measurement
from devicemark.report.formats import decimal, percent, points, signed
from devicemark.stats.latency import SpeedModel, times_on


@pytest.fixture
def runs(tmp_path):
    """At 10 tokens a second, the slow one's replies take about 2, 4, ... 80 seconds, and the quick one's 1."""
    return timed_run(tmp_path, "slow", 40, lambda nth: 20 * (nth + 1)), timed_run(tmp_path, "quick", 30, lambda _: 10)


def test_a_late_answer_counts_as_wrong_and_every_field_is_kept(runs):
    plain, within = as_json("compare", *runs), as_json("compare", *runs, "--within", 21, "--on", " pixel  9")
    assert within.keys() == plain.keys() | {"within"} and api.compare(*runs, within="21s") == within
    assert (plain["composite"]["a"], within["composite"]["a"], within["composite"]["b"]) == (1, 0.25, 0.75)
    assert within["causes"]["late"] == {"a": 30, "b": 0, "difference": 0.75}
    assert [(one["times"], one["in_time"]) for one in within["within"]["runs"]] == [
        ("estimated", 10),
        ("estimated", 40),
    ]
    assert "estimated from reported speeds" in devicemark("compare", *runs, "--within", "1m").stdout
    devicemark("compare", *runs, "--fail-if-worse", code=1)
    devicemark("compare", *runs, "--fail-if-worse", "--within", 21)


def test_a_lone_run_is_set_against_itself_with_no_limit(runs):
    composite = as_json("compare", runs[0], "--within", 41)["composite"]
    assert (composite["a"], composite["b"], composite["is_clear"]) == (1, 0.5, True)
    assert "two runs or more" in refusal("compare", runs[0])


def test_a_run_with_no_speed_is_named_and_never_taken_to_be_in_time(runs, tmp_path):
    other = timed_run(tmp_path, "other", 40, lambda _: 10, device="iPhone")
    shown = as_json("compare", other, *runs, "--within", 21, "--on", "Pixel 9")
    assert [one["name"] for one in shown["runs"]] == ["slow", "quick"] and shown["within"]["left_out"] == ["other"]
    for words in ([runs[0], other], [*runs, other, "--fail-if-worse"]):
        assert "other has no speed on Pixel 9" in refusal("compare", *words, "--within", 21, "--on", "Pixel 9")
    assert "'Pixel 9', 'iPhone'. Choose one" in refusal("compare", *runs, other, "--within", 21)
    assert "Give --on one of 'Pixel 9'" in refusal("compare", *runs, "--within", 21, "--on", "Pixel 8")
    uncounted = timed_run(tmp_path, "uncounted", 40, lambda _: None)
    assert "does not count its replies' tokens" in refusal("compare", runs[0], uncounted, "--within", 21)


@pytest.mark.parametrize("limit", ["0", "-1", "nan", "inf", "soon", "1,5"])
def test_a_limit_that_is_no_time_is_refused(limit, runs):
    assert "Give a number of seconds above 0" in refusal("compare", *runs, "--within", limit)


def test_a_measured_time_comes_before_an_estimate_but_only_on_its_own_device(runs):
    setup = json.loads((runs[0] / "setup.json").read_text())
    (runs[0] / "setup.json").write_text(json.dumps(setup | {"device": "Pixel 9"}))
    write_rows(runs[0] / "items.jsonl", [row | {"seconds": 21.0} for row in read_rows(runs[0] / "items.jsonl")])
    report(runs[0], "iPhone", 10, 100, "--prefill", 1000)
    for device, limit, expected in (("Pixel 9", 21, 40), ("Pixel 9", 20.99, 0), ("iPhone", 21, 10)):
        [one] = as_json("compare", runs[0], "--within", limit, "--on", device)["within"]["runs"]
        assert (one["times"], one["in_time"]) == ("measured" if device == "Pixel 9" else "estimated", expected)


def test_a_late_reply_loses_its_instructions_too(small_run):
    report(small_run, "Slow", 0.001, 1)
    [before, after] = (as_json("compare", small_run, "--within", 1)["tests"]["ifeval"][side] for side in "ab")
    assert before > after == 0


def test_steps_and_prompts_slow_down_with_depth():
    def at(tokens, prefill, decode):
        speeds = {"prefill_tokens_per_second": prefill, "decode_tokens_per_second": decode}
        return {"prompt_tokens": tokens, "decoded_tokens": 0} | speeds

    model = SpeedModel([Measurement(device="", source="", depths=[Depth(**at(1100, 50, 5))], **at(100, 100, 10))])
    # With no decoded tokens stated, the first figure is at 100 + 256 / 2.
    assert model.seconds(100, 1) == pytest.approx(1) and model.seconds(100, 101) == pytest.approx(11)
    assert model.seconds(1100, 1) == pytest.approx(22) and model.seconds(2100, 1) == pytest.approx(43)
    assert model.seconds(1099, 2) - model.seconds(1099, 1) == pytest.approx(0.2)
    assert model.seconds(1971, 2) - model.seconds(1971, 1) == pytest.approx(0.3)
    assert model.seconds(100, 101, inserted=100) == pytest.approx(1 + 2.1)


def test_with_no_prefill_speed_a_prompt_is_timed_as_slowly_as_it_could_be(runs):
    report(runs[1], "Other", 10, 100)
    quick, slow = (times_on(api.load(runs[1]), device) for device in ("Pixel 9", "Other"))
    assert quick.seconds[0] < 1.1 and slow.seconds[0] > 3 and not slow.has_prefill


def test_a_half_is_rounded_as_in_a_spreadsheet():
    assert [percent(0.0625), points(0.5465), signed(-0.5465), decimal(2.675, 2)] == ["6.3%", "54.7", "-54.7", "2.68"]
