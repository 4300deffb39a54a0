"""No run passes for one that followed the protocol, and no interval for one that can be trusted."""

import shutil

import pytest
from support.commands import as_json, deviations, devicemark, edit_json, recompute, refusal, write_rows
from support.folders import tamper
from support.thinker import BATTERY

import devicemark as api
from devicemark.report.card import card
from devicemark.report.summary import span
from devicemark.store.folder import read_folder


@pytest.fixture
def score(tmp_path):
    def command(*replies, name="phone"):
        battery = write_rows(tmp_path / "b", [BATTERY[1] | {"key": key} for key in range(len(replies))])
        rows = [{"test": "mmlu_pro", "key": key, "reply": "\\boxed{B}"} | row for key, row in enumerate(replies)]
        return ["score", write_rows(tmp_path / "r", rows), "--battery", battery, "--name", name, "--out", tmp_path]

    return command


@pytest.mark.parametrize(
    ("reply", "deviation"),
    [
        ({"capped": True, "generated_tokens": 256}, "1 reply capped early, at 256 tokens or fewer"),
        ({"finish_reason": "length", "generated_tokens": 4000}, "1 reply capped early, at 4000 tokens or fewer"),
        ({"stop_reason": "max_tokens", "generated_tokens": 256}, "1 reply capped early, at 256 tokens or fewer"),
        ({"finish_reason": "length", "capped": False}, "1 reply capped, yet too short for 4096 tokens"),
        ({"capped": True}, "1 reply capped, yet too short for 4096 tokens"),
        ({"generated_tokens": 9000}, "1 replies longer than the cap"),
        ({"reply": "so " * 5000}, "1 replies longer than the cap"),
        ({"capped": True, "generated_tokens": 4095}, None),
    ],
)
def test_replies_that_show_another_cap_make_a_partial_run(reply, deviation, score, tmp_path):
    devicemark(*score(reply, {"generated_tokens": 20}))
    run = api.load(tmp_path / "phone")
    assert run.setup["deviations"] == deviations(run) == ([deviation] if deviation else [])
    edit_json(run.path / "setup.json", deviations=[])
    [row] = as_json("board", run.path, "--out", tmp_path / "site")["rows"]
    assert (row["rank"], row["partial"]) == ((None, deviation) if deviation else (1, ""))


@pytest.mark.parametrize(
    "reply", [{"generated_tokens": 900}, {"reply": "so " * 900}, {"generated_tokens": 9, "capped": 1}]
)
def test_a_stated_cap_that_the_replies_contradict_is_refused(reply, score, tmp_path):
    assert "not written under a cap of 512" in refusal(*score(reply), "--max-tokens", 512)
    assert not (tmp_path / "phone").exists()


@pytest.mark.parametrize("stated", [256, 4096])
def test_anothers_folder_with_a_low_cap_stays_partial_when_scored_again(stated, reference, tmp_path):
    def lower_the_cap(rows):
        for row in rows:
            row["generated_tokens"] = min(row["generated_tokens"], 256)

    folder = shutil.copytree(reference / "cases/reference_run", tmp_path / "theirs", copy_function=shutil.copyfile)
    tamper(folder, lower_the_cap)
    scores = (folder / "scores.json").read_text()
    (folder / "scores.json").write_text(scores.replace('"max_tokens": 4096', f'"max_tokens": {stated}'))
    expected = ["a cap of 256 tokens" if stated == 256 else "63 replies capped early, at 256 tokens or fewer"]
    assert deviations(api.load(folder)) == deviations(api.score(folder, out=tmp_path / "ours")) == expected


def test_another_scoring_version_is_said_wherever_runs_meet(small_run, made_up_runs, tmp_path):
    edit_json(small_run / "setup.json", scoring_version="devicemark-1")
    devicemark("board", small_run, made_up_runs / "partial", "--out", tmp_path)
    compared = devicemark("compare", small_run, made_up_runs / "partial").stdout
    for said in (compared, (tmp_path / "board.md").read_text(), card("", "a/b", [read_folder(small_run)])):
        assert said.count("rules of devicemark-1") == 1 and "devicemark score FOLDER" in said


def test_the_model_and_the_decoding_of_scored_replies_are_the_users_word(score, thinkers, tmp_path):
    printed = devicemark(*score({}), "--model", thinkers / "plain").stdout
    page = (tmp_path / "phone/README.md").read_text()
    for said in (printed, page, devicemark("verify", tmp_path / "phone").stdout):
        assert "That this model wrote them, and that it decoded greedily, is the word of whoever scored them" in said
    assert "decoding is greedy" not in page


@pytest.mark.parametrize(("right", "collapses"), [(30, True), (29, True), (0, True), (15, False)])
def test_an_interval_that_collapses_is_shown_nowhere(right, collapses, score, tmp_path):
    said = devicemark(*score(*[{}] * right, *[{"reply": "\\boxed{A}"}] * (30 - right))).stdout
    run = read_folder(tmp_path / "phone")
    protocols, wilsons = run.scores["composite"]["ci"], run.scores["tests"]["mmlu_pro"]["ci"]
    [row] = as_json("board", run.path, "--out", tmp_path / "site")["rows"]
    assert [row["composite_low"], row["composite_high"]] == (
        wilsons if collapses else protocols
    ) and wilsons != protocols
    for page in (said, (run.path / "README.md").read_text(), card("", "a/b", [run])):
        assert (span(protocols) in page) != collapses
    assert (str(wilsons) in recompute(run.path).rpartition("\n\n")[0].rpartition("\n")[2]) == collapses
