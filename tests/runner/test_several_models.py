"""`--model`, given more than once."""

import shutil
import weakref

import filelock
import pytest
from support.commands import devicemark, edit_json, read_rows, refusal, write_rows
from support.tuning import CAP, QUESTIONS

import devicemark as api
from devicemark.runtimes.model_files import ModelFiles

USUAL = f"checkpoint-500__two.jsonl__max{CAP}"


@pytest.fixture
def words(tmp_path):
    battery = write_rows(tmp_path / "two.jsonl", QUESTIONS)
    return ["run", "--battery", battery, "--max-tokens", CAP, "--out", tmp_path / "runs"]


@pytest.fixture
def models(thinkers, tmp_path):
    """Three models of one name."""
    styles = ("plain", "special", "opened")
    return [shutil.copytree(thinkers / style, tmp_path / style / "checkpoint-500") for style in styles]


def each(*models):
    return [word for model in models for word in ("--model", model)]


def folders(tmp_path):
    return sorted(path.name for path in (tmp_path / "runs").iterdir())


def test_each_gets_a_folder_and_a_line_of_one_table_and_is_gone_before_the_next(words, models, tmp_path, monkeypatch):
    loaded, load = [], ModelFiles.load

    def watched(*given):
        assert not any(earlier() for earlier in loaded)
        model = load(*given)
        loaded.append(weakref.ref(model))
        return model

    monkeypatch.setattr(ModelFiles, "load", watched)
    printed = devicemark(*words, *each(*models)).stdout
    names = folders(tmp_path)
    assert len(names) == len(loaded) == 3 and names[0] == USUAL
    assert all(name in printed.rpartition(f"{models[2]}: ")[2].partition("\n")[2] for name in names)
    assert not any(str(tmp_path) in file.read_text() for file in (tmp_path / "runs").glob("*/*"))
    assert devicemark(*words, *each(*reversed(models))).stderr.count("already in") == 3


@pytest.mark.parametrize("more", [[], ["--battery", "arith-fresh", "--limit", 2, "--max-tokens", 4096]])
def test_new_weights_take_the_name_and_the_old_run_is_kept_and_carried_on(more, words, models, tmp_path):
    devicemark(*words, *more, "--model", models[0])
    [name] = folders(tmp_path)
    old, usual = api.load(tmp_path / "runs" / name), tmp_path / "runs" / name
    files = {file.name: file.read_bytes() for file in usual.iterdir()}

    shutil.move(models[0], tmp_path / "old")
    shutil.copytree(models[1], models[0])
    told = devicemark(*words, *more, "--model", models[0]).stderr
    new = api.load(usual)
    assert new.setup["model_sha256"] != old.setup["model_sha256"]
    assert old.path.name == f"{name}__{old.setup['model_sha256'][:8]}" and str(old.path) in told
    assert {file.name: file.read_bytes() for file in old.path.iterdir()} == files
    assert "a different run" in refusal(*words, *more, "--model", models[2], "--name", name)

    (old.path / "scores.json").unlink()
    write_rows(old.path / "journal.jsonl", read_rows(old.path / "journal.jsonl")[:1])
    shutil.rmtree(models[0])
    shutil.move(tmp_path / "old", models[0])
    devicemark(*words, *more, "--model", models[0])
    assert (old.path, api.load(usual).setup["resumed_items"]) == (usual, 1)
    assert folders(tmp_path) == [name, new.path.name] and api.load(new.path).setup == new.setup


def test_a_run_that_another_process_is_writing_is_not_moved(words, models, tmp_path):
    devicemark(*words, "--model", models[0])
    with filelock.FileLock(tmp_path / "runs" / USUAL / ".lock"):
        assert "Another process" in refusal(*words, "--model", models[1])
    assert folders(tmp_path) == [USUAL]


def test_one_that_fails_does_not_stop_the_rest_and_a_wrong_name_is_told_of_first(words, models, tmp_path):
    (models[0] / "model.safetensors").write_bytes(b"cut short")
    result = devicemark(*words, *each(*models, tmp_path / "typo"), code=2)
    assert result.stderr.index("typo") < result.stderr.index("Loading")
    assert "2 of 4 models failed" in result.stderr and len(folders(tmp_path)) == 2


@pytest.mark.parametrize(("error", "code"), [(MemoryError, 3), (ZeroDivisionError, 2), (KeyboardInterrupt, 130)])
def test_the_exit_code_says_whether_the_same_command_gets_further(error, code, words, models, tmp_path, monkeypatch):
    load = ModelFiles.load

    def failing(files, *given):
        if files.folder == models[0]:
            raise error
        return load(files, *given)

    monkeypatch.setattr(ModelFiles, "load", failing)
    devicemark(*words, *each(*models[:2], tmp_path / "typo"), code=code)
    assert folders(tmp_path) == ([] if error is KeyboardInterrupt else [USUAL])


def test_a_fault_that_all_share_is_told_once_before_any_work(words, models, tmp_path):
    for more, said in [
        (["--name", "both"], "--name names one folder"),
        (["--model", models[0] / "../checkpoint-500"], "given twice"),
        (["--model", ""], "is empty"),
        (["--battery", "nonesuch"], "nonesuch"),
        (["--device", "abacus"], "not usable"),
    ]:
        told = refusal(*words, *each(*models), *more)
        assert said in told and told.startswith("Preparing") and told.count("\n") == 2
    assert not (tmp_path / "runs").exists()


def test_a_model_that_cannot_take_the_battery_is_told_of_first(words, models):
    edit_json(models[1] / "config.json", max_position_embeddings=16)
    told = devicemark(*words, *each(*models[:2]), code=2).stderr
    assert told.index("The context is 16") < told.index("Loading")
