"""A folder in the replica's format is read for what it means, however another tool spelt it."""

import json
import shutil

import pytest
from support.commands import as_json, deviations, devicemark, edit_json, read_rows, refusal, write_rows
from support.thinker import BATTERY

import devicemark as api
from devicemark.store.folder import read_folder


@pytest.fixture
def theirs(tmp_path):
    battery = write_rows(tmp_path / "battery.jsonl", BATTERY[1:3])
    reply = {"thinking": "Hm.", "answer": "\\boxed{B}", "generated_tokens": 9, "capped": False}
    replies = write_rows(tmp_path / "replies.jsonl", [row | reply for row in BATTERY[1:3]])
    folder = api.score(replies, name="theirs", battery=battery, thinking="on", out=tmp_path).path
    (folder / "setup.json").write_text('{"thinking": true}')
    (folder / "journal.jsonl").unlink()
    return folder


def edit_rows(folder, **fields):
    write_rows(folder / "items.jsonl", [row | fields for row in read_rows(folder / "items.jsonl")])


def assert_is_a_sound_full_run(folder):
    devicemark("verify", folder, "--battery", folder.with_name("battery.jsonl"))
    [row] = as_json("board", folder, "--out", folder.with_name("site"))["rows"]
    assert (row["composite"], row["median_tokens"], row["rank"]) == (0.5, 9, 1)
    assert as_json("compare", folder, folder)["a"]["lost_to_thinking"] == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"generated_tokens": 9.0, "content_chars": 9.0, "thinking_chars": 3.0},
        {"content_chars": None, "prompt_chars": None, "thought_unclosed": None, "timed_out": None, "group": None},
        {"doc_hash": 5, "ended_by_runtime": "no", "\ud800": 1},
    ],
    ids=ascii,
)
def test_rows_with_floats_nulls_or_fields_of_their_own(fields, theirs):
    edit_rows(theirs, **fields)
    assert_is_a_sound_full_run(theirs)


def test_figures_with_floats_or_fields_of_their_own(theirs):
    test = json.loads((theirs / "scores.json").read_text())["tests"]["mmlu_pro"]
    test |= {"n": 2.0, "max_tokens": 4096.0, "by": {"law": 0.5}, "floor": 0.1}
    edit_json(theirs / "scores.json", n=2.0, index=3, tests={"mmlu_pro": test})
    edit_json(theirs / "setup.json", max_tokens=4096.0)
    assert_is_a_sound_full_run(theirs)


@pytest.mark.parametrize("cap", ["4096", {"math": 4096}])
def test_a_cap_that_is_no_number_is_read_from_the_figures(cap, theirs):
    edit_json(theirs / "setup.json", max_tokens=cap)
    assert read_folder(theirs).config.max_tokens == 4096


def test_runs_on_other_prompts_are_never_ranked_together(theirs, tmp_path):
    hinted = shutil.copytree(theirs, tmp_path / "hinted")
    edit_rows(hinted, prompt="The answer is B.")
    assert [row["tied"] for row in as_json("board", theirs, hinted, "--out", tmp_path / "site")["rows"]] == [False] * 2
    assert "differ in the prompts" in refusal("compare", theirs, hinted)


def test_replies_to_other_prompts_stay_a_partial_run_when_scored_again(reference, tmp_path):
    folder = shutil.copytree(reference / "cases/reference_run", tmp_path / "run", copy_function=shutil.copyfile)
    first, *rest = read_rows(folder / "items.jsonl")
    write_rows(folder / "items.jsonl", [first | {"prompt": first["prompt"] + " Here is a hint."}, *rest])
    assert deviations(api.score(folder, out=tmp_path / "again")) == ["1 prompt not the battery's"]
