"""Windows refuses to replace a file that a program has open, and some programs also forbid writing to it."""

import errno
import os
from pathlib import Path

import pytest
from support.commands import devicemark, write_rows

import devicemark as api
from devicemark.support import files


def denied(path):
    return PermissionError(errno.EACCES, "Access is denied", str(path))


@pytest.fixture
def all_open(monkeypatch):
    """Every file that exists is open in some program."""
    replace = os.replace

    def windows_replace(source, target):
        if os.path.exists(target):
            raise denied(source)
        replace(source, target)

    monkeypatch.setattr(os, "replace", windows_replace)
    monkeypatch.setattr(files, "_RETRY_SECONDS", 0)


def lock(monkeypatch, is_locked):
    opened = Path.open

    def windows_open(path, mode="r", *more, **options):
        if path.name == "setup.json" and mode == "r+b" and is_locked():
            raise denied(path)
        return opened(path, mode, *more, **options)

    monkeypatch.setattr(Path, "open", windows_open)


@pytest.fixture
def scoring(tmp_path):
    rows = write_rows(tmp_path / "q.jsonl", [{"prompt": "?", "gold": "a", "reply": "a"}])
    return ["score", rows, "--battery", rows, "--name", "run", "--out", tmp_path]


def test_an_open_file_gets_its_new_content(all_open, tmp_path):
    for text in ("middling", "much longer than before", "short", ""):
        files.write_whole(tmp_path / "file", text)
        assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_a_folder_is_finished_and_scored_again_while_its_files_are_open(all_open, scoring, tmp_path):
    devicemark(*scoring)
    devicemark("score", tmp_path / "run")
    devicemark("verify", tmp_path / "run")


def test_a_run_outlasts_a_locked_setup(all_open, scoring, tmp_path, monkeypatch):
    monkeypatch.setattr("devicemark.store.writer._SAVE_SECONDS", 0)
    locks = [True]
    lock(monkeypatch, lambda: locks and locks.pop())
    devicemark(*scoring)
    assert not locks and api.load(tmp_path / "run").scores["composite"]["value"] == 1


def test_a_lock_that_lasts_is_not_called_a_full_disk(all_open, scoring, monkeypatch):
    with monkeypatch.context() as locked:
        lock(locked, lambda: True)
        said = devicemark(*scoring, code=3).stderr
    assert "setup.json" in said and "Close any program" in said and "space" not in said
    devicemark(*scoring)
