"""--until-decided and --time-limit, on the scripted runtime."""

import random
import re
import time

import pytest
from support.commands import as_json, deviations, devicemark, journal_length, recompute, refusal, write_rows
from support.scripted import Script
from support.thinker import BATTERY, CAP

import devicemark as api
from devicemark.batteries import load_battery
from devicemark.engine.scheduler import Scheduler
from devicemark.store import journal

SIZE = 120
PROMPTS = [f"Q{number}?" for number in range(SIZE)]
# The share of the items that each model gets right. A better model is right wherever a worse one is.
SKILL = {"good": 0.9, "twin": 0.9, "near": 0.87, "fair": 0.65, "poor": 0.1}


@pytest.fixture
def script(monkeypatch):
    script, rng = Script(dict.fromkeys(PROMPTS, ("Hm.", "no"))), random.Random(0)
    hardness = {prompt: rng.random() for prompt in PROMPTS}
    script.other_replies = {
        (f"{model}.script", prompt): ("Hm.", "yes")
        for model in SKILL
        for prompt in PROMPTS
        if hardness[prompt] < SKILL[model]
    }
    return script.install(monkeypatch)


@pytest.fixture
def battery(tmp_path):
    rows = [{"test": "ab"[nth % 2], "prompt": prompt, "gold": "yes"} for nth, prompt in enumerate(PROMPTS)]
    return write_rows(tmp_path / "b", rows)


@pytest.fixture
def command(script, battery, tmp_path):
    def command(*models, out="runs"):
        named = [word for model in models for word in ("--model", f"{model}.script")]
        return ["run", *named, "--battery", battery, "--out", tmp_path / out]

    return command


@pytest.fixture
def row(tmp_path):
    return lambda model, out="runs": api.load(tmp_path / out / f"{model}.script__b")


@pytest.fixture
def clock(script, monkeypatch):
    """Each reply takes a minute, up to when it is journalled."""
    real, append, written = time.monotonic, journal.append, []
    monkeypatch.setattr(journal, "append", lambda *given: (append(*given), written.append(1)))
    monkeypatch.setattr("time.monotonic", lambda: real() + 60 * len(written))


def test_worse_rows_stop_one_by_one_and_each_is_a_sound_folder_that_compare_agrees_with(command, row, script, battery):
    said = devicemark(*command("poor", "good", "fair"), "--until-decided").stdout
    poor, fair, good = map(row, ("poor", "fair", "good"))
    assert len(poor.items) == 24 < len(fair.items) == len(good.items) < SIZE
    assert f"Decided after {len(good.items)} items: good.script__b is the best." in said
    assert f"saved {3 * SIZE - len(script.asked)} of 360 replies" in said
    assert deviations(poor) == ["stopped after 24 of 120 items, because of its scores so far"]
    # One batch for each model, which was kept while the others had their turns.
    assert [size for _, size in script.calls] == [SIZE] * 3 and script.open_calls == 0
    for run in (poor, good):
        assert "AGREE" in recompute(run.path) and api.verify(run, battery=battery)["gaps"] == []
    compared = api.compare(good, fair)
    assert compared["composite"]["is_clear"] and any("not fixed beforehand" in note for note in compared["notes"])
    fixed = [
        api.run(f"{one}.script", battery=battery, limit=len(good.items), out=good.path.parent)
        for one in ("good", "fair")
    ]
    (low, high), (fixed_low, fixed_high) = compared["composite"]["ci"], api.compare(*fixed)["composite"]["ci"]
    assert fixed[0].items == good.items and low < fixed_low < fixed_high < high
    board = as_json("board", good.path, fair.path, "--out", good.path.parent / "site")["rows"]
    assert all(one["rank"] is None and "because of its scores" in one["partial"] for one in board)


@pytest.mark.slow
def test_the_same_command_decides_the_same_and_a_later_one_extends_a_row(command, row, script, battery):
    first = devicemark(*command("poor", "good"), "--until-decided").stdout
    asked = len(script.asked)
    again = devicemark(*command("poor", "good"), "--until-decided").stdout
    assert re.findall("Decided.*", first) == re.findall("Decided.*", again) and len(script.asked) == asked
    devicemark(*command("poor"))
    devicemark(*command("poor", out="other"))
    assert len(script.asked) == asked + SIZE - 24 + SIZE
    assert (row("poor").items, row("poor").scores) == (row("poor", "other").items, row("poor", "other").scores)
    assert deviations(row("poor")) == [] and "--limit" not in row("poor").setup["command"]
    assert api.verify(row("poor"), battery=battery)["status"] == "sound"
    devicemark(*command("poor", "good"), "--until-decided")
    assert len(row("poor").items) == SIZE


@pytest.mark.parametrize("wrong_end_first", [True, False])
@pytest.mark.slow
def test_replies_that_end_out_of_order_cannot_bias_the_decision(wrong_end_first, command, row, script):
    """A rule that judged the replies as they came would find one twin far worse than the other."""

    def by_length(requests):
        model, questions = (
            script.calls[-1][0],
            [bytes(one.prompt).decode().split(": ")[1].split("\0")[0] for one in requests],
        )
        is_right = {
            one: (model, question) in script.other_replies for one, question in zip(requests, questions, strict=True)
        }
        return sorted(requests, key=lambda one: is_right[one] == ((model == "good.script") == wrong_end_first))

    expected = [
        devicemark(*command("good", other, out=f"in-order-{other}"), "--until-decided").stdout
        for other in ("twin", "fair")
    ]
    script.ending_order = by_length
    found = [devicemark(*command("good", other, out=other), "--until-decided").stdout for other in ("twin", "fair")]
    assert [re.findall(".*ecided.*", one) for one in found] == [re.findall(".*ecided.*", one) for one in expected]
    assert "Not decided: the items ran out" in found[0] and "good.script__b is the best" in found[1]


@pytest.mark.slow
def test_a_tie_ends_within_the_margin_and_otherwise_says_what_would_settle_it(command, row):
    said = devicemark(*command("good", "twin"), "--until-decided", "--margin", 15).stdout
    assert "are within 15 points of each other" in said and 24 < len(row("twin").items) < SIZE
    assert "no likely number of items" in devicemark(*command("good", "twin"), "--until-decided").stdout
    said = devicemark(*command("good", "near"), "--until-decided").stdout
    assert re.search(r"About \d+ more items would probably settle it", said) and deviations(row("near")) == []


@pytest.mark.slow
def test_models_that_do_not_fit_together_take_turns_with_no_reply_lost(command, row, script, monkeypatch):
    devicemark(*command("good", "fair", out="together"), "--until-decided")
    monkeypatch.setattr("devicemark.support.machine.available_memory", lambda: 0)
    script.calls, script.asked = [], []
    devicemark(*command("good", "fair"), "--until-decided")
    assert row("fair").items == row("fair", "together").items
    assert sum(size for _, size in script.calls) == len(script.asked) < 2 * SIZE


def test_the_rows_of_one_model_share_one_batch(command, script, tmp_path):
    said = devicemark(*command("good"), "--thinking", "both", "--until-decided", "--margin", 20).stdout
    assert "within 20 points" in said and script.calls == [("good.script", 2 * SIZE)]


def test_a_failure_stops_a_race_and_is_never_a_loss(command, row, script, battery, tmp_path):
    third = load_battery(str(battery)).order.ids[2]
    script.faults = {PROMPTS[int(third[1]) - 1]: "no luck"}
    assert "no luck" in devicemark(*command("poor", "good"), "--until-decided", code=3).stderr
    assert not list(tmp_path.glob("runs/*/scores.json")) and len(script.asked) == 3
    script.faults = {}
    assert "good.script__b is the best" in devicemark(*command("poor", "good"), "--until-decided").stdout


def test_a_time_limit_ends_with_folders_of_the_same_first_items_and_carries_on(command, row, script, clock, battery):
    devicemark(*command("good", "fair"), "--time-limit", "1h")
    good, fair = row("good"), row("fair")
    assert len(script.asked) == 60 and len(good.items) == len(fair.items) == 30
    assert deviations(good) == ["stopped after 30 of 120 items, at a time limit"]
    assert {(one["test"], one["key"]) for one in good.items} == set(load_battery(str(battery)).order.first(30))
    assert api.compare(good, fair)["sequential_level"] is None and api.verify(good, battery=battery)["gaps"] == []
    assert [one["state"] for one in as_json("status", good.path.parent)["runs"]] == ["stopped early"] * 2
    devicemark(*command("good"), "--time-limit", "30 min")
    assert len(row("good").items) == 60 == journal_length(good.path)


def test_a_time_limit_scores_no_reply_after_a_gap_and_keeps_them(command, row, script, clock, tmp_path):
    script.ending_order = lambda requests: requests[::-1]
    assert "before the first item" in devicemark(*command("good"), "--time-limit", "2m", code=3).stderr
    assert journal_length(tmp_path / "runs/good.script__b") == 2
    devicemark(*command("good"), "--time-limit", "10m")
    assert 3 <= len(row("good").items) <= journal_length(tmp_path / "runs/good.script__b") == 12


def test_a_race_that_runs_out_of_time_says_so(command, row, clock):
    said = devicemark(*command("good", "near"), "--until-decided", "--time-limit", "1h").stdout
    assert "Not decided: the time ran out. After 24 items" in said or "the time ran out. After 30 items" in said
    assert "at a time limit" in deviations(row("near"))[0] and api.compare(row("good"), row("near"))["sequential_level"]


def test_an_item_that_must_pass_is_in_a_run_that_stopped_early(script, clock, tmp_path):
    rows = [{"prompt": prompt, "gold": "yes", "must_pass": prompt == "Q77?"} for prompt in PROMPTS]
    battery = write_rows(tmp_path / "b", rows)
    run = api.run("good.script", battery=battery, out=tmp_path, time_limit="5m")
    assert "Q77?" in [one["prompt"] for one in run.items] and len(run.items) == 5
    assert api.verify(run, battery=battery)["status"] == "sound"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--until-decided"], "needs two rows"),
        (["--margin", 2], "Give both"),
        *((["--time-limit", text], "with its unit") for text in ("90", "0h", "soon", "1h30", "1:30")),
    ],
)
def test_bad_stop_options_are_refused_before_any_work(words, cause, command, script):
    assert cause in refusal(*command("good"), *words) and script.asked == []


@pytest.mark.slow
def test_two_engines_share_the_memory_and_give_the_replies_that_each_gives_alone(thinkers, tmp_path, monkeypatch):
    monkeypatch.setattr("devicemark.engine.engine.free_bytes", lambda device: 2**30)
    real, capacities = Scheduler.run, []
    monkeypatch.setattr(Scheduler, "run", lambda self: capacities.append(self.limits.cache_tokens) or real(self))
    rows = [BATTERY[1 + nth % 2] | {"key": nth} for nth in range(40)]
    words = [
        "run",
        "--model",
        thinkers / "plain",
        "--model",
        thinkers / "special",
        "--thinking",
        "both",
        "--max-tokens",
        CAP,
    ]
    words += ["--battery", write_rows(tmp_path / "b", rows)]
    devicemark(*words, "--out", tmp_path / "race", "--until-decided")
    devicemark(*words, "--out", tmp_path / "alone")
    folders = sorted(path.name for path in (tmp_path / "race").iterdir())
    assert len(folders) == 4 and sum(capacities[:2]) == pytest.approx(capacities[2], rel=0.01)
    for name in folders:
        assert api.load(tmp_path / "race" / name).items == api.load(tmp_path / "alone" / name).items
