"""A user's own checks, from a file and from Python."""

import pytest
from support.commands import as_json, devicemark, journal_length, read_rows, recompute, refusal
from support.scripted import Script

import devicemark as api
from devicemark.checks import user_checks

CHECKS = """
import os, pathlib
pathlib.Path(__file__).with_name("ran").touch()

def is_short(reply, item):
    print("noise")
    os.write(1, b"more noise\\n")
    return len(reply.split()) <= int(item["Most words"]), f"quokka: {len(reply.split())} words"
"""


@pytest.fixture
def script(monkeypatch):
    return Script({"Greet.": ("", "Hello there"), "Part.": ("", "Good bye now"), "Sum.": ("", "4")}).install(
        monkeypatch
    )


@pytest.fixture
def command(tmp_path, monkeypatch, script):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "b.csv").write_text("prompt,gold,check,Most words\nGreet.,,is_short,2\nPart.,,Is short,2\nSum.,4,,\n")
    (tmp_path / "checks.py").write_text(CHECKS)
    return ["run", "--model", "m.script", "--battery", "b.csv", "--checks", "checks.py", "--out", ".", "--name", "run"]


def test_a_check_gets_the_columns_and_its_reason_is_shown_but_stays_private(command, tmp_path):
    assert "Warning" not in devicemark(*command).output
    rows = read_rows(tmp_path / "run/items.jsonl")
    assert [row["correct"] for row in rows] == [True, False, True] and "AGREE" in recompute(tmp_path / "run")
    assert "reason: quokka: 3 words" in devicemark("show", "run").stdout
    devicemark("export", "run", "--no-text", "--out", "bare")
    published = "".join(path.read_text() for path in tmp_path.glob("bare/run/*"))
    secrets = ("quokka", "Most words", api.load("run").setup["checks_sha256"])
    assert not any(secret in published for secret in secrets) and as_json("verify", "bare")["sound"]


def test_no_code_runs_unless_the_command_names_it(command, tmp_path):
    devicemark(*command)
    (tmp_path / "ran").unlink()
    (tmp_path / "run/checks.py").write_text(CHECKS)
    assert api.verify("run", battery="b.csv")["gaps"] == ["some verdicts"]
    assert "Give --checks" in refusal("score", "run")
    devicemark("board", "run", "--out", "site")
    assert not list(tmp_path.rglob("ran"))
    (tmp_path / "run/checks.py").unlink()
    assert as_json("verify", "run", "--battery", "b.csv", "--checks", "checks.py")["folders"][0]["gaps"] == []


def test_a_forged_verdict_is_caught_and_other_code_proves_nothing(command, tmp_path):
    devicemark(*command)
    (tmp_path / "other.py").write_text("def is_short(reply, item): return True")
    assert api.verify("run", checks="other.py")["status"] == "unproven"
    forged = api.score("run", checks="other.py", name="forged", out=".")
    assert "different code in --checks" in refusal("compare", "run", "forged", "--fail-if-worse")
    setup = forged.path / "setup.json"
    setup.write_text(setup.read_text().replace(forged.setup["checks_sha256"], api.load("run").setup["checks_sha256"]))
    assert api.verify("forged", checks="checks.py")["status"] == "not sound"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return item['nothing']", "raised KeyError: 'nothing', at line 2 of checks.py"),
        ("pass", "returned None"),
        ("return 0.5", "returned 0.5"),
        ("raise SystemExit", "raised SystemExit"),
        ("__import__('os')._exit(0)", "ended its process"),
        ("while True: pass", "processor time"),
    ],
)
def test_a_fault_stops_the_scoring_and_keeps_every_reply(command, tmp_path, script, monkeypatch, body, words):
    monkeypatch.setattr(user_checks, "SECONDS", 0.2)
    (tmp_path / "checks.py").write_text(f"def is_short(reply, item):\n    {body}\n")
    assert words in devicemark(*command, code=3).stderr
    assert journal_length(tmp_path / "run") == 3 and not (tmp_path / "run/scores.json").exists()
    (tmp_path / "checks.py").write_text(CHECKS)
    script.asked.clear()
    devicemark(*command)
    assert script.asked == [] and api.load("run").scores["composite"]["value"] == 0.6667


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def is_short(:", "SyntaxError"),
        ("import no_such_package", "ModuleNotFoundError"),
        ("def is_long(reply, item): ...", "one of: is_long"),
        ("def is_short(reply): ...", "(reply, item)"),
        ("def is_short(reply, item): ...\ndef exact(reply, item): ...", "name of a built-in check"),
    ],
)
def test_a_file_that_cannot_serve_is_refused_before_any_reply(command, tmp_path, script, code, words):
    (tmp_path / "checks.py").write_text(code)
    assert words in refusal(*command) and script.asked == []


def test_one_check_for_a_file_that_has_no_gold(command, tmp_path):
    (tmp_path / "b.csv").write_text("Ask;Most words\nGreet.;2\nPart.;2\n")
    devicemark(*command, "--columns", "prompt=ask,check=is_short")
    assert [row["correct"] for row in api.load("run").items] == [True, False]


def test_functions_from_python(command):
    limit = 1

    def is_short(reply, item):
        return len(reply.split()) <= int(item["Most words"]) + limit and api.tool_calls(reply) == []

    run = api.run("m.script", battery="b.csv", checks=[is_short], out=".")
    assert run.scores["composite"]["value"] == 1 and api.verify(run, battery="b.csv", checks=is_short)["gaps"] == []
    assert api.score(run, checks={"is_short": lambda reply, item: False}).scores["composite"]["value"] == 0.3333
    with pytest.raises(api.DevicemarkError, match="distinct names"):
        api.score(run, checks=[lambda reply, item: True])
