import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.caller import BATTERY
from support.commands import as_json, edit_json, finish, recompute, refusal, start, write_rows
from support.hub_stand_in import REPO

import devicemark as api
from devicemark.report.leaks import leaks


def upload(hub, folder, *words):
    return start("upload", folder, "--repo", REPO, *words, env=hub.environment)


def test_upload_download_and_recompute(hub, small_run, made_up_runs, tmp_path):
    (small_run / "notes.txt").write_text("mine")
    finish(upload(hub, small_run, "--private"))
    published = {"README.md", "items.jsonl", "log.txt", "recompute.py", "scores.json", "setup.json"}
    assert set(hub.files) == {"README.md", *(f"partial/{name}" for name in published)} and hub.private
    assert "Nothing changed" in finish(upload(hub, small_run)) and hub.commits == 1

    hub.files["README.md"] += b"\nThe owner's own words.\n"
    hub.commits += 1
    finish(upload(hub, made_up_runs / "strong"))
    _, front, body = hub.files["README.md"].decode().split("---\n", 2)
    assert [config["config_name"] for config in yaml.safe_load(front)["configs"]] == ["partial", "strong"]
    assert "| partial |" in body and "| strong |" in body and "The owner's own words." in body

    download = [
        Path(sys.executable).with_name("hf"),
        "download",
        REPO,
        "--repo-type",
        "dataset",
        "--include",
        "strong/*",
    ]
    subprocess.run([*download, "--local-dir", tmp_path / "theirs"], env=hub.environment, check=True)
    assert "AGREE" in recompute(tmp_path / "theirs/strong")
    compared = finish(start("compare", f"hf://datasets/{REPO}/partial", small_run, "--json", env=hub.environment))
    assert json.loads(compared[compared.index("{") :])["identical_replies"] == 30


def test_an_interrupted_upload_leaves_nothing_and_can_be_repeated(hub, small_run):
    process = upload(hub, small_run)
    hub.on_commit = lambda: process.kill() or (503, {})
    process.communicate()
    hub.on_commit = lambda: (412, {"error": "another commit came first"})
    assert "same command again" in finish(upload(hub, small_run), 3)
    assert hub.files == {}
    hub.on_commit = lambda: None
    finish(upload(hub, small_run))
    assert hub.files["partial/items.jsonl"] == (small_run / "items.jsonl").read_bytes()


def test_a_folder_that_must_not_be_published_is_refused(small_run):
    words = ["upload", small_run, "--repo", REPO, "--dry-run"]
    assert "partial/items.jsonl" in as_json(*words)["files"]
    for leak, kind in (("hf_" + "a" * 34, "a key"), ("http://192.168.1.7:8000", "a private address")):
        (small_run / "log.txt").write_text(f"Began.\nUsing {leak}\n")
        assert f"line 2, holds {kind}" in refusal(*words)
    edit_json(small_run / "scores.json", n=31)
    assert "does not recompute" in refusal(*words)
    (small_run / "scores.json").unlink()
    assert "unfinished" in refusal(*words)


@pytest.mark.parametrize(
    "private",
    [
        *("Bearer abcdefgh1234", "sk-proj-a1b2c3d4e5f6g7h8i9", "10.0.0.8", "localhost", "gpu7.internal", "fe80::1"),
        *("/home/ada/my models/m", "C:\\Users\\ada", "file:///srv/ada/x.gguf"),
    ],
)
def test_what_is_private_is_found_and_nothing_else(private, monkeypatch):
    monkeypatch.setenv("EOS_TOKEN", "<|im_end|>")
    harmless = "torch 2.13.0 at 12:30:45 ran org/mistral-sk-7b-it__fresh__limit30__max4000 up to <|im_end|>"
    assert [line for line, _ in leaks(f"{harmless}\nwith {private} today")] == [2]


def test_any_number_of_runs_go_up_in_one_commit_even_after_a_busy_hub(hub, small_run, tmp_path):
    for number in range(50):
        shutil.copytree(small_run, tmp_path / f"many/{number}")
    answers = [(503, {}), None, (400, {"error": "no second commit"})]
    hub.on_commit = lambda: answers.pop(0)
    # With Xet, the client's own `upload_folder` makes a commit for every 250 files.
    hub.environment.pop("HF_HUB_DISABLE_XET")
    finish(upload(hub, tmp_path / "many"))
    assert (hub.commits, len(hub.files)) == (1, 301)


def test_a_sampled_run_with_tools_is_uploaded_without_them(hub, caller, tmp_path):
    battery = write_rows(tmp_path / "b", BATTERY)
    run = api.run(caller, battery=battery, temperature=0.5, samples=2, max_tokens=32, name="run", out=tmp_path)
    finish(upload(hub, run.path))
    assert not any(word in content for content in hub.files.values() for word in (b"minutes", b"timer", b"Ann"))
    assert "SOUND IN PART" in finish(start("verify", f"hf://datasets/{REPO}/run", env=hub.environment))
