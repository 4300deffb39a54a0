"""Folders that each release wrote open, verify and resume. 0.1.0 is 168aba0, and 0.3.0 is b197ba9."""

import json
import shutil

import pytest
from support.commands import CASES, SMOLLM, as_json, devicemark, edit_json, read_rows, refusal, write_rows

import devicemark as api
from devicemark.version import FORMAT_VERSION

# What each release itself wrote, with the commands that began its runs.
RELEASES = [CASES / "release-0.1.0", CASES / "release-0.2.0", CASES / "release-0.3.0"]
FIRST = RELEASES[0]
BEGUN_WITH = {
    "chat": ["--model", SMOLLM, "--battery", "fresh", "--limit", 3, "--max-tokens", 24, "--batch-size", 1],
    "likelihood": ["--model", "EleutherAI/pythia-14m", "--battery", "arith-fresh", "--limit", 12, "--batch-size", 2],
}


each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
# Later releases add these to a row.
ADDED = (
    "prompt_tokens",
    "cause",
)


def as_released(path):
    return [{name: value for name, value in row.items() if name not in ADDED} for row in read_rows(path)]


@pytest.fixture
def format_1(tmp_path):
    return shutil.copytree(CASES / "format-1", tmp_path / "run")


def test_a_finished_run_of_format_1_opens_whole(format_1):
    assert api.load(format_1).items == read_rows(CASES / "format-1/items.jsonl")
    devicemark("verify", format_1)


@pytest.mark.slow
def test_an_unfinished_run_of_format_1_carries_on(format_1):
    before = api.load(format_1)
    for name in ("scores.json", "items.jsonl"):
        (format_1 / name).unlink()
    write_rows(format_1 / "journal.jsonl", read_rows(format_1 / "journal.jsonl")[:2])
    asked = {"battery": "fresh", "limit": 3, "max_tokens": 24, "revision": before.setup["revision"], "device": "cpu"}
    after = api.run(SMOLLM, **asked, out=format_1.parent, name="run")
    assert after.setup["resumed_items"] == 2
    assert [row["answer"] for row in after.items] == [row["answer"] for row in before.items]


@each_release
@pytest.mark.parametrize("kind", BEGUN_WITH)
def test_the_releases_finished_folder_opens_and_verifies_unchanged(release, kind, tmp_path):
    folder = shutil.copytree(release / kind, tmp_path / kind)
    before = api.load(folder)
    assert before.items == read_rows(folder / "items.jsonl")
    assert before.setup == json.loads((folder / "setup.json").read_text())
    assert as_json("verify", folder)["folders"][0]["gaps"] == []
    assert [file.read_bytes() for file in sorted(folder.iterdir())] == [
        file.read_bytes() for file in sorted((release / kind).iterdir())
    ]


@pytest.mark.slow
@each_release
@pytest.mark.parametrize("kind", BEGUN_WITH)
def test_the_releases_finished_folder_is_not_made_again(release, kind, tmp_path):
    folder = shutil.copytree(release / kind, tmp_path / kind)
    assert "already in" in devicemark("run", *BEGUN_WITH[kind], "--out", tmp_path, "--name", kind).output
    assert as_released(folder / "items.jsonl") == as_released(release / kind / "items.jsonl")
    assert (folder / "scores.json").read_bytes() == (release / kind / "scores.json").read_bytes()
    assert as_json("verify", folder)["folders"][0]["gaps"] == []


@pytest.mark.parametrize("kind", BEGUN_WITH)
def test_a_copy_without_text_has_the_fields_of_the_releases(kind, tmp_path):
    devicemark("export", FIRST / kind, "--no-text", "--out", tmp_path)
    assert as_released(tmp_path / kind / "items.jsonl") == read_rows(FIRST / f"{kind}-no-text.jsonl")


@pytest.mark.slow
@each_release
@pytest.mark.parametrize("kind", BEGUN_WITH)
def test_the_releases_unfinished_folder_carries_on_in_its_own_dtype(release, kind, tmp_path, monkeypatch):
    # The chat runs began in float32, and the first likelihood run in bfloat16. Neither is the default here.
    monkeypatch.setattr("devicemark.runtimes.transformers.pick_dtype", lambda given, *_: given or "bfloat16")
    folder = shutil.copytree(release / f"{kind}-unfinished", tmp_path / kind)
    kept, whole = read_rows(folder / "journal.jsonl"), api.load(release / kind)
    devicemark("run", *BEGUN_WITH[kind], "--out", tmp_path, "--name", kind)
    run = api.load(folder)
    assert (run.setup["resumed_items"], run.setup["dtype"]) == (2, whole.setup["dtype"])
    assert (run.setup["format_version"], run.config.identity) == (FORMAT_VERSION, whole.config.identity)
    assert read_rows(folder / "journal.jsonl")[:2] == kept and len(run.items) == len(whole.items)
    items, expected = as_released(folder / "items.jsonl"), as_released(whole.path / "items.jsonl")
    assert items == expected if kind == "chat" else items[:2] == expected[:2]
    assert as_json("verify", folder)["folders"][0]["gaps"] == []


def test_a_folder_of_an_earlier_scoring_version_is_sound_and_its_changed_verdicts_are_listed(tmp_path):
    folder = shutil.copytree(RELEASES[2] / "own", tmp_path / "own")
    report = api.verify(folder, battery=RELEASES[2] / "own.csv")
    assert (report["status"], report["gaps"]) == ("sound", ["some verdicts"])
    assert [line.partition(" under")[0] for line in report["changed_verdicts"]] == [
        "questions bold: wrong",
        "questions inside: right",
        "questions wrapped: wrong",
    ]
    assert api.verify(RELEASES[2] / "own-no-text")["status"] == "sound"
    assert [row["correct"] for row in api.score(folder).items] == [True, False, True, True]
    assert api.verify(folder, battery=RELEASES[2] / "own.csv")["gaps"] == []


def test_a_later_format_asks_for_an_upgrade(format_1):
    edit_json(format_1 / "setup.json", format_version=999)
    assert "Upgrade" in refusal("compare", format_1, format_1)
