"""A board from one file: --plan, status, and the folders that a board skips."""

import filelock
import pytest
from support.commands import as_json, devicemark, refusal, write_rows
from support.scripted import Script

import devicemark as api

PLAN = """
[defaults]
battery = "b.jsonl"
out = "runs"
max-tokens = 64
Thinking = "Both"

[[runs]]
model = "a.script"

[[runs]]
model = "b.script"
thinking = false
step = 500
"""


@pytest.fixture
def script(monkeypatch):
    return Script({"One?": ("Hm.", "yes"), "Two?": ("Hm.", "no")}).install(monkeypatch)


@pytest.fixture
def plan(tmp_path):
    def plan(text=PLAN, encoding="utf-8"):
        write_rows(tmp_path / "b.jsonl", [{"prompt": prompt, "gold": "yes"} for prompt in ("One?", "Two?")])
        (tmp_path / "board.toml").write_bytes(text.encode(encoding))
        return ["run", "--plan", tmp_path / "board.toml"]

    return plan


def states(folder):
    return {one["name"].replace("__b.jsonl__max64", ""): one["state"] for one in as_json("status", folder)["runs"]}


def test_a_plan_runs_what_is_missing_and_pairs_each_models_rows(plan, script, tmp_path):
    table = devicemark(*plan()).stdout.partition("from the model's first row")[2].splitlines()[1:]
    assert ["not clear" in line for line in table] == [False, True, False] and len(script.asked) == 6
    assert api.load(tmp_path / "runs/b.script__b.jsonl__max64__step500").setup["step"] == 500
    devicemark(*plan(PLAN.replace("\n", "\r\n") + '[[runs]]\r\nmodel = "c.script"', "utf-8-sig"))
    assert len(script.asked) == 10 and set(states(tmp_path / "runs").values()) == {"finished"}
    devicemark(*plan(), "--limit", 1, "--thinking", "off")
    assert len(list(tmp_path.glob("runs/*limit1*"))) == 2 and len(script.asked) == 10


def test_a_plan_carries_on_past_a_failure_and_status_shows_each_state(plan, script, tmp_path):
    script.faults = {"Two?": KeyboardInterrupt()}
    devicemark(*plan(), code=130)
    expected = {"a.script": "stopped", "a.script__thinking": "missing", "b.script__step500": "missing"}
    assert states(tmp_path / "runs") == expected
    with filelock.FileLock(tmp_path / "runs/a.script__b.jsonl__max64/.lock"):
        assert states(tmp_path / "runs")["a.script"] == "running"
    script.faults = {}
    result = devicemark(*plan(PLAN.replace('"a.script"', '"./absent.gguf"')), code=2)
    assert "1 of 2 runs failed" in result.stderr and result.stderr.index("absent.gguf") < result.stderr.index(
        "Model 1 of 1"
    )
    assert states(tmp_path / "runs") == {
        "a.script": "stopped",
        "b.script__step500": "finished",
        "absent.gguf": "missing",
    }
    for words in (["board", "--out", tmp_path / "site"], ["upload", "--repo", "a/b", "--dry-run"]):
        assert "a.script__b.jsonl__max64: the run is unfinished" in devicemark(*words, tmp_path / "runs").stderr


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("max-tokens", "max_token", "defaults: `max_token` is not an option. Did you mean `max_tokens`?"),
        ("step = 500", 'step = "late"', "run 2: `step` is 'late'"),
        ("step = 500", "limit = 0", "run 2: --limit is 0"),
        ("step = 500", 'time_limit = "1h"', "holds for the whole plan"),
        ('"b.script"', "b.script", "is not valid TOML"),
        ('model = "b.script"', "", "run 2 has no `model`"),
        ("[[runs]]", "[[models]]", "does not hold one list of runs"),
        ('"b.script"\nthinking = false\nstep = 500', '"a.script"', "run 2 repeats run 1"),
        ('"b.script"\nthinking = false\nstep = 500', '"a.script"\nthinking_mode = "always"', "would share the folder"),
        ("b.jsonl", "absent.jsonl", "neither a file nor a known name"),
    ],
)
def test_a_fault_in_a_plan_is_named_before_any_work(old, new, cause, plan, script):
    assert cause in refusal(*plan(PLAN.replace(old, new))) and script.asked == []


def test_a_plan_can_be_raced(plan, script):
    assert "Not decided: the items ran out" in devicemark(*plan(), "--until-decided").stdout
    assert "same items" in refusal(*plan(PLAN + "limit = 1"), "--until-decided")
