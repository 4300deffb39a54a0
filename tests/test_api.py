"""`prompts`, `score`, `verify` and `compare` give in Python what their commands print."""

import inspect
import json
import subprocess
import sys

import pytest
from support.commands import CASES, as_json, devicemark, write_rows
from support.thinker import BATTERY, CAP, assert_follows_script

import devicemark as api
from devicemark.cli import cli


@pytest.fixture
def battery(tmp_path):
    (tmp_path / "sums.csv").write_text("prompt,gold\n" + "".join(f"{n} + 1?,{n + 1}\n" for n in range(12)))
    return tmp_path / "sums.csv"


def test_prompts_go_out_and_replies_come_back_to_be_scored_checked_and_gated(battery, tmp_path):
    asked = api.prompts(battery, system="Be brief.")
    printed = devicemark("prompts", "--battery", battery, "--system", "Be brief.").stdout
    assert asked == list(map(json.loads, printed.splitlines())) and len(asked) == 12

    def scored(name, error):
        replies = (line | {"reply": str(int(line["prompt"].split()[0]) + 1 + error)} for line in asked)
        return api.score(replies, battery=battery, system="Be brief.", name=name, out=tmp_path)

    good, bad = scored("good", 0), scored("bad", 1)
    assert (good.scores["composite"]["value"], api.score(bad).scores["composite"]["value"]) == (1, 0)
    report = api.verify(good, battery=battery)
    assert report == as_json("verify", good.path, "--battery", battery)["folders"][0] and report["status"] == "sound"
    result = api.compare(good, bad.path, fail_if_worse=True)
    assert result == as_json("compare", good.path, bad.path, "--fail-if-worse", code=1) and result["gate"]["failed"]
    assert api.compare(bad, good, good) == as_json("compare", bad.path, good.path, good.path)
    with pytest.raises(api.DevicemarkError, match="list is not a run"):
        api.compare([good, bad])
    with pytest.raises(TypeError, match="modle"):
        api.verify(good, modle="any")


def test_a_doubtful_battery_is_warned_of(tmp_path):
    (tmp_path / "capitals.csv").write_text("test,prompt,gold\nmath,Capital of France?,Paris\n")
    with pytest.warns(UserWarning, match="math"):
        api.prompts(tmp_path / "capitals.csv")


def test_the_public_api():
    assert set(api.__all__) >= {"DevicemarkError", "RunFolder", "RunStopped", "__version__", "load", "run", "score"}
    shared = {"battery", "battery_seed", "data_dir", "limit", "max_tokens", "model", "name", "out", "thinking"}
    running = {"backend", "batch_size", "device", "dtype", "revision", "server", "trust_remote_code"}
    assert set(inspect.signature(api.run).parameters) >= shared | running
    assert set(inspect.signature(api.score).parameters) >= shared | {"replies", "prompt_opens_thought"}
    with pytest.raises(api.DevicemarkError, match="--limit"):
        api.run("any", limit=0)


@pytest.mark.slow
def test_a_program_written_against_the_release_still_runs(tmp_path):
    said = subprocess.run(
        [sys.executable, CASES / "release-0.3.0" / "program.py", tmp_path], capture_output=True, text=True
    )
    assert (said.returncode, said.stdout) == (0, f"ran on {api.__version__}\n"), said.stderr


def test_every_flag_that_the_release_documents_is_kept():
    promised = json.loads((CASES / "release-0.3.0" / "flags.json").read_text())
    assert len(promised) == 11
    for command, flags in promised.items():
        assert set(flags.split()) <= {flag for option in cli.commands[command].params for flag in option.opts}


def test_python_takes_every_option_of_the_command():
    for function in (api.run, api.score, api.prompts):
        assert set(inspect.signature(function).parameters) == {
            one.name for one in cli.commands[function.__name__].params if one.name != "plan"
        }
    with pytest.raises(TypeError, match="max_token"):
        api.run("any", max_token=5)


def test_python_runs_both_rows(thinkers, tmp_path):
    battery = write_rows(tmp_path / "b", BATTERY[1:3])
    off, on = api.run(thinkers / "plain", thinking="both", battery=battery, max_tokens=CAP, plain=True, out=tmp_path)
    assert_follows_script(off, thinking=False)
    assert_follows_script(on, thinking=True)
    assert on.setup["runtime"]["path"] == "plain"
