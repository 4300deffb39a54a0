"""From specs to folders, on the scripted runtime."""

import errno
import threading

import pytest
from support.commands import deviations, devicemark, journal_length, wait_for, write_rows
from support.scripted import Script

import devicemark as api
from devicemark.store import journal
from devicemark.store.setup_file import read_setup
from devicemark.tasks.question import QuestionItem

PROMPTS = ["One?", "Two?", "Three?"]


@pytest.fixture
def script(monkeypatch):
    return Script({prompt: (f"They ask: {prompt}", "yes") for prompt in PROMPTS}).install(monkeypatch)


@pytest.fixture
def options(tmp_path):
    battery = write_rows(tmp_path / "b.jsonl", [{"prompt": prompt, "gold": "yes"} for prompt in PROMPTS])
    return {"model": "m.script", "battery": battery, "max_tokens": 64, "out": tmp_path, "name": "run"}


def asked(script):
    return [question for question, _ in script.asked]


def test_an_item_that_fails_blocks_no_other_and_is_asked_last_the_next_time(script, options, tmp_path):
    script.faults = {"Three?": "no luck", "Two?": KeyboardInterrupt(), "One?": KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        api.run(**options)
    script.faults, script.asked = {"Three?": "no luck"}, []
    with pytest.raises(api.RunStopped, match="questions 3: no luck"):
        api.run(**options)
    assert asked(script)[2:] == ["Three?"]
    assert (
        read_setup(tmp_path / "run")["failed_items"] == ["questions 3"] and not (tmp_path / "run/scores.json").exists()
    )
    script.faults, script.asked = {}, []
    run = api.run(**options)
    assert (asked(script), run.scores["composite"]["value"], run.setup["resumed_items"]) == (["Three?"], 1, 2)
    assert "failed_items" not in run.setup


def test_a_failure_with_thinking_off_does_not_stop_the_run_with_it_on(script, options, tmp_path):
    script.faults = {"Two?": "no luck"}
    with pytest.raises(api.RunStopped, match=r"(?s)In run, 1 item.*In run__thinking, 1 item"):
        api.run(**options, thinking="both")
    assert [journal_length(tmp_path / name) for name in ("run", "run__thinking")] == [2, 2]


def test_a_journal_that_cannot_be_written_stops_the_runtime(script, options, monkeypatch):
    def disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(journal, "append", disk_full)
    with pytest.raises(api.RunStopped, match="No space") as stopped:
        api.run(**options)
    assert stopped.traceback and (asked(script), script.open_calls) == (["Three?"], 0)


def test_a_runtime_that_cannot_branch_still_thinks_once_for_a_sweep(script, options):
    short, long, free = api.run(**options, thinking="on", thinking_budget=[10, 40, None])
    assert [forced for question, forced in script.asked if question == "One?"] == ["", "<think>The\n</think>\n\n"]
    assert [run.items[0]["thinking"] for run in (short, long, free)] == ["The", "They ask: One?", "They ask: One?"]
    assert [run.items[0]["thought_cut"] for run in (short, long, free)] == [True, False, False]


def test_a_users_own_battery_at_their_own_cap_is_not_a_partial_run(script, options):
    words = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]
    said = devicemark("run", *words, "--thinking", "on").stdout
    assert "artial" not in said and "0 of 3" not in said
    assert deviations(api.run(**options | {"name": "few"}, limit=2)) == ["a limit of 2 items"]


def test_a_slow_check_does_not_hold_up_the_model(script, options, tmp_path, monkeypatch):
    real, threads = QuestionItem.verdict, set()

    def wait_for_every_reply(*arguments):
        threads.add(threading.current_thread())
        wait_for(lambda: journal_length(tmp_path / "run") == len(PROMPTS), 60)
        return real(*arguments)

    monkeypatch.setattr(QuestionItem, "verdict", wait_for_every_reply)
    api.run(**options)
    assert threads and threading.current_thread() not in threads
