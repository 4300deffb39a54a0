"""No command takes away work that a folder holds, and none ends in a traceback."""

import json
import os
import shutil
import signal
import sys

import pytest
from support.chat_stand_ins import OpenAiStandIn
from support.commands import devicemark, finish, read_rows, refusal, start, write_rows
from support.thinker import BATTERY

import devicemark as api

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("lines", [None, 0, 1])
def test_a_finished_folder_without_its_journal_is_not_run_over(lines, thinkers, tiny_run, tmp_path):
    devicemark(*tiny_run, "--model", thinkers / "plain")
    journal = tmp_path / "run/journal.jsonl"
    journal.unlink() if lines is None else write_rows(journal, read_rows(journal)[:lines])
    before = contents(tmp_path / "run")
    assert "left as it is" in refusal(*tiny_run, "--model", thinkers / "plain")
    assert contents(tmp_path / "run") == before


def test_a_copy_is_never_scored_over_its_source(small_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = shutil.copytree(small_run, tmp_path / "runs/partial")
    before = contents(source)
    for words in (["--out", "runs"], ["--out", tmp_path / "runs/../runs"], ["--name", "partial"]):
        assert "would replace" in refusal("score", "runs/partial", *words)
    assert contents(source) == before
    shutil.rmtree(source)
    before = contents(small_run)
    devicemark("score", small_run, "--out", "runs")
    assert contents(small_run) == before and contents(source)["items.jsonl"] == before["items.jsonl"]


def test_a_copy_is_never_scored_over_other_replies_that_have_no_journal(small_run, tmp_path):
    (small_run / "journal.jsonl").unlink()
    other = shutil.copytree(small_run, tmp_path / "out/partial")
    write_rows(other / "items.jsonl", [row | {"answer": "another"} for row in read_rows(other / "items.jsonl")])
    assert "holds other replies" in refusal("score", small_run, "--out", tmp_path / "out")


SAVED = {
    "no final line end": lambda raw: raw.rstrip(),
    "CR": lambda raw: raw.replace(b"\n", b"\r"),
    "a BOM and CRLF": lambda raw: b"\xef\xbb\xbf" + raw.replace(b"\n", b"\r\n"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_journal_that_an_editor_saved_keeps_every_reply(how, small_run, thinkers, tiny_run, tmp_path):
    journal = small_run / "journal.jsonl"
    journal.write_bytes(saved := SAVED[how](journal.read_bytes()))
    devicemark("score", small_run)
    assert journal.read_bytes() == saved
    devicemark(*tiny_run, "--model", thinkers / "plain")
    journal = tmp_path / "run/journal.jsonl"
    journal.write_bytes(SAVED[how](journal.read_bytes().splitlines(keepends=True)[0]))
    (tmp_path / "run/scores.json").unlink()
    devicemark(*tiny_run, "--model", thinkers / "plain")
    assert api.load(tmp_path / "run").setup["resumed_items"] == 1 and len(read_rows(journal)) == 2


def test_a_second_report_from_a_device_keeps_its_other_figures(small_run):
    devicemark("speed", "--reported-on", "Pixel 9", "--decode", 21, "--memory-mb", 900, "--add-to", small_run)
    devicemark("speed", "--reported-on", "pixel 9", "--decode", 19, "--add-to", small_run)
    [entry] = json.loads((small_run / "speed.json").read_text())["measurements"]
    assert (entry["decode_tokens_per_second"], entry["peak_memory_mb"]) == (19, 900)
    devicemark("verify", small_run)


@posix_only
@pytest.mark.parametrize("module", ["click", "numpy", "transformers"])
@pytest.mark.slow
def test_ctrl_c_during_an_import_is_clean_whatever_the_library_makes_of_it(module, thinkers, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"""
import os, signal, sys, time
def interrupt(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        try:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(60)
        except KeyboardInterrupt:
            raise ImportError("a half-loaded extension") from None
sys.addaudithook(interrupt)
""")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    options = {"env": os.environ | {"PYTHONPATH": path}, "preexec_fn": lambda: signal.signal(2, signal.SIG_DFL)}
    *before, last = finish(start("inspect", "--model", thinkers / "plain", **options), 130).splitlines()
    assert last.startswith("Interrupted.") and len(before) <= 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
@pytest.mark.slow
def test_too_little_memory_for_a_file_is_one_clear_error(tmp_path):
    import resource

    battery = write_rows(tmp_path / "b", [BATTERY[1]])
    with (tmp_path / "r").open("wb") as file:
        file.truncate(500 * 2**20)
    limit = lambda: resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)  # noqa: E731
    words = ["score", tmp_path / "r", "--battery", battery, "--name", "x", "--out", tmp_path]
    assert "Out of memory" in finish(start(*words, preexec_fn=limit), 3)


@pytest.fixture
def served(tiny_run):
    with OpenAiStandIn() as server:
        command = [*tiny_run, "--model", "tiny", "--server", server.url, "--concurrency", 1]
        devicemark(*command)
        yield command


@pytest.mark.parametrize(
    "spoilt",
    [
        {"reply": 5},
        {"reply": None},
        {"test": ["a"]},
        {"generated_tokens": "x"},
        {"generated_tokens": -1},
        {"capped": 3},
    ],
    ids=str,
)
def test_a_journal_line_that_is_no_result_is_asked_again(spoilt, served, tmp_path):
    folder = tmp_path / "run"
    items, (first, second) = read_rows(folder / "items.jsonl"), read_rows(folder / "journal.jsonl")
    write_rows(folder / "journal.jsonl", [first | spoilt, second])
    assert "sky: the journal lacks it" in devicemark("verify", folder, code=1).stdout
    devicemark("score", folder)
    (folder / "scores.json").unlink()
    devicemark(*served)
    assert read_rows(folder / "items.jsonl") == items and api.load(folder).setup["resumed_items"] == 1
    devicemark("verify", folder)


@pytest.mark.parametrize("copying", [["score"], ["export", "--no-text"]])
def test_a_copy_that_is_made_again_keeps_its_own_speeds(copying, served, tmp_path):
    source, copy = tmp_path / "run", tmp_path / "copies/run"
    for folder in (source, copy):
        devicemark("speed", "--add-to", folder, "--reported-on", folder.parent.name, "--decode", 9)
        devicemark(*copying, source, "--out", copy.parent)
    kept = json.loads((copy / "speed.json").read_text())["measurements"]
    assert {entry["device"] for entry in kept} == {tmp_path.name, "copies"}
    devicemark("verify", copy)


def test_a_copy_without_text_is_never_given_text_or_another_runs_rows(served, tmp_path):
    copies = tmp_path / "copies"
    devicemark("export", tmp_path / "run", "--no-text", "--out", copies)
    before = contents(copies / "run")
    assert "without text" in refusal("score", tmp_path / "run", "--out", copies)
    devicemark(*served, "--thinking", "on", "--out", tmp_path / "other")
    assert "of this run" in refusal("export", tmp_path / "other/run", "--no-text", "--out", copies)
    assert contents(copies / "run") == before
