"""The examples in docs/architecture.md, run as they stand."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest
from support.commands import as_json, devicemark, recompute, write_rows
from support.thinker import BATTERY, CAP

import devicemark as api
from devicemark.runtimes.table import RUNTIMES
from devicemark.tasks import TASKS

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")


@pytest.fixture
def follow(monkeypatch):
    def run_example(heading, table, row):
        # This has the row taken out again afterwards.
        monkeypatch.setitem(table, row, None)
        monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
        exec(re.search(rf"(?s)## {heading}\n.*?```python\n(.*?)```", PAGE)[1], vars(module))

    return run_example


def test_every_file_that_the_page_names_exists():
    named = set(re.findall(r"`((?:\w+/)+(?:\w+\.\w+)?)`", PAGE)) - {"cases/", "replies/", "cpu/"}
    assert len(named) > 30
    assert [name for name in named if not ((ROOT / name).exists() or (ROOT / "devicemark" / name).exists())] == []


def test_adding_a_kind_of_test(follow, thinkers, tmp_path):
    follow("Adding a kind of test", TASKS, "contains")
    rows = [
        {"test": "contains", "key": gold, "prompt": BATTERY[0]["prompt"], "gold": gold} for gold in ("friend", "foe")
    ]
    battery = write_rows(tmp_path / "b", [*rows, BATTERY[2]])
    run = api.run(thinkers / "plain", battery=battery, max_tokens=CAP, name="run", out=tmp_path)
    assert {name: test["acc"] for name, test in run.scores["tests"].items()} == {"mmlu_pro": 1, "contains": 0.5}
    assert set(run.scores["time_frontier"]["acc"]) == {1}
    assert "AGREE" in recompute(run.path) and "| Contains | 2 | 50.0% |" in (run.path / "README.md").read_text()
    assert as_json("verify", run.path, "--battery", battery)["folders"][0]["gaps"] == []
    assert api.score(run.path).items == run.items
    devicemark("export", run.path, "--no-text", "--out", tmp_path / "bare")
    assert as_json("compare", run.path, tmp_path / "bare")["tests"]["contains"]["n"] == 2
    assert as_json("board", tmp_path / "bare", "--out", tmp_path / "site")["rows"][0]["contains"] == 0.5


def test_adding_a_runtime(follow, tmp_path):
    follow("Adding a runtime", RUNTIMES, "echo")
    (model := tmp_path / "paris.echo").write_text("Paris")
    battery = write_rows(tmp_path / "b", [{"prompt": "Which city?", "gold": gold} for gold in ("Paris", "Rome")])
    run = api.run(model, battery=battery, out=tmp_path)
    assert (run.setup["backend"], [row["correct"] for row in run.items]) == ("echo", [True, False])
    assert "AGREE" in recompute(run.path) and api.verify(run, battery=battery)["status"] == "sound"
    assert "already in" in devicemark("run", "--model", model, "--battery", battery, "--out", tmp_path).output
    assert api.run(model, backend="echo", battery=battery, max_tokens=3, out=tmp_path).items[0]["answer"] == "Par"
    assert as_json("inspect", "--model", model)["stop_tokens"] == ["\0"]
    with pytest.raises(api.DevicemarkError, match="--dtype does not apply to an echo file"):
        api.run(model, battery=battery, dtype="float32", out=tmp_path)
