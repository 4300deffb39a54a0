"""Reading a run's failed items."""

import pytest
from support.commands import as_json, devicemark, refusal, write_rows

import devicemark as api

QUESTIONS = [
    {"test": "Geo", "group": "Europe", "key": "fr", "prompt": "France?", "gold": "Paris"},
    {"test": "Geo", "group": "Europe", "key": "it", "prompt": "Italy?", "gold": "Rome"},
    {"test": "Geo", "group": "Asia", "key": "jp", "prompt": "Japan?", "gold": "Tokyo"},
    {"test": "Sums", "key": "two", "prompt": "1 + 1?", "gold": "2", "check": "number"},
]


@pytest.fixture
def scored(tmp_path):
    def scored(name, *replies):
        rows = [{"key": row["key"], "reply": reply} for row, reply in zip(QUESTIONS, replies, strict=True)]
        return api.score(rows, name=name, battery=write_rows(tmp_path / "b.jsonl", QUESTIONS), out=tmp_path).path

    return scored


@pytest.fixture
def run(scored):
    return scored("a", "Paris", "Milan\x1b[2J\ncause: none", "It is Tokyo.", "Many. " * 500)


def keys(*words):
    return [item["key"] for item in as_json("show", *words)["items"]]


def test_it_prints_each_failed_item_and_the_groups_scores(run):
    said = devicemark("show", run).stdout
    assert (
        "Geo it (Europe)\n  prompt: Italy?\n  gold, by exact: Rome\n"
        "  answer: Milan [2J\n      cause: none\n  cause: wrong_answer" in said
    )
    assert "France?" not in said and "more characters]" in said and "3 items failed." in said
    groups = {one["group"]: (one["n"], one["acc"]) for one in as_json("show", run)["groups"]}
    assert groups == {"Asia": (1, 0), "Europe": (2, 0.5), "": (1, 0)}
    summary = devicemark("score", run).stdout
    assert f"devicemark show {run.as_posix()}" in summary and "Geo: Europe" in summary


def test_filters(run):
    assert keys(run, "--cause", "Wrong-Form", "--cause", "looped") == ["jp", "two"]
    assert keys(run, "--test", "geo", "--group", "EUROPE") == ["it"] and keys(run, "--key", "fr") == ["fr"]
    assert keys(run, "--cause", "looped", "--test", "geo") == []
    assert "more characters" not in devicemark("show", run, "--key", "two").stdout
    assert "Use one of: Europe, Asia" in refusal("show", run, "--group", "Africa")


def test_a_second_run_is_set_beside_the_first(run, scored):
    other = scored("b", "Lyon", "Rome", "Kyoto", "2")
    assert keys(run, other) == ["fr", "it", "jp", "two"]
    assert (
        "A answer: Paris\n  A verdict: right\n  B answer: Lyon\n  B cause: wrong_answer"
        in devicemark("show", run, other).stdout
    )


def test_a_copy_without_text_still_shows_its_causes(run, tmp_path):
    devicemark("export", run, "--no-text", "--out", tmp_path / "bare")
    said = devicemark("show", tmp_path / "bare/a").stdout
    assert "cause: wrong_form" in said and "Japan" not in said and "without its prompts" in said
