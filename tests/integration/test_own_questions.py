"""A user's own questions, from a table to a folder that every command takes."""

import contextlib
import json
import os
import re
import subprocess
import sys

import numpy
import pytest
from support.commands import as_json, deviations, devicemark, edit_json, read_rows, recompute, refusal, write_rows
from support.thinker import BATTERY, CAP, SCRIPT

import devicemark as api
from devicemark.batteries import load_battery
from devicemark.core.item import Context
from devicemark.core.messages import conversation
from devicemark.core.options import BatteryOptions, ScoreOptions
from devicemark.inputs.replies_file import read_replies
from devicemark.runner.score import score_replies
from devicemark.support.reporter import Reporter
from devicemark.tasks.math import MathItem

ODD_NAME = "<b>Città</b> | a.by.b\x1b[2J"
QUESTIONS = f"""test,prompt,gold,check,system
Geo,Capital of Hushland?,Hushville,,Hush: be brief.
Geo,Its people?,"98,765",number,
composite,Hush A or B?,B,choice,
{ODD_NAME},Hush as JSON,"{{""hush"": 1}}",json,
"""
REPLIES = """key,reply,seconds,generated_tokens
1,hushville.,0.5,4
2,About 98 765.,1.5,8
3,(A),2.5,2
4,"{""hush"":1}",3.5,6
"""


@pytest.fixture
def scoring(tmp_path):
    def words(replies=REPLIES, name="phone"):
        (tmp_path / "q.csv").write_text(QUESTIONS, "utf-8")
        (tmp_path / "r.csv").write_text(replies, "utf-8")
        return ["score", tmp_path / "r.csv", "--battery", tmp_path / "q.csv", "--name", name, "--out", tmp_path]

    return words


def test_every_command_takes_a_run_of_own_questions(scoring, tmp_path):
    assert "\x1b" not in devicemark(*scoring()).output
    run = api.load(tmp_path / "phone")
    assert {name: test["acc"] for name, test in run.scores["tests"].items()} == {"Geo": 1, "composite": 0, ODD_NAME: 1}
    assert [row["seconds"] for row in run.items] == [0.5, 1.5, 2.5, 3.5]
    said = recompute(run.path)
    assert "AGREE" in said and "a.by.b" in said and "\x1b" not in said
    narrow = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert subprocess.run([sys.executable, run.path / "recompute.py"], env=narrow, capture_output=True).returncode == 0
    assert as_json("verify", run.path, "--battery", tmp_path / "q.csv")["folders"][0]["gaps"] == []
    assert "<b>" not in (run.path / "README.md").read_text("utf-8")

    (run.path / "journal.jsonl").unlink()
    assert api.score(run.path).items == run.items
    devicemark(*scoring(REPLIES.replace("(A)", "(B)"), "better"))
    compared = as_json("compare", run.path, tmp_path / "better")
    assert {name: test["n"] for name, test in compared["tests"].items()} == {"Geo": 2, "composite": 1, ODD_NAME: 1}
    rows = as_json("board", run.path, tmp_path / "better", "--out", tmp_path / "site")["rows"]
    assert [row["composite"] for row in rows] == [1, 0.6667]


@pytest.mark.parametrize(
    "edit", [{"gold": "Other"}, {"check": "contains"}, {"system": "Other"}, {"parsed": "1"}], ids=str
)
def test_verify_sees_a_changed_question(edit, scoring, tmp_path):
    devicemark(*scoring())
    first, *rest = read_rows(tmp_path / "phone/items.jsonl")
    write_rows(tmp_path / "phone/items.jsonl", [first | edit, *rest])
    devicemark("verify", tmp_path / "phone", code=1)
    assert "Geo 1" in devicemark("verify", tmp_path / "phone", "--battery", tmp_path / "q.csv", code=1).stdout


def test_a_copy_without_text_keeps_only_hashes_of_system_prompts_and_no_gold(scoring, tmp_path):
    devicemark(*scoring(), "--system", "Hush, all of you.")
    whole = api.load(tmp_path / "phone")
    assert (whole.setup["system"], whole.items[0]["system"]) == ("Hush, all of you.", "Hush: be brief.")
    devicemark("export", whole.path, "--no-text", "--out", tmp_path / "bare")
    bare = api.load(tmp_path / "bare/phone")
    text = "".join(path.read_text("utf-8") for path in bare.path.iterdir()).lower()
    assert "hush" not in text and "98,765" not in text and "98765" not in text
    assert bare.setup["system_sha256"] != whole.setup["system_sha256"]
    assert [bool(row.get("system_sha256")) for row in bare.items] == [True, False, False, False]
    devicemark("verify", bare.path, "--battery", tmp_path / "q.csv")
    (tmp_path / "q.csv").write_text(QUESTIONS.replace("be brief", "be long"), "utf-8")
    assert (
        "`battery_version` in setup.json is not"
        in devicemark("verify", bare.path, "--battery", tmp_path / "q.csv", code=1).stdout
    )


def test_prompts_gives_each_item_its_system_prompt(scoring):
    def systems(*more):
        lines = devicemark("prompts", "--battery", scoring()[3], *more).stdout.splitlines()
        return [json.loads(line).get("system") for line in lines]

    assert systems() == ["Hush: be brief.", None, None, None]
    assert systems("--system", "All") == ["Hush: be brief.", "All", "All", "All"]


@pytest.mark.parametrize("last_rows", ["", "3,,,\n4,,,\n"])
def test_missing_replies_are_wrong_only_when_asked_and_the_run_says_so_for_good(last_rows, scoring, tmp_path):
    words = scoring(REPLIES[: REPLIES.index("3,(A)")] + last_rows)
    said = refusal(*words)
    assert "2 missing" in said and "--missing-as-wrong" in said
    devicemark(*words, "--missing-as-wrong")
    run = api.load(tmp_path / "phone")
    assert deviations(run) == ["2 missing replies scored as wrong"]
    assert [row["correct"] for row in run.items] == [True, True, False, False]
    assert run.scores["median_tokens"] == 6 and "AGREE" in recompute(run.path)
    assert "2 missing replies" in devicemark("verify", run.path).stdout
    assert "2 missing" in refusal("score", run.path / "items.jsonl", *words[2:])

    (run.path / "journal.jsonl").unlink()
    again = api.score(run.path)
    assert (again.items, deviations(again)) == (run.items, deviations(run))
    devicemark("export", run.path, "--no-text", "--out", tmp_path / "bare")
    edit_json(tmp_path / "bare/phone/setup.json", deviations=[])
    assert "leaves out: '2 missing replies" in devicemark("verify", tmp_path / "bare", code=1).stdout


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ("key,reply\n1,a\n9,b", "1 unknown"),
        ("key,reply,status\n1,a,200\n2,,500.0", "records a failure"),
        ("key,response\n1,a", "This one has 'key', 'response'"),
        ("key,reply,seconds\n1,a,-1", "number of seconds"),
        ("key,reply,seconds\n1,a,250 ms", "number of seconds"),
        ("key,prompt,reply\n1,Its people?,a", "its prompt that of Geo 2"),
        ("prompt,reply\nWho?,a", "not in the battery"),
        ("key,reply,answer\n1,,Hushville", "holds no replies"),
    ],
)
def test_missing_as_wrong_excuses_nothing_else(replies, cause, scoring):
    assert cause in refusal(*scoring(replies), "--missing-as-wrong")


def test_a_folder_made_without_seconds_is_not_passed_off_as_having_them(scoring):
    devicemark(*scoring(REPLIES.replace("seconds", "other")))
    assert "holds a different run" in refusal(*scoring())


def test_a_folder_scored_again_keeps_the_counts_that_its_journal_lacks(scoring, tmp_path):
    devicemark(*scoring())
    counts = {"thinking_tokens": 1, "thought_cut": True}
    write_rows(tmp_path / "phone/items.jsonl", [row | counts for row in read_rows(tmp_path / "phone/items.jsonl")])
    assert all(counts.items() <= row.items() for row in api.score(tmp_path / "phone").items)
    (tmp_path / "phone/journal.jsonl").unlink()
    assert all(counts.items() <= row.items() for row in api.score(tmp_path / "phone").items)


def test_a_blank_reply_is_silence_where_the_model_ran(scoring, tmp_path):
    devicemark(*scoring(REPLIES.replace("(A),2.5,2", ",2.5,1")))
    run = api.load(tmp_path / "phone")
    assert (deviations(run), run.items[2]["answered"]) == ([], False)


def test_a_list_of_replies_is_scored_as_their_file_is(scoring, tmp_path):
    devicemark(*scoring())
    filed = api.load(tmp_path / "phone").items
    replies = (
        {"key": numpy.int64(row["key"]), "reply": row["answer"], "error": numpy.nan}
        | {"seconds": numpy.float32(row["seconds"]), "generated_tokens": row["generated_tokens"]}
        for row in filed
    )
    run = score_replies(
        replies, ScoreOptions(name="list", out=tmp_path), BatteryOptions(tmp_path / "q.csv"), Reporter()
    )
    assert run.items == filed


def test_a_column_that_is_not_read_is_named(scoring, tmp_path):
    said = devicemark(*scoring(REPLIES.replace("seconds", "Latency (ms)"))).stderr
    assert "'Latency (ms)' is not read. Rename it if it holds `seconds`" in said
    (tmp_path / "b.csv").write_text("prompt,gold,chek,System Prompt,context,empty,\na,b,regex,c,d,,e")
    [warning] = load_battery(str(tmp_path / "b.csv")).warnings
    for named in ("'chek' (rename it if it is `check`)", "it is `system`", "'context'", "'column 7'"):
        assert named in warning
    assert "empty" not in warning


def warnings_for(row, folder):
    return " ".join(load_battery(str(write_rows(folder / "b", [{"prompt": "Box it."} | row]))).warnings)


def test_a_math_gold_that_is_not_mathematics_is_compared_as_text(tmp_path):
    words = ["Paris", "no", "New York", "東京", "Route 66", "3 March 2024", "00731", "2024-01-02", "AB-12"]
    values = ["5", "x", "xy", "2ab", "pi", "sqrt(2)", "\\frac{a}{b}", "\\text{Paris}", "5 apples", "3 or 4", "0.5"]
    assert [gold for gold in words + values if MathItem("math", "1", conversation("?"), "", gold)._is_text] == words
    for gold, right, wrong in [("Paris", "\\text{paris}", "Pairs"), ("00731", "00731", "731")]:
        verdicts = (
            MathItem("math", "1", conversation("?"), "", gold).verdict(f"\\boxed{{{box}}}", Context(None))
            for box in (right, wrong)
        )
        assert [verdict.correct for verdict in verdicts] == [True, False]
    assert "does not ask for that" in warnings_for({"test": "math", "gold": "5", "prompt": "2 + 3?"}, tmp_path)


def test_every_published_math_gold_is_mathematics(data_dir):
    golds = [row["answer"] for row in read_rows(data_dir / "HuggingFaceH4/MATH-500/test.jsonl")]
    assert len(golds) == 500
    assert [gold for gold in golds if MathItem("math", "1", conversation("Box it."), "", gold)._is_text] == []


@pytest.mark.parametrize(
    ("instruction", "arguments", "cause"),
    [
        ("keywords:existence", {"keywords": ["fine", "$4.99"]}, "'$4.99'"),
        ("keywords:frequency", {"keyword": "C++", "frequency": 1, "relation": "at least"}, "'C++'"),
        ("keywords:forbidden_words", {"forbidden_words": ["C\\+\\+"]}, "begins or ends with a sign"),
        ("keywords:existence", {"keywords": ["\\$4\\.99", "e-mail", "C#"]}, ""),
        ("detectable_content:postscript", {"postscript_marker": "P.S."}, ""),
    ],
)
def test_a_keyword_that_ifeval_would_misread_is_refused(instruction, arguments, cause, tmp_path):
    with pytest.raises(api.DevicemarkError, match=re.escape(cause)) if cause else contextlib.nullcontext():
        assert not warnings_for(
            {"test": "ifeval", "instruction_id_list": [instruction], "kwargs": [arguments]}, tmp_path
        )


def test_a_schemas_keywords_that_only_describe_are_named(tmp_path):
    gold = {"type": "object", "discriminator": "a", "items": {"format": "password"}, "not": {"format": "email"}}
    assert "('discriminator, format: password')" in warnings_for({"check": "schema", "gold": gold}, tmp_path)


def test_what_a_spreadsheet_may_have_rewritten_is_warned_of(tmp_path):
    def warned(gold, reply):
        (tmp_path / "b.csv").write_text(f"prompt,gold,reply\n?,{gold},{reply}")
        battery = load_battery(str(tmp_path / "b.csv"))
        of_the_gold = any("rewrote" in warning for warning in battery.warnings)
        return of_the_gold, bool(read_replies(tmp_path / "b.csv", battery.items).warnings)

    for text in ("731.0", "1.23457E+11", "3/1/2024", "01.03.2024", "2024/03/01", "4-Mar", "2024-03-01 00:00:00"):
        assert (warned(text, text), warned("x", text)) == ((True, False), (False, True))
    for text in ("731", "00731", "4.75", "2024-03-01", "May", "1.2.3"):
        assert warned(text, "x") == warned("x", text) == (False, False)
    assert warned("00731", "731") == warned("x", "NULL") == (False, True)


def test_a_model_is_asked_own_questions_from_a_table(thinkers, tmp_path):
    prompt = BATTERY[0]["prompt"]
    (tmp_path / "q.tsv").write_text(f"prompt\tgold\n{prompt}\t{SCRIPT[prompt][0].upper()}\n{prompt}\tHello\n")
    run = api.run(thinkers / "plain", battery=tmp_path / "q.tsv", max_tokens=CAP, out=tmp_path)
    assert [(row["test"], row["correct"]) for row in run.items] == [("questions", True), ("questions", False)]
    devicemark("verify", run.path)
