"""What the layout promises: a new kind of test is one class, and grading never holds up the model."""

import threading
from dataclasses import dataclass

from support.commands import as_json, devicemark, journal_length, recompute, wait_for, write_rows
from support.thinker import BATTERY, CAP, assert_follows_script

import devicemark as api
from devicemark.core.item import Item
from devicemark.core.result import Verdict
from devicemark.tasks import TASKS
from devicemark.tasks.mmlu_pro import ChoiceItem


@dataclass(frozen=True)
class ContainsItem(Item):
    title = "Contains"

    gold: str = ""

    @classmethod
    def read(cls, fields, test, key, messages, group):
        return cls(test, key, messages, group, fields.text("gold"))

    def verdict(self, answer, workers):
        return Verdict(answered=bool(answer), correct=self.gold in answer)


def test_a_new_kind_of_test_is_one_class_and_one_line(thinkers, tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "contains", ContainsItem)
    rows = [BATTERY[0] | {"test": "contains", "key": gold, "gold": gold} for gold in ("friend", "foe")]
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


def test_a_slow_check_does_not_hold_up_the_model(thinkers, tmp_path, monkeypatch):
    real, threads = ChoiceItem.verdict, set()

    def wait_for_every_reply(*arguments):
        threads.add(threading.current_thread())
        wait_for(lambda: journal_length(tmp_path / "run") == 2, 60)
        return real(*arguments)

    monkeypatch.setattr(ChoiceItem, "verdict", wait_for_every_reply)
    battery = write_rows(tmp_path / "b", BATTERY[1:3])
    api.run(thinkers / "plain", battery=battery, max_tokens=CAP, batch_size=1, name="run", out=tmp_path)
    assert threads and threading.current_thread() not in threads


def test_python_runs_both_rows(thinkers, tmp_path):
    battery = write_rows(tmp_path / "b", BATTERY[1:3])
    off, on = api.run(thinkers / "plain", thinking="both", battery=battery, max_tokens=CAP, plain=True, out=tmp_path)
    assert_follows_script(off, thinking=False)
    assert_follows_script(on, thinking=True)
    assert on.setup["runtime"]["path"] == "plain"
