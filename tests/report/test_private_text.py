"""A user's own text leaves the machine, or enters a site, only on request."""

import hashlib
import json
import re
import shutil

import pytest
from support.boards import timed_run
from support.commands import CASES, as_json, devicemark, finish, recompute, refusal, start, write_rows
from support.hub_stand_in import REPO

import devicemark as api
from devicemark.batteries import load_battery
from devicemark.support.data import json_hash, text_hash

SECRETS = {"prompt": "Zebra order?", "gold": "refund", "system": "Quokka rules", "reply": "Answer: refund"}


def own_run(out, name="mine", **changes):
    out.mkdir(exist_ok=True)
    said = SECRETS | changes
    battery = write_rows(out / "ours.jsonl", [{"prompt": said["prompt"], "gold": said["gold"]}])
    replies = [{"key": 1, "reply": said["reply"]}]
    return api.score(replies, battery=battery, system=said["system"], name=name, out=out)


def everything_in(folder):
    return "\n".join(f"{path.name} {path.read_text(errors='replace')}" for path in folder.rglob("*") if path.is_file())


def secrets_in(text):
    return [secret for secret in SECRETS.values() if secret in text]


def test_upload_leaves_it_out_unless_asked_and_replaces_no_other_run(hub, tmp_path):
    run = own_run(tmp_path / "a")

    def upload(*words, code=0):
        return finish(start("upload", *words, "--repo", REPO, env=hub.environment), code)

    assert "--with-text" in upload(run.path)
    assert "mine/scores.json" in hub.files and secrets_in(b"".join(hub.files.values()).decode()) == []
    upload(run.path, "--with-text")
    assert secrets_in(b"".join(hub.files.values()).decode()) == list(SECRETS.values())
    other, before = own_run(tmp_path / "b", reply="no"), dict(hub.files)
    assert "another run named mine" in upload(other.path, code=2) and hub.files == before
    upload(other.path, "--replace")
    assert json.loads(hub.files["mine/scores.json"])["tests"] == other.scores["tests"] != run.scores["tests"]


def test_a_site_leaves_it_out_unless_asked(tmp_path):
    run = own_run(tmp_path)
    devicemark("board", run.path, "--out", tmp_path / "site", "--with-text")
    assert secrets_in(everything_in(tmp_path / "site")) == list(SECRETS.values())
    assert "--with-text" in devicemark("board", run.path, "--out", tmp_path / "site").stderr
    assert secrets_in(everything_in(tmp_path / "site")) == []


def test_a_site_without_it_has_the_same_figures_and_times(tmp_path):
    runs = [timed_run(tmp_path, "slow", 40, lambda nth: 19 * (nth + 1)), timed_run(tmp_path, "quick", 30, lambda _: 30)]

    def shown(site, *words):
        rows = as_json("board", *runs, "--out", site, *words)["rows"]
        page = re.sub(r"run-[0-9a-f]{16}\.js", "", (site / "index.html").read_text("utf-8"))
        return rows, json.loads(re.search(r"const BOARD = (.*);\n", page)[1])

    rows, page = shown(tmp_path / "without")
    [device] = page["tables"][0]["devices"]
    assert [run["in_time"]["value"] for run in device["waits"][3]["runs"] if run["id"] == "slow"] == [0.25]
    assert (rows, page) == shown(tmp_path / "with", "--with-text")


def test_a_system_prompt_makes_a_built_in_batterys_replies_private(tmp_path):
    replies = [
        {"test": item.test, "key": item.key, "reply": "Quokka rules"} for item in load_battery("fresh").limited(1).items
    ]
    run = api.score(replies, battery="fresh", limit=1, system="Quokka rules", name="run", out=tmp_path)
    devicemark("board", run.path, "--out", tmp_path / "site")
    assert secrets_in(everything_in(tmp_path / "site")) == []
    assert as_json("upload", run.path, "--repo", REPO, "--dry-run")["without_text"] == ["run"]


@pytest.mark.parametrize("leak", ["See\n/home/ada/notes.txt", "hf_" + "a" * 34, '{"api_key": "abcdef123456"}'])
@pytest.mark.parametrize("where", ["prompt", "reply", "system"])
def test_text_that_is_asked_for_is_still_searched_for_keys(where, leak, tmp_path):
    words = ["upload", own_run(tmp_path, **{where: leak}).path, "--repo", REPO, "--dry-run"]
    assert "holds a " in refusal(*words, "--with-text")
    devicemark(*words)


def test_no_hash_in_a_copy_can_be_made_without_its_makers_key(tmp_path, monkeypatch):
    run, copies = own_run(tmp_path, name=f"mine__system-{text_hash(SECRETS['system'])[:8]}"), []
    for maker in ("ada", "bob"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / maker))
        [copy] = as_json("export", run.path, "--no-text", "--out", tmp_path / maker / "out")["written"]
        copies.append(api.load(copy).path)
    # The run's own name is in its command, as the user typed it.
    texts = [everything_in(copy).replace(f"--name {run.name}", "").replace(run.config.model, "") for copy in copies]
    hashes = [set(re.findall(r"\b(?=\d*[a-f])[0-9a-f]{8,}\b", text)) for text in texts]
    assert hashes[0] and not hashes[0] & hashes[1] and copies[0].name != run.name
    guesses = [
        json_hash(["", SECRETS["reply"]]),
        *(hashlib.sha256(one.encode()).hexdigest() for one in SECRETS.values()),
    ]
    assert not [guess for guess in guesses if guess[:12] in texts[0]]
    assert "AGREE" in recompute(copies[0])

    assert "matched only by their names and lengths" in devicemark("compare", *copies).stdout
    assert as_json("compare", run.path, copies[1])["other_system_prompt"] is False
    devicemark("verify", *copies, "--battery", tmp_path / "ours.jsonl")
    edited = own_run(tmp_path / "edited", gold="repair", system="Other rules")
    assert "different batteries" in refusal("compare", edited.path, copies[1])
    assert "different batteries" in refusal("compare", own_run(tmp_path / "longer", prompt="Why?").path, copies[0])
    assert as_json("compare", own_run(tmp_path / "told", system="Other rules").path, copies[1])["other_system_prompt"]


def test_an_earlier_releases_copy_loses_its_guessable_hashes_on_the_way_out(tmp_path):
    old = shutil.copytree(CASES / "release-0.3.0/own-no-text", tmp_path / "own")
    guess = json_hash(["", "5"])
    assert guess in everything_in(old)
    devicemark("export", old, "--no-text", "--out", tmp_path / "again")
    assert guess not in everything_in(tmp_path / "again")


def test_a_budgets_message_is_private(thinkers, tiny_run, tmp_path):
    budgets = ["--thinking", "on", "--thinking-budget", "4,6", "--budget-message", "Okapi time."]
    devicemark(*tiny_run, "--model", thinkers / "plain", *budgets, "--out", tmp_path / "runs")
    devicemark("export", tmp_path / "runs", "--no-text", "--out", tmp_path / "copies")
    devicemark("board", tmp_path / "runs", "--out", tmp_path / "site")
    for folder, is_there in (("runs", True), ("copies", False), ("site", False)):
        text = everything_in(tmp_path / folder)
        assert ("Okapi" in text, text_hash("Okapi time.")[:6] in text) == (is_there, is_there)
    assert [api.load(copy).setup["chat"]["closing_ids"] for copy in (tmp_path / "copies").iterdir()] == [None, None]
    devicemark("verify", tmp_path / "copies")


@pytest.mark.parametrize("name", ["board.md", "board.csv", "board.parquet", "index.html"])
def test_a_site_overwrites_only_what_it_wrote(name, tmp_path):
    words, mine = ["board", own_run(tmp_path).path, "--out", tmp_path / "site"], tmp_path / "site" / name
    mine.parent.mkdir()
    for _ in ("before any board", "over a board's file"):
        mine.write_text("Mine.")
        assert name in refusal(*words) and mine.read_text() == "Mine."
        mine.unlink()
        devicemark(*words)
        devicemark(*words)


def test_an_export_overwrites_only_an_earlier_one(tmp_path):
    words = ["export", own_run(tmp_path).path, "--eval-results", "--out", tmp_path]
    devicemark(*words)
    devicemark(*words)
    (tmp_path / "mine.model-index.yaml").write_text("Mine.")
    assert "not an earlier export" in refusal(*words)
