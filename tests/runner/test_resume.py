import shutil
import signal
import sys
from types import SimpleNamespace

import pytest
from support.commands import CASES, devicemark, finish, journal_length, read_rows, refusal, start, wait_for, write_rows
from support.thinker import BATTERY, CAP

import devicemark as api
from devicemark.core.config import RunIdentity
from devicemark.core.reply import Reply
from devicemark.store import writer
from devicemark.store.setup_file import read_config, read_setup

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
ITEMS = 60


@pytest.fixture
def long_run(thinkers, tmp_path):
    rows = [BATTERY[1 + key % 2] | {"key": key} for key in range(ITEMS)]
    options = ["--thinking", "on", "--max-tokens", CAP, "--batch-size", 1, "--out", tmp_path]
    return ["run", "--model", thinkers / "plain", "--battery", write_rows(tmp_path / "long.jsonl", rows), *options]


def assert_carries_on_to_the_unbroken_result(command, tmp_path):
    kept = journal_length(tmp_path / "broken")
    assert 0 < kept < ITEMS
    for name in ("broken", "unbroken"):
        devicemark(*command, "--name", name, "--no-reuse")
    for file in ("scores.json", "items.jsonl"):
        assert (tmp_path / "broken" / file).read_bytes() == (tmp_path / "unbroken" / file).read_bytes()
    assert api.load(tmp_path / "broken").setup["resumed_items"] == kept
    assert len(read_rows(tmp_path / "broken" / "journal.jsonl")) == ITEMS


@posix_only
@pytest.mark.parametrize(
    ("name", "code", "options"), [("SIGKILL", -9, []), ("SIGINT", 130, []), ("SIGKILL", -9, ["--temperature", 1.5])]
)
@pytest.mark.slow
def test_a_killed_run_carries_on(name, code, options, long_run, tmp_path):
    long_run += options
    process = start(*long_run, "--name", "broken", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(lambda: journal_length(tmp_path / "broken") >= 3 or process.poll() is not None)
    process.send_signal(signal.SIGSTOP)
    assert "Another process is writing" in refusal(*long_run, "--name", "broken")
    process.send_signal(getattr(signal, name))
    process.send_signal(signal.SIGCONT)
    finish(process, code)
    assert "unfinished run" in refusal("compare", tmp_path / "broken", tmp_path / "broken")
    with (tmp_path / "broken" / "journal.jsonl").open("a") as journal:
        journal.write('{"test": "mmlu_pro", "key": "59", "reply": "torn')
    assert_carries_on_to_the_unbroken_result(long_run, tmp_path)


def test_the_time_spent_on_kept_replies_is_on_disk_before_any_kill(monkeypatch, tmp_path):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(writer, "time", clock)
    with writer.FolderWriter(writer.Target(tmp_path, RunIdentity(model="m"))) as folder:
        folder.begin(read_config(CASES / "format-1").model_copy(update={"timings": None}))
        clock.now = 600
        folder.append({("math", "1"): Reply("2")})
        assert read_setup(tmp_path)["timings"]["seconds"] == 600


@posix_only
@pytest.mark.slow
def test_a_run_that_cannot_write_stops_and_carries_on(long_run, tmp_path):
    import resource

    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))  # noqa: E731
    assert "Every finished reply is kept" in finish(start(*long_run, "--name", "broken", preexec_fn=limit), 3)
    assert_carries_on_to_the_unbroken_result(long_run, tmp_path)


def test_a_folder_is_never_taken_over_by_another_run(thinkers, tiny_run, tmp_path):
    model = shutil.copytree(thinkers / "plain", tmp_path / "model")
    devicemark(*tiny_run, "--model", model)
    before = {path.name: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    for other in (["--thinking", "on"], ["--max-tokens", 9], ["--dtype", "bfloat16"], ["--limit", 1]):
        assert "--name" in refusal(*tiny_run, "--model", model, *other)
    (model / "chat_template.jinja").write_text("Hello " + (model / "chat_template.jinja").read_text())
    assert "template_sha256 was" in refusal(*tiny_run, "--model", model)
    assert {path.name: path.read_bytes() for path in (tmp_path / "run").iterdir()} == before


def test_a_finished_run_is_not_generated_again(thinkers, tiny_run):
    devicemark(*tiny_run, "--model", thinkers / "plain")
    said = devicemark(*tiny_run, "--model", thinkers / "plain").output
    assert "already in" in said and "Loading" not in said


@posix_only
@pytest.mark.slow
def test_a_run_that_is_grown_in_steps_and_killed_equals_one_made_at_once(long_run, tmp_path):
    # A repeated prompt would be reused too.
    write_rows(tmp_path / "long.jsonl", [BATTERY[2] | {"key": key, "system": f"No. {key}"} for key in range(ITEMS)])
    devicemark(*long_run, "--name", "small", "--limit", 5)
    process = start(*long_run, "--name", "grown")
    wait_for(lambda: journal_length(tmp_path / "grown") >= 8 or process.poll() is not None)
    process.kill()
    finish(process, -9)
    assert journal_length(tmp_path / "grown") < ITEMS
    devicemark(*long_run, "--name", "grown")
    devicemark(*long_run, "--name", "whole", "--no-reuse")
    grown, whole = api.load(tmp_path / "grown"), api.load(tmp_path / "whole")
    assert (grown.items, grown.scores, grown.setup["reused_items"]) == (whole.items, whole.scores, 5)
