import shutil

import pytest
from support.commands import CASES, as_json, devicemark, edit_json, read_rows, recompute, refusal
from support.folders import tamper

import devicemark as api
from devicemark.version import SCORING_VERSION


def flip_a_verdict(rows):
    rows[-1].update(correct=not rows[-1]["correct"], cause="wrong_answer" if rows[-1]["correct"] else None)
    return rows[-1]["key"]


def edit_a_prompt(rows):
    rows[3]["prompt"] += " Be brief."
    return rows[3]["key"]


def edit_a_gold(rows):
    rows[-2]["gold"] += "1"
    return rows[-2]["key"]


def drop_an_item(rows):
    return rows.pop(20)["key"]


CHEATS = [flip_a_verdict, edit_a_prompt, edit_a_gold, drop_an_item]


@pytest.mark.slow
def test_the_reference_runs_are_sound(data_dir):
    reference = CASES.parents[1] / "runs/reference"
    reports = as_json("verify", reference, reference / "race")["folders"]
    assert any(report["folder"].endswith("budget0") for report in reports)


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
def test_a_format_1_run_of_a_users_battery_at_its_own_cap_is_sound_and_not_partial(release):
    folder = CASES / "format-1-own-cap" / release
    readme = (folder / "README.md").read_text()
    assert "(partial run)" in readme and "0 of 2 items were lost" in readme
    [report] = as_json("verify", folder, "--battery", folder.parent / "own.jsonl")["folders"]
    assert report["gaps"] == ["recompute.py"] and "partial" not in " ".join(report["notes"])


def test_an_honest_folder_is_sound_and_says_what_was_not_checked(small_run):
    output = devicemark("verify", small_run).stdout
    assert output.splitlines()[0].endswith(": SOUND") and "not checked: that the named model" in output


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_that_recompute_cannot_see_is_named(cheat, small_run):
    key = tamper(small_run, cheat)
    # Only the count in setup.json shows the script that an item is gone.
    assert ("AGREE" in recompute(small_run, int(cheat is drop_an_item))) == (cheat is not drop_an_item)
    [problem] = as_json("verify", small_run, code=1)["folders"][0]["problems"][cheat is drop_an_item :]
    assert key in problem


@pytest.mark.slow
def test_the_worked_example_is_sound_until_it_is_tampered_with(reference, tmp_path):
    assert as_json("verify", reference / "cases/reference_run")["sound"]
    folder = shutil.copytree(reference / "cases/reference_run", tmp_path / "run", copy_function=shutil.copyfile)
    keys = [tamper(folder, cheat) for cheat in CHEATS]
    problems = as_json("verify", folder, code=1)["folders"][0]["problems"]
    assert all(any(f" {key}: " in problem for problem in problems) for key in keys)


def read_a_list_as_its_first(rows):
    row = next(row for row in rows if row["test"] == "mmlu_pro" and row["gold"] == "A")
    answer = "The answer is:\nA. an owl\nB. a wren"
    row |= {"answer": answer, "content_chars": len(answer), "parsed": "A", "answered": True, "correct": True}
    return row["key"]


@pytest.mark.slow
def test_the_references_reading_of_a_list_of_options_is_a_note(reference, tmp_path):
    folder = shutil.copytree(reference / "cases/reference_run", tmp_path / "run", copy_function=shutil.copyfile)
    key = tamper(folder, read_a_list_as_its_first)
    assert any(key in note and "a list" in note for note in as_json("verify", folder)["folders"][0]["notes"])


@pytest.mark.slow
def test_a_folder_scored_by_earlier_rules_is_told_so_and_brought_up_to_date(made_up_runs, tmp_path):
    folder = shutil.copytree(made_up_runs / "weak", tmp_path / "run")
    (folder / "journal.jsonl").unlink()
    key = tamper(folder, read_a_list_as_its_first)
    edit_json(folder / "setup.json", scoring_version="devicemark-1")
    output = devicemark("verify", folder, code=1).stdout
    assert key in output and "rules of devicemark-1" in output and "devicemark score" in output
    assert api.score(folder).setup["scoring_version"] == SCORING_VERSION
    devicemark("verify", folder)


def test_a_folders_own_code_is_never_run(small_run, tmp_path):
    (small_run / "recompute.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "Do not run it" in devicemark("verify", small_run, code=1).stdout
    devicemark("compare", small_run, small_run)
    devicemark("board", small_run, "--out", tmp_path / "site")
    assert not (tmp_path / "ran").exists()


def test_an_unreadable_folder_exits_2_and_the_others_are_still_checked(small_run, tmp_path):
    broken = shutil.copytree(small_run, tmp_path / "broken")
    edit_json(broken / "scores.json", tests=[])
    assert [one["status"] for one in as_json("verify", broken, small_run, code=2)["folders"]] == ["unreadable", "sound"]


@pytest.mark.slow
def test_a_copy_without_text_still_recomputes_verifies_and_compares(made_up_runs, tmp_path):
    runs = [made_up_runs / name for name in ("weak", "strong")]
    devicemark("export", *runs, "--no-text", "--out", tmp_path)
    everything = "".join(path.read_text() for path in (tmp_path / "strong").iterdir())
    assert "hacked" not in everything and "Write a" not in everything
    assert not {"prompt", "gold", "parsed", "answer", "thinking"} & set(read_rows(tmp_path / "strong/items.jsonl")[-1])
    assert "AGREE" in recompute(tmp_path / "strong")
    assert "holds no text" in devicemark("verify", tmp_path / "strong").stdout
    assert as_json("compare", tmp_path / "weak", tmp_path / "strong") == as_json("compare", *runs)
    assert len(as_json("board", tmp_path, "--out", tmp_path / "site")["rows"]) == 2


def test_export_never_replaces_a_run(small_run):
    assert "Choose another --out" in refusal("export", small_run, "--no-text", "--out", small_run.parent)
    assert api.load(small_run).items[0]["prompt"]
