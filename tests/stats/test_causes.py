import pytest
from support.commands import as_json, devicemark, edit_json, read_rows, write_rows
from support.folders import rewrite_readme
from support.verdicts import LOOP, RIGHT, WRONG, lettered_run, line

import devicemark as api
from devicemark.stats.causes import ends_in_a_loop, losses
from devicemark.store import recompute
from devicemark.store.folder import read_folder
from devicemark.store.items import prompt_hash, read_result
from devicemark.support.data import text_hash

PROSE = (
    "A train leaves at nine and covers the first sixty miles slowly, since the line is being mended. After the "
    "junction it doubles its speed, so the second stretch takes half as long. Adding both gives the whole journey, "
    "from which we must still take away the stop at the harbour, which the question mentions in passing. That leaves"
)
REPLIES = [
    (None, {"reply": f"<think>Easy.</think>{RIGHT}"}),
    (None, {"reply": f"<think>Easy.</think>{RIGHT} {LOOP * 2}", "capped": True}),
    ("thought_unclosed", {"reply": f"<think>{LOOP * 2}", "capped": True}),
    ("looped", {"reply": f"<think>Hm.</think>{WRONG} {LOOP * 2}", "capped": True}),
    ("looped", {"reply": f"<think>Hm.</think>{LOOP}", "capped": None}),
    ("capped", {"reply": f"<think>{LOOP}</think>{PROSE}", "capped": True}),
    ("no_answer", {"reply": f"<think>{RIGHT}</think>{PROSE}"}),
    ("wrong_answer", {"reply": f"<think>Hm.</think>{LOOP} {WRONG}"}),
]
CAUSES = [cause for cause, _ in REPLIES]


@pytest.fixture
def folder(tmp_path):
    return lettered_run(tmp_path, "run", [reply for _, reply in REPLIES], thinking="on")


def without_causes(folder):
    rows = read_rows(folder / "items.jsonl")
    write_rows(folder / "items.jsonl", [{name: row[name] for name in row if name != "cause"} for row in rows])
    return folder


def copy_without_text(folder):
    devicemark("export", folder, "--no-text", "--out", folder.parent / "bare")
    return folder.parent / "bare" / folder.name


def causes(folder):
    return [row.cause for row in read_folder(folder).results]


def problems(folder):
    return as_json("verify", folder, code=1)["folders"][0]["problems"]


def test_each_item_has_the_first_cause_that_is_true_of_it(folder):
    assert [row["cause"] for row in api.load(folder).items] == CAUSES
    assert "| the reply looped | 2 | 25.0 |" in (folder / "README.md").read_text()
    shown = [" ".join(line.split()) for line in devicemark("score", folder).stdout.splitlines()]
    assert {"the thought never closed 1 12.5", "the reply looped 2 25.0", "the answer was wrong 1 12.5"} <= set(shown)


def test_causes_that_only_the_verdict_or_the_runtime_shows():
    assert read_result(line("ifeval", 1, [True, False])).cause == "broke_instruction"
    assert read_result(line("ifeval", 1, [True, True])).cause is None
    assert read_result(line("math", 1, False) | {"timed_out": True}).cause == "timed_out"
    assert read_result(line("math", 1, False) | {"capped": False, "ended_by_runtime": True}).cause == "looped"


def test_a_missing_reply_is_a_cause_of_its_own_also_without_the_journal(tmp_path):
    battery = write_rows(tmp_path / "own.jsonl", [{"key": key, "prompt": "Yes?", "gold": "yes"} for key in "ab"])
    replies = write_rows(tmp_path / "replies.jsonl", [{"test": "questions", "key": "a", "reply": "no"}])
    folder = api.score(replies, name="crashed", battery=str(battery), missing_as_wrong=True, out=tmp_path).path
    (folder / "journal.jsonl").unlink()
    devicemark("score", folder)
    assert causes(folder) == ["wrong_answer", "missing"]
    assert "lacks 1 reply" in devicemark("compare", folder, folder, "--fail-if-worse", code=2).stderr


def test_the_points_lost_and_the_composite_add_up_to_100_with_part_marks():
    lines = [
        line("ifeval", 1, [True, False, False], loosely=[True, True, False]),
        line("ifeval", 2, [False], loosely=[True]) | {"capped": True},
        line("ifeval", 3, [True, True]),
        line("math", 1, False),
        line("math", 2, True),
    ]
    lost = losses(list(map(read_result, lines)))
    assert lost["wrong_answer"].points == 0.25
    assert lost["capped"].points == round((1 / 3 + 1 / 6) / 4 / 2, 4)
    composite = recompute.compute(lines, "any", None)["composite"]["value"]
    assert composite + sum(loss.points for loss in lost.values()) == pytest.approx(1, abs=3e-4)


def test_an_older_folder_has_its_causes_from_its_rows_and_its_copy_keeps_them(folder):
    assert causes(without_causes(folder)) == CAUSES
    bare = copy_without_text(folder)
    assert causes(bare) == CAUSES and "cannot be told" not in (bare / "README.md").read_text()


def test_the_replicas_folder_has_causes_whatever_it_means_by_the_word(folder):
    (folder / "setup.json").write_text('{"thinking": true}')
    write_rows(folder / "items.jsonl", [row | {"cause": 7} for row in read_rows(folder / "items.jsonl")])
    assert causes(folder) == causes(copy_without_text(folder)) == CAUSES


def test_where_a_loop_cannot_be_told_that_is_said_and_is_no_change(folder):
    old = without_causes(copy_without_text(folder))
    assert causes(old)[3:6] == ["capped", "no_answer", "capped"]
    again = copy_without_text(old)
    assert "a loop cannot be told: 3 of the items" in (again / "README.md").read_text()
    result = as_json("compare", old, folder)
    assert all(change["a"] == change["b"] for change in result["causes"].values())
    assert any("loop cannot be told" in note for note in result["notes"])


@pytest.mark.parametrize(("key", "cause"), [(3, "capped"), (5, "looped"), (7, None), (0, "wrong_answer"), (6, "flu")])
def test_verify_catches_a_falsified_cause(folder, key, cause):
    rows = read_rows(folder / "items.jsonl")
    rows[key]["cause"] = cause
    write_rows(folder / "items.jsonl", rows)
    rewrite_readme(folder)
    assert problems(folder) == [f"mmlu_pro {key}: `cause` is {cause}, but its reply and verdict give {CAUSES[key]}"]


def test_verify_catches_a_wrong_answer_called_a_loop_in_a_copy_without_text(folder):
    bare = copy_without_text(folder)
    assert any("looped" in line for line in as_json("verify", bare)["folders"][0]["not_checked"])
    *rest, last = read_rows(bare / "items.jsonl")
    write_rows(bare / "items.jsonl", [*rest, last | {"cause": "looped"}])
    assert "`cause` is looped" in problems(bare)[0]


def test_a_readme_may_not_lack_the_causes_even_if_it_claims_an_earlier_release(folder):
    before, _, rest = (folder / "README.md").read_text().partition("## Where the points go")
    (folder / "README.md").write_text(before + rest[rest.index("## Set-up") :])
    edit_json(folder / "setup.json", packages={"devicemark": "0.2.0"})
    assert problems(folder) == ["README.md leaves out: '## Where the points go'"]


def test_compare_shows_which_causes_changed(folder):
    closed = [{"reply": f"<think>Hm.</think>{RIGHT}"} if key == 2 else one for key, (_, one) in enumerate(REPLIES)]
    better = lettered_run(folder.parent, "better", closed, thinking="on")
    changes = as_json("compare", folder, better)["causes"]
    assert changes["thought_unclosed"] == {"a": 1, "b": 0, "difference": 0.125}
    assert changes["looped"] == {"a": 2, "b": 2, "difference": 0}
    shown = devicemark("compare", folder, better).stdout
    assert "the thought never closed" in shown and "looped" not in shown


@pytest.mark.parametrize(
    "ending",
    [
        "!" * 400,
        "0." + "3" * 2000,
        "はい、そうです。" * 60,
        "".join(f"\n{n}. Add the two sides again." for n in range(40)),
        PROSE * 3,
    ],
    ids=["one sign", "one number", "no spaces", "counting", "a long period"],
)
def test_a_loop_is_found(ending):
    assert ends_in_a_loop(PROSE + ending)


@pytest.mark.parametrize("text", ["", "No. No. No.", PROSE, LOOP[:400] + PROSE], ids=len)
def test_what_is_short_or_has_moved_on_is_no_loop(text):
    assert not ends_in_a_loop(text)


def test_a_phones_seconds_reach_the_report_and_outlive_the_journal(tmp_path):
    replies = [{"reply": RIGHT, "seconds": seconds} for seconds in (1.5, 2.25, 30)]
    folder = lettered_run(tmp_path, "phone", [*replies, WRONG])
    (folder / "journal.jsonl").unlink()
    shown = devicemark("score", folder).stdout
    assert [row.get("seconds") for row in api.load(folder).items] == [1.5, 2.25, 30, None]
    for report in (shown, (folder / "README.md").read_text()):
        assert "median seconds" in report and "2.25" in report and "3 of 4 replies" in report


def test_an_items_own_system_prompt_is_part_of_what_was_asked():
    hashes = [
        prompt_hash(read_result(line("math", 1, True) | {"prompt": "Why?", "system": system}))
        for system in (None, "Be brief.", "Be kind.")
    ]
    assert hashes[0] == text_hash("Why?") and len(set(hashes)) == 3
