"""No reply is generated twice, and none is taken that something else decided."""

import json

import pytest
from support.commands import as_json, devicemark, edit_json, read_rows, recompute, refusal, write_rows
from support.scripted import Script
from support.thinker import BATTERY, CAP

import devicemark as api

ROWS = [{"prompt": f"Q{number}?", "gold": "yes"} for number in range(12)]


@pytest.fixture
def script(monkeypatch):
    return Script({f"Q{number}?": (f"Hm {number}.", "yes") for number in range(13)}).install(monkeypatch)


@pytest.fixture
def run(script, tmp_path):
    """Returns the folder, and the prompts that were generated for it."""

    def run(rows=ROWS, model="m.script", **options):
        script.asked = []
        battery = write_rows(tmp_path / "b.jsonl", rows)
        folder = api.run(model, battery=battery, **{"max_tokens": 64, "out": tmp_path / "runs"} | options)
        return folder, [question for question, _ in script.asked]

    return run


def test_a_growing_run_generates_each_reply_once_and_equals_one_made_at_once(run, tmp_path):
    steps = [run(limit=limit) for limit in (3, 8, None)]
    whole, asked = run(out=tmp_path / "other")
    assert [one for _, part in steps for one in part] == asked and len(asked) == 12
    grown = steps[-1][0]
    assert (grown.items, grown.scores, grown.setup["reused_items"]) == (whole.items, whole.scores, 8)
    for folder, _ in steps[:2]:
        (folder.path / "journal.jsonl").unlink()
    assert api.verify(grown, battery=tmp_path / "b.jsonl")["gaps"] == [] and "AGREE" in recompute(grown.path)
    said = devicemark(
        "run",
        "--model",
        "m.script",
        "--battery",
        tmp_path / "b.jsonl",
        "--max-tokens",
        64,
        "--out",
        tmp_path / "runs",
        "--limit",
        5,
    )
    assert "Reused from other runs: 5 replies." in said.stdout


def test_an_edited_battery_costs_only_what_is_new_and_the_old_run_is_kept(run, tmp_path):
    old, _ = run()
    name = old.name
    edited = [{"prompt": "Q12?", "gold": "yes"}, ROWS[0] | {"gold": "no"}, *ROWS[1:]]
    new, asked = run(edited)
    assert (asked, new.name) == (["Q12?"], name) and old.name != name and api.load(old.path).items == old.items
    assert [row["correct"] for row in new.items] == [True, False, *[True] * 11]
    result = api.compare(old, new, fail_if_worse=True)
    assert (result["n"], result["identical_replies"], result["gate"]["failed"]) == (11, 11, False)
    assert any("battery was edited" in note for note in result["notes"])


def test_the_gate_sees_a_loss_on_the_questions_that_both_batteries_have(run, script):
    base, _ = run()
    script.other_replies = {("worse.script", row["prompt"]): ("", "no") for row in ROWS}
    candidate, _ = run([{"prompt": "Q12?", "gold": "yes"}, *ROWS], "worse.script")
    assert "FAIL" in devicemark("compare", base.path, candidate.path, "--fail-if-worse", code=1).stdout
    other, _ = run([{"prompt": "Q12?", "gold": "yes"}], name="other")
    assert "different batteries" in refusal("compare", base.path, other.path)


def test_an_unfinished_run_of_another_battery_lends_too(run, script):
    script.faults = {"Q3?": "no luck"}
    with pytest.raises(api.RunStopped):
        run(name="first")
    script.faults = {}
    assert run(ROWS[::-1], name="second")[1] == ["Q3?"]


@pytest.mark.parametrize("rows", [ROWS, ROWS[::-1]], ids=["same battery", "edited"])
def test_a_journal_without_hashes_lends_by_its_prompts(rows, run):
    first, _ = run(name="first")
    lines = read_rows(first.path / "journal.jsonl")
    write_rows(
        first.path / "journal.jsonl", [{k: v for k, v in line.items() if k != "request_sha256"} for line in lines]
    )
    assert run(rows, name="second", thinking="off")[1] == []
    assert len(run(rows, name="third", system="Be brief.")[1]) == 12


@pytest.mark.parametrize(
    "other",
    [
        {"model": "n.script"},
        {"thinking": "on"},
        {"max_tokens": 63},
        {"system": "Be brief."},
        {"rows": [row | {"system": "Be brief."} for row in ROWS]},
        {"no_reuse": True},
    ],
    ids=lambda other: next(iter(other)),
)
def test_nothing_is_lent_that_something_else_decided(other, run):
    run(name="first")
    folder, asked = run(name="second", **other)
    assert (len(asked), folder.setup["reused_items"]) == (12, 0)


def test_another_device_lends_nothing_and_nor_does_a_folder_that_was_resumed_on_one(run, script):
    first, _ = run(name="first")
    edit_json(first.path / "setup.json", arithmetic=first.setup["arithmetic"] | {"device": "NVIDIA L4"})
    write_rows(first.path / "journal.jsonl", read_rows(first.path / "journal.jsonl")[:5])
    (first.path / "scores.json").unlink()
    assert len(run(name="second", limit=2)[1]) == 2
    assert len(run(name="first")[1]) == 7
    assert len(run(name="third")[1]) == 10


def test_a_budget_lends_its_cut_replies_only_to_the_same_budget(run):
    run(thinking="on", thinking_budget=9, limit=4)
    same, asked = run(thinking="on", thinking_budget=9, limit=6)
    assert (same.setup["reused_items"], len(set(asked))) == (4, 2) and all(row["thought_cut"] for row in same.items)
    free, asked = run(thinking="on", limit=6)
    assert len(asked) == 6 and not any(row["thought_cut"] for row in free.items)
    uncut, asked = run(thinking="on", thinking_budget=40, limit=6)
    assert asked == [] and [row["thinking"] for row in uncut.items] == [row["thinking"] for row in free.items]


def test_no_reuse_replaces_a_folder_of_reused_replies_and_still_resumes(run):
    run(limit=5)
    reused, _ = run()
    fresh, asked = run(no_reuse=True)
    assert len(asked) == 12 and api.load(reused.path).setup["reused_items"] == 5 and reused.path != fresh.path
    assert run(no_reuse=True)[1] == []


def test_on_the_engine_a_grown_run_equals_one_made_at_once_and_the_plain_path_takes_nothing_from_it(thinkers, tmp_path):
    options = {
        "battery": write_rows(tmp_path / "b.jsonl", BATTERY[1:3] + BATTERY[:1]),
        "max_tokens": CAP,
        "thinking": "on",
    }
    api.run(thinkers / "plain", limit=2, out=tmp_path / "a", **options)
    grown, whole = (api.run(thinkers / "plain", out=tmp_path / out, **options) for out in "ab")
    assert (grown.items, grown.scores, grown.setup["reused_items"]) == (whole.items, whole.scores, 2)
    assert api.run(thinkers / "plain", out=tmp_path / "a", name="p", plain=True, **options).setup["reused_items"] == 0


def test_a_likelihood_suite_grows_and_stops_at_a_time_limit(thinkers, tmp_path):
    small = api.run(thinkers / "plain", battery="arith-fresh", limit=5, out=tmp_path)
    large = api.run(thinkers / "plain", battery="arith-fresh", limit=20, out=tmp_path, time_limit="1h")
    assert large.setup["reused_items"] == 5 and all(row in large.items for row in small.items)
    assert len(large.items) == 20 and as_json("verify", large.path)["sound"]
    assert "request_sha256" not in json.dumps(large.items)
