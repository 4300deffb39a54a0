"""What is private stays out of a folder, and what is in it stays text."""

import json
import shutil

import pytest
from markdown_it import MarkdownIt
from support.commands import devicemark, edit_json, write_rows
from support.thinker import BATTERY

import devicemark as api
from devicemark.report.card import card
from devicemark.store.folder import read_folder

MARKUP = "x\n\n*so* <script>1</script> `so` _so_ ~~so~~ [so](so) ![so](so) &copy;\n# so\r| so |\x1b[2J"


def live_markup(page):
    """Elements that only `MARKUP` would make."""
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(page.split("---\n", 2)[-1])
    return [tag for tag in ("<script", "<em>", "<code>so", "<s>", "<a ", "<img", "<h1>so", "©", "\x1b") if tag in html]


def test_a_name_and_a_strangers_notices_stay_text_on_every_page(tmp_path):
    assert len(live_markup(MARKUP)) > 6
    battery = write_rows(tmp_path / "b", [BATTERY[1]])
    replies = write_rows(tmp_path / "r", [{"test": "mmlu_pro", "key": "sky", "reply": "B"}])
    folder = api.score(replies, name=MARKUP, battery=battery, out=tmp_path).path
    devicemark("verify", folder)
    edit_json(folder / "setup.json", notices=[MARKUP], deviations=[MARKUP], battery_title=MARKUP)
    assert "\x1b" not in devicemark("score", folder).output
    devicemark("speed", "--reported-on", MARKUP, "--decode", 1, "--add-to", folder)
    devicemark("board", folder, "--out", tmp_path)
    pages = (
        (folder / "README.md").read_text(),
        (tmp_path / "board.md").read_text(),
        card("", "a/b", [read_folder(folder)]),
    )
    assert [live_markup(page) for page in pages] == [[], [], []]


def test_a_name_or_a_stop_token_is_never_taken_for_a_secret(thinkers, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setenv("EOS_TOKEN", "<|im_end|>")
    model = shutil.copytree(thinkers / "plain", tmp_path / "carol's own models/mistral-sk-7b-instruct-v0.3-it")
    devicemark(*tiny_run, "--model", model)
    run = api.load(tmp_path / "run")
    assert (run.config.model, run.setup["chat"]["stop_tokens"]) == (model.name, ["<|im_end|>"])
    assert not [path for path in run.path.iterdir() if "own models" in path.read_text()]
    devicemark("upload", run.path, "--repo", "a/b", "--dry-run")

    as_once_blanked = {"model": "mistral-<key>", "stop_tokens": ["<key>"]}
    edit_json(run.path / "setup.json", identity=run.setup["identity"] | as_once_blanked)
    assert "already in" in devicemark(*tiny_run, "--model", model).output


def test_an_errors_words_never_reach_the_log(thinkers, tiny_run, tmp_path, monkeypatch):
    def fail(*_):
        raise api.RunStopped("no file:///home/carol/my models/x.gguf")

    monkeypatch.setattr("devicemark.engine.engine.Engine.generate", fail)
    assert "carol" in devicemark(*tiny_run, "--model", thinkers / "plain", code=3).stderr
    assert "Stopped" in (tmp_path / "run/log.txt").read_text()
    assert not [path for path in (tmp_path / "run").iterdir() if "carol" in path.read_text()]


def test_a_copy_without_text_keeps_no_system_prompt(thinkers, tiny_run, tmp_path):
    model = shutil.copytree(thinkers / "plain", tmp_path / "model")
    (model / "chat_template.jinja").write_text("Our secret sauce" + (model / "chat_template.jinja").read_text())
    devicemark(*tiny_run, "--model", model)
    assert "secret sauce" in (tmp_path / "run/setup.json").read_text()
    devicemark("export", tmp_path / "run", "--no-text", "--out", tmp_path / "bare")
    assert not [path for path in (tmp_path / "bare/run").iterdir() if "secret sauce" in path.read_text()]
    assert "SOUND IN PART (not checked: the items, the verdicts" in devicemark("verify", tmp_path / "bare").stdout


@pytest.mark.parametrize("field", ["system_prompt", "examples"])
def test_a_copy_of_another_tools_folder_keeps_none_of_its_free_fields(field, small_run, tmp_path):
    (small_run / "setup.json").write_text(json.dumps({"thinking": False, field: "Our secret sauce"}))
    devicemark("export", small_run, "--no-text", "--out", tmp_path / "bare")
    assert api.load(tmp_path / "bare").setup == {"thinking": False, "text": False}


@pytest.mark.parametrize(
    "name", ["/home/carol/my models/x.gguf", "file:///home/carol/x.gguf", "C:\\Users\\carol\\x.gguf"]
)
def test_a_name_that_is_a_path_is_recorded_by_its_last_part(name, tmp_path):
    battery = write_rows(tmp_path / "b", [BATTERY[1]])
    replies = write_rows(tmp_path / "r", [{"test": "mmlu_pro", "key": "sky", "reply": "B"}])
    run = api.score(replies, name=name, battery=battery, out=tmp_path)
    assert run.config.model == "x.gguf" and "carol" not in json.dumps(run.setup)
    devicemark("verify", run.path)
