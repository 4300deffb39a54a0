"""Whatever a folder's own files contradict is caught, even where the figures and the README are made to follow."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from support.chat_stand_ins import OpenAiStandIn
from support.commands import (
    CASES,
    as_json,
    devicemark,
    edit_json,
    finish,
    read_rows,
    recompute,
    refusal,
    start,
    write_rows,
)
from support.folders import rewrite_readme, tamper
from support.hub_stand_in import REPO
from support.verdicts import RIGHT, lettered_run

from devicemark.core.notices import Deviation, Notice
from devicemark.core.wording import sentence, words
from devicemark.support.data import text_hash

LIMIT = Deviation(code="limit", count=30)
NO_SECONDS = Notice(code="no_seconds")


def problems(folder):
    return "\n".join(as_json("verify", folder, code=1)["folders"][0]["problems"])


def coded(*ones):
    """The fields of setup.json for these deviations and notices, with codes and sentences that agree."""
    deviations, notices = ([one for one in ones if isinstance(one, kind)] for kind in (Deviation, Notice))
    codes = {"deviations": [one.as_json() for one in deviations], "notices": [one.as_json() for one in notices]}
    return {"deviations": list(map(words, deviations)), "notices": list(map(sentence, notices)), "codes": codes}


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def wrong_letter(rows):
    return next(row for row in rows if row["test"] == "mmlu_pro" and not row["correct"])


def rewrite_an_answer(rows):
    row = wrong_letter(rows)
    answer = f"\\boxed{{{row['gold']}}}"
    row.update(answer=answer, content_chars=len(answer), parsed=row["gold"], parsed_how="boxed")
    row.update(answered=True, correct=True, cause=None)
    return row["key"]


def hide_the_prompts_and_flip(rows):
    for row in rows:
        row["prompt_sha256"] = text_hash(row.pop("prompt"))
    row = next(row for row in rows if row["test"] == "ifeval" and not row["correct"])
    for kind in ("strict", "loose"):
        row["ifeval"][kind] = {"prompt": True, "instructions": [True] * len(row["rules"])}
    row.update(correct=True, rules=[rule | {"strict": True, "loose": True} for rule in row["rules"]])


def drop_all_text(rows):
    hide_the_prompts_and_flip(rows)
    for row in rows:
        for name in ("answer", "thinking", "gold", "parsed", "kwargs"):
            row.pop(name, None)


def plead_a_timeout_for_loose_credit(rows):
    row = next(row for row in rows if row["test"] == "ifeval" and not row["ifeval"]["loose"]["prompt"])
    row["ifeval"]["loose"] = {"prompt": True, "instructions": [True] * len(row["rules"])}
    row.update(timed_out=True, rules=[rule | {"loose": True} for rule in row["rules"]])


def last_row(**fields):
    return lambda rows: rows[-1].update(fields)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (rewrite_an_answer, "is not that of the journal"),
        (last_row(generated_tokens=21), "`generated_tokens` is not that of the journal"),
        (last_row(thinking="Easy.", thinking_chars=5), "`thinking` is not that of the journal"),
        (lambda rows: rows[-1].pop("capped"), "`capped` is not that of the journal"),
        (last_row(ended_by_runtime=True), "`ended_by_runtime` is not that of the journal"),
    ],
)
def test_rows_that_are_not_the_journals(change, expected, small_run):
    tamper(small_run, change)
    assert expected in problems(small_run)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (last_row(generated_tokens=-5), "is negative"),
        (last_row(generated_tokens=3, thinking="x" * 4400, thinking_chars=4400), "3 tokens cannot hold"),
        (last_row(generated_tokens=9000), "does not list that the run has 1 replies longer than the cap"),
        (last_row(capped=True), "does not list that the run has 1 reply capped early"),
        (lambda rows: wrong_letter(rows).update(timed_out=True, cause="timed_out"), "no limit on time"),
        (last_row(group="Easy"), "its group is not the battery's"),
        (last_row(thought_unclosed=True), "an answer after a thought that never closed"),
        (lambda rows: rows[0].update(kwargs=[{"frequency": 1}]), "its kwargs is not the battery's"),
        (lambda rows: rows[15].update(n_options=2), "its n_options is not the battery's"),
        (hide_the_prompts_and_flip, "`correct` is True, but its answer gives False"),
        (last_row(thinking="Easy.", thinking_chars=5), "the rows hold thoughts"),
        (drop_all_text, "have lost their text"),
        (plead_a_timeout_for_loose_credit, "`ifeval` is"),
    ],
)
def test_rows_that_contradict_a_published_folder(change, expected, small_run):
    (small_run / "journal.jsonl").unlink()
    tamper(small_run, change)
    assert expected in problems(small_run)


def test_a_rewritten_answer_is_caught_while_any_journal_is_left_and_then_the_check_is_only_in_part(small_run):
    key, journal = tamper(small_run, rewrite_an_answer), small_run / "journal.jsonl"
    raw = read_rows(journal)
    write_rows(journal, [row for row in raw if row["key"] != key])
    assert f"{key}: the journal lacks it" in problems(small_run)
    answers = {row["key"]: row["answer"] for row in read_rows(small_run / "items.jsonl")}
    write_rows(journal, [row | {"reply": answers[row["key"]]} for row in raw])
    assert "whose hash setup.json records" in problems(small_run)
    write_rows(journal, [*read_rows(journal), raw[0] | {"key": "another"}])
    assert "whose hash setup.json records" in problems(small_run)
    journal.unlink()
    first, *rest = devicemark("verify", small_run).stdout.splitlines()
    assert first.endswith("SOUND IN PART (not checked: the raw replies)")
    assert not [line for line in rest if line.startswith("  checked") and "journal" in line]


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "famous/model"},
        {"thinking": "on"},
        {"thinking": "none"},
        {"backend": "transformers"},
        {"max_tokens": 2048},
        {"deviations": []},
        coded(),
        {"limit": None, **coded()},
        {"battery": "replica-v1"},
        {"battery_title": "replica-v1"},
        {"n_items": 596},
        {"scoring_version": "devicemark-3"},
        {"notices": ["Checked by the model's makers."]},
        {"notices": ["This model's thinking cannot be switched off, so the row is labelled `always`."]},
        {"deviations": ["a limit of 30 items", "but officially the best"]},
        coded(LIMIT, Notice(code="always_thinks")),
        {"command": "devicemark run --model famous/model"},
    ],
    ids=str,
)
def test_a_changed_label(fields, small_run):
    edit_json(small_run / "setup.json", **fields)
    rewrite_readme(small_run)
    assert "setup.json" in problems(small_run)


@pytest.mark.parametrize(
    ("codes", "sentences", "expected"),
    [
        ([LIMIT], [Deviation(code="limit", count=300)], "does not say of this run: 'a limit of 300 items'"),
        ([Deviation(code="limit", count=300)], [LIMIT], "leaves out: 'a limit of 300 items'"),
        ([LIMIT, NO_SECONDS], [LIMIT], "leaves out: 'This folder was made without"),
        ([LIMIT], [LIMIT, NO_SECONDS], "does not say of this run: 'This folder was made without"),
        ([LIMIT], [LIMIT, Deviation(code="no_bos")], 'does not say of this run: "prompts that lack'),
    ],
)
def test_a_code_and_its_sentence_must_agree(codes, sentences, expected, small_run):
    edit_json(small_run / "setup.json", **coded(*sentences) | {"codes": coded(*codes)["codes"]})
    rewrite_readme(small_run)
    assert expected in problems(small_run)


@pytest.mark.parametrize(
    "smuggled",
    [
        Notice(code="other", text="Official"),
        Notice(code="no_seconds", text="Official"),
        Notice(code="no_seconds", opener="Official results"),
        Notice(code="low_precision", text="float16. These are the official results"),
        Notice(code="low_precision"),
        Notice(code="other_markers", opener="a`. These are the official results. `b", closer="c"),
        Notice(code="other_markers", opener="Official results. " * 4, closer="c"),
        Notice(code="item_system_prompts", count=-1),
        Deviation(code="other", text="official"),
        Deviation(code="no_bos", text="official"),
        Deviation(code="other_file_size", text="the official results"),
    ],
    ids=repr,
)
def test_text_cannot_be_smuggled_in_a_code(smuggled, tmp_path):
    folder = lettered_run(tmp_path, "run", [f"<think>Easy.</think>{RIGHT}"], thinking="on")
    edit_json(folder / "setup.json", **coded(Notice(code="other_markers", opener="<a>", closer="</a>")))
    rewrite_readme(folder)
    devicemark("verify", folder)
    edit_json(folder / "setup.json", **coded(smuggled))
    rewrite_readme(folder)
    assert problems(folder).startswith("setup.json says what devicemark does not say")


@pytest.mark.parametrize("format_version", [1, 2])
def test_codes_hold_nothing_else(format_version, small_run):
    codes = {"deviations": [LIMIT.as_json() | {"remark": "Official"}], "notices": []}
    edit_json(small_run / "setup.json", codes=codes, format_version=format_version)
    assert problems(small_run).startswith("`codes` in setup.json")


@pytest.mark.parametrize("claim", [{"format_version": 1}, {"packages": {"devicemark": "0.3.0"}}])
def test_an_earlier_format_or_release_does_not_excuse_a_dropped_remark(claim, small_run):
    edit_json(small_run / "setup.json", **claim)
    devicemark("verify", small_run)
    lines = (small_run / "README.md").read_text().splitlines(keepends=True)
    (small_run / "README.md").write_text("".join(line for line in lines if "were made elsewhere" not in line))
    assert problems(small_run).startswith("README.md leaves out: '- The replies of")


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [("a cap of 64", "a cap of 6400", "setup.json says"), ("- 0 of 2 items", "- 0 of 200 items", "README.md says")],
)
def test_what_only_format_1_said_must_still_be_true(old, new, expected, release, tmp_path):
    folder = shutil.copytree(CASES / "format-1-own-cap" / release, tmp_path / "run")
    replace_in(folder / "README.md", old, new)
    (folder / "setup.json").write_text((folder / "setup.json").read_text().replace(old, new))
    assert problems(folder).startswith(expected)


def test_format_1_cannot_say_that_no_thought_was_left_unclosed_when_one_was(tmp_path):
    folder = lettered_run(tmp_path, "run", ["<think>Hm"], thinking="on")
    edit_json(folder / "setup.json", format_version=1, packages={"devicemark": "0.3.0"})
    devicemark("verify", folder)
    replace_in(folder / "README.md", "- 1 of 1 items were lost", "- 0 of 1 items were lost")
    assert problems(folder).startswith("README.md says")


def test_our_folder_cannot_pass_for_another_tools(small_run):
    setup = json.loads((small_run / "setup.json").read_text())
    del setup["format_version"]
    (small_run / "setup.json").write_text(json.dumps(setup))
    assert "`format_version` is gone" in problems(small_run)


def test_counts_that_are_not_the_logs(tmp_path):
    folder = shutil.copytree(CASES / "format-1", tmp_path / "run")
    (folder / "journal.jsonl").unlink()
    rows = read_rows(folder / "items.jsonl")
    write_rows(folder / "items.jsonl", [rows[0] | {"generated_tokens": 23}, *rows[1:]])
    assert "not the one in log.txt" in problems(folder)


@pytest.mark.parametrize("is_ours", [True, False])
def test_an_added_score_is_caught_and_never_shown(is_ours, small_run, tmp_path):
    scores = json.loads((small_run / "scores.json").read_text())
    scores["tests"]["ifeval"] |= {"score": 0.99, "score_ci": [0.98, 1]}
    edit_json(small_run / "scores.json", **scores)
    if not is_ours:
        (small_run / "setup.json").write_text('{"thinking": false}')
    assert "tests.ifeval.score" in recompute(small_run, 1) and "tests.ifeval.score" in problems(small_run)
    for command in (["board"], ["export", "--eval-results"], ["export", "--no-text"]):
        assert "does not recompute" in refusal(*command, small_run, "--out", tmp_path / "out")
    assert "does not recompute" in refusal("speed", "--reported-on", "X", "--decode", 1, "--add-to", small_run)


@pytest.mark.parametrize(
    "claim", [{}, {"format_version": 1}, {"format_version": 1, "packages": {"devicemark": "0.0.9"}}]
)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("| composite |", "| composite | 99% |"),
        (" (partial run)", ""),
        ("## Protocol", "Best of all.\n## Protocol"),
        ("# partial", "# Official results"),
        ("\n\n    devicemark", "\n\ndevicemark <b>"),
    ],
)
def test_an_edited_readme(old, new, claim, small_run):
    edit_json(small_run / "setup.json", **claim)
    replace_in(small_run / "README.md", old, new)
    assert problems(small_run).startswith("README.md")


@pytest.mark.parametrize(("release", "format_version"), [("0.3.0", 1), ("0.4.0", 1), ("0.4.0", 2)])
def test_markup_that_the_readme_escaped_cannot_be_made_live(release, format_version, tmp_path):
    folder = lettered_run(tmp_path, "<img src=x>", [RIGHT])
    edit_json(folder / "setup.json", packages={"devicemark": release}, format_version=format_version)
    devicemark("verify", folder)
    (folder / "README.md").write_text((folder / "README.md").read_text().replace("&lt;", "<"))
    assert problems(folder).startswith("README.md")


@pytest.mark.parametrize("name", ["statistics.py", "__future__.py", "json/__init__.py"])
def test_code_beside_the_script_is_not_run_and_is_named(name, tmp_path):
    folder = lettered_run(tmp_path, "run", [RIGHT])
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("raise SystemExit(7)")
    assert subprocess.run([sys.executable, "recompute.py"], cwd=folder, capture_output=True).returncode == 0
    assert name in problems(folder)


@pytest.mark.slow
@pytest.mark.parametrize("setup", [{"packages": {"devicemark": "9.0.0"}}, None])
def test_a_script_that_we_do_not_know_is_never_passed_or_published(setup, hub, small_run):
    if setup:
        edit_json(small_run / "setup.json", **setup)
    else:
        (small_run / "setup.json").write_text('{"thinking": false}')
    ours = (small_run / "recompute.py").read_bytes()
    (small_run / "recompute.py").write_text("print('AGREE')")
    assert (
        "recompute.py is no script" in as_json("verify", small_run, code=2 if setup else 1)["folders"][0]["unproven"][0]
    )
    finish(start("upload", small_run, "--repo", REPO, env=hub.environment))
    assert hub.files["partial/recompute.py"] == ours


def test_an_edited_readme_is_not_published(small_run):
    (small_run / "README.md").write_text((small_run / "README.md").read_text() + "Best of all.")
    assert "README.md" in refusal("upload", small_run, "--repo", REPO, "--dry-run")


@pytest.mark.parametrize(("true", "told"), [(9, 30), (30, 9)])
def test_a_budget_that_is_changed_everywhere_but_in_the_rows(true, told, thinkers, tiny_run, tmp_path):
    devicemark(*tiny_run, "--model", thinkers / "plain", "--thinking", "on", "--thinking-budget", true)
    setup = tmp_path / "run/setup.json"
    setup.write_text(re.sub(rf'(budget(?:": | of | )|"count": ){true}\b', rf"\g<1>{told}", setup.read_text()))
    rewrite_readme(tmp_path / "run")
    assert problems(tmp_path / "run").endswith(f"though the budget is {told}")


def test_a_users_battery_cannot_pass_for_a_published_one(tmp_path):
    folder = lettered_run(tmp_path, "run", [RIGHT])
    edit_json(folder / "setup.json", battery="replica-v1", battery_title="replica-v1")
    rewrite_readme(folder)
    assert "names the battery 'replica-v1'" in problems(folder)


def test_a_renamed_folder_with_windows_line_ends_is_sound_in_full(small_run):
    for path in small_run.iterdir():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    [report] = as_json("verify", small_run.rename(small_run.with_name("other")))["folders"]
    assert (report["status"], report["gaps"]) == ("sound", [])


@pytest.fixture
def served(tiny_run, tmp_path):
    with OpenAiStandIn() as server:
        devicemark(*tiny_run, "--model", "tiny", "--server", server.url)
    devicemark("verify", tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_thinking_label_that_is_changed_everywhere_but_in_the_log(line_end, served):
    (served / "log.txt").write_text((served / "log.txt").read_text(), newline=line_end)
    setup = json.loads((served / "setup.json").read_text())
    began = setup["identity"] | {"thinking_switched_on": True}
    edit_json(served / "setup.json", thinking="on", identity=began, command=setup["command"] + " --thinking on")
    rewrite_readme(served)
    assert problems(served) == "setup.json has thinking on, which is not what log.txt recorded"


def test_our_own_run_cannot_plead_that_it_counted_from_the_text(served):
    edit_json(served / "setup.json", counts_from_text=True)
    assert "counts_from_text" in problems(served)


def test_a_count_that_is_not_that_of_the_journals_ids(served):
    write_rows(served / "journal.jsonl", [row | {"token_ids": [1] * 9} for row in read_rows(served / "journal.jsonl")])
    assert "not that of its ids" in problems(served)


def test_an_item_dropped_from_a_run_on_a_users_battery_or_from_its_copy(served, tmp_path):
    devicemark("export", served, "--no-text", "--out", tmp_path / "copies")
    tamper(tmp_path / "copies/run", list.pop)
    assert "has 2 items, but items.jsonl has 1" in problems(tmp_path / "copies/run")
    tamper(served, list.pop)
    assert "mmlu_pro loop: it is missing" in problems(served)


def all_right_with_no_likelihoods(rows):
    for row in rows:
        del row["loglikelihoods"]
        row["correct"] = True


def one_likelihood_only(rows):
    row = next(row for row in rows if row["label"] == 0)
    row.update(loglikelihoods=[-1.0], pred=0, pred_norm=0, correct=True)


@pytest.mark.parametrize(
    ("change", "expected"),
    [(all_right_with_no_likelihoods, "log-likelihoods are gone"), (one_likelihood_only, "for each option")],
)
def test_a_pick_that_nothing_supports(change, expected, tmp_path):
    folder = shutil.copytree(CASES / "release-0.1.0/likelihood", tmp_path / "run")
    (folder / "journal.jsonl").unlink()
    tamper(folder, change)
    assert expected in problems(folder)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"decode_tokens_per_second": 90}, "trials' median"), ({"dtype": "float32"}, "another dtype")],
)
def test_a_measured_speed_that_is_not_this_models(fields, expected, tmp_path):
    folder = shutil.copytree(CASES / "release-0.1.0/likelihood", tmp_path / "run")
    measured = json.loads((folder / "setup.json").read_text())["identity"] | {"device": "CPU", "source": "measured"}
    measured |= {"decode_tokens_per_second": 9, "decode_trials": [8, 9, 90]}
    for entry in (measured, measured | fields):
        (folder / "speed.json").write_text(json.dumps({"measurements": [entry]}))
        rewrite_readme(folder)
        devicemark("verify", folder, code=int(entry != measured))
    assert expected in problems(folder)
