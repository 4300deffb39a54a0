import json
from pathlib import PurePath

import numpy
import pytest
from support.commands import devicemark, read_rows, recompute, refusal, write_rows
from support.thinker import BATTERY

import devicemark as api
from devicemark.store.recompute import flatten
from devicemark.support.files import MAX_ROW_CHARS

SKY, SNOW = ({"test": "mmlu_pro", "key": key} for key in ("sky", "loop"))


@pytest.fixture
def command(tmp_path):
    def with_replies(*rows):
        battery, replies = write_rows(tmp_path / "b.jsonl", BATTERY[1:3]), write_rows(tmp_path / "r.jsonl", rows)
        return ["score", replies, "--battery", battery, "--name", "phone", "--out", tmp_path]

    return with_replies


def test_the_worked_example_to_the_last_digit(reference, tmp_path):
    replies, worked = reference / "cases/reference_replies.jsonl", api.load(reference / "cases/reference_run")
    run = api.score(replies, name="example", thinking=worked.config.thinking, out=tmp_path)
    assert flatten(worked.scores).items() <= flatten(run.scores).items()
    assert [
        {name: ours[name] for name in row} for ours, row in zip(run.items, worked.items, strict=True)
    ] == worked.items
    assert "AGREE" in recompute(run.path)


def test_token_counts_are_never_invented(command, tmp_path):
    devicemark(*command(SKY | {"reply": "\\boxed{B}<|im_end|>\\boxed{A}"}, SNOW | {"answer": ""}))
    run = api.load(tmp_path / "phone")
    assert [(row["correct"], row["generated_tokens"], row["capped"]) for row in run.items] == [
        (True, None, None),
        (False, None, None),
    ]
    assert run.scores["median_tokens"] is run.scores["time_frontier"] is None


def test_one_reply_shows_that_the_prompt_opens_every_thought(command, tmp_path):
    replies = SKY | {"reply": "\\boxed{A}?</think>\\boxed{B}"}, SNOW | {"reply": "Perhaps \\boxed{A}, but"}
    said = devicemark(*command(*replies), "--thinking", "on").output
    assert "taken to open every thought" in said and "1 of 2 items were lost" in said
    assert [row["correct"] for row in api.load(tmp_path / "phone").items] == [True, False]


def test_the_template_or_a_flag_says_that_the_prompt_opens_the_thought(command, thinkers, tmp_path):
    words = [*command(SKY | {"reply": "\\boxed{B}"}, SNOW | {"reply": "\\boxed{A}"}), "--thinking", "on"]
    ways = {"opened": ["--model", thinkers / "opened"], "flag": ["--prompt-opens-thought"], "neither": []}
    for name, way in ways.items():
        devicemark(*words, *way, "--name", name)
    assert [api.load(tmp_path / name).scores["composite"]["value"] for name in ways] == [0, 0, 1]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([SKY | {"reply": "x"}], "1 missing: mmlu_pro loop"),
        ([SKY | {"reply": "x"}, SNOW | {"reply": "x"}, SNOW | {"key": 9, "reply": "x"}], "1 unknown: mmlu_pro 9"),
        ([SKY | {"reply": "x"}] * 2, "repeated keys: mmlu_pro sky (line 2)"),
        ([SKY | {"reply": "x"}, SNOW | {"reply": None}], "line 2: neither `reply` nor `answer`"),
        ([SKY | {"reply": "x", "generated_tokens": -1}], "line 1: `generated_tokens`"),
        ([], "holds no replies"),
        ([SKY | {"reply": "x"}, SNOW | {"reply": "", "error": "timeout"}], "line 2: mmlu_pro loop records a failure"),
        ([SKY | {"reply": "So", "Error Message": {"code": 5}}], "records a failure"),
        ([SKY | {"reply": "", "status": 500}], "records a failure"),
        ([SKY | {"reply": "So", "finish_reason": "abort"}], "records a failure"),
        ([SKY | {"reply": "", "generated_tokens": 300}], "its text was lost"),
        ([SKY | {"answer": "", "generated_tokens": 300}], "its text was lost"),
        ([SKY | {"reply": "So", "success": 0}], "records a failure"),
        ([SKY | {"reply": "So", "timeout": True}], "records a failure"),
        ([SKY | {"reply": "x" * 4400, "generated_tokens": 3}], "too few for 4,400 characters"),
        ([SKY | {"response": "\\boxed{A}", "answer": "A"}], "both `response` and `answer`"),
        ([SKY | {"Model Output": "\\boxed{A}", "answer": "A"}], "may be the gold"),
        ([SKY | {"completion": "\\boxed{A}"}], "rename it to `reply`"),
        ([SKY | {"said": "\\boxed{A}", "answer": "B"}, SNOW | {"said": "?", "answer": "A"}], "exactly the gold"),
        ([SKY | {"reply": "\boxed{B}"}], "\\boxed with one backslash"),
    ],
)
def test_replies_that_do_not_fit_are_named(rows, cause, command, tmp_path):
    assert cause in refusal(*command(*rows))
    assert not (tmp_path / "phone").exists()


def test_other_replies_never_replace_a_folder(command):
    devicemark(*command(SKY | {"reply": "x"}, SNOW | {"reply": "x"}))
    assert "--name" in refusal(*command(SKY | {"reply": "y"}, SNOW | {"reply": "x"}))


def test_a_folder_is_scored_again_from_its_raw_replies(small_run):
    before, rows = (small_run / "scores.json").read_bytes(), read_rows(small_run / "items.jsonl")
    write_rows(small_run / "items.jsonl", [*rows[:-1], rows[-1] | {"correct": not rows[-1]["correct"], "answer": "?"}])
    devicemark("score", small_run)
    assert read_rows(small_run / "items.jsonl") == rows
    assert (small_run / "scores.json").read_bytes() == before


def test_replies_are_never_altered(command, tmp_path):
    text = "\ud800 \u2028 /home/me/x http://127.0.0.1 \\boxed{B}"
    devicemark(*command(SKY | {"reply": text}, SNOW | {"reply": "x"}))
    assert json.loads((tmp_path / "phone/items.jsonl").read_text().splitlines()[0])["answer"] == text
    assert "AGREE" in recompute(tmp_path / "phone")


def test_empty_error_fields_and_a_gold_column_beside_the_replies_change_nothing(command, tmp_path):
    fine = {"error": None, "status": "ok", "finish_reason": "stop"}
    devicemark(
        *command(SKY | fine | {"reply": "\\boxed{B}", "answer": "B"}, SNOW | {"reply": "", "answer": "\\boxed{A}"})
    )
    assert [row["correct"] for row in api.load(tmp_path / "phone").items] == [True, False]


@pytest.mark.parametrize(
    ("field", "text", "command"),
    [
        ("gold", "\frac{1}{2}", "frac"),
        ("gold", "2\times 3", "times"),
        ("gold", "x\neq 1", "neq"),
        ("prompt", "Use \boxed{}", "boxed"),
    ],
)
def test_a_backslash_that_json_swallowed_is_named(field, text, command, tmp_path):
    battery = write_rows(tmp_path / "b.jsonl", [BATTERY[3] | {field: text}])
    assert f"`{field}` has \\{command} with one backslash" in refusal("prompts", "--battery", battery)
    battery.write_text('{"test": "math", "key": 1, "prompt": "?", "gold": "\\sqrt{2}"}')
    assert "Double each backslash" in refusal("prompts", "--battery", battery)


@pytest.mark.slow
def test_a_reply_near_the_limit_of_a_row_gives_a_folder_that_can_be_read(command, tmp_path):
    words = command()
    rows = SKY | {"reply": "é" * (MAX_ROW_CHARS - 100)}, SNOW | {"reply": "x"}
    words[1].write_text("\n".join(json.dumps(row, ensure_ascii=False) for row in rows), "utf-8")
    devicemark(*words)
    devicemark("verify", tmp_path / "phone")


def test_markers_that_no_reply_uses_are_said_loudly(command, tmp_path):
    replies = SKY | {"reply": "<<hm>>\\boxed{A}?<</hm>>B"}, SNOW | {"reply": "<<hm>>\\boxed{A}"}
    assert (
        "Warning: the row is labelled as thinking, but no reply"
        in devicemark(*command(*replies), "--thinking", "on").output
    )
    assert "--markers OPEN CLOSE" in (tmp_path / "phone/README.md").read_text()


@pytest.mark.parametrize(
    "honest",
    [
        {"reply": "x", "timeout": 600},
        {"reply": "x", "error": "No"},
        {"answer": "x", "content_chars": 1, "timed_out": True},
        {"answer": "", "thinking_chars": 900, "generated_tokens": 300},
        {"answer": "", "generated_tokens": 4096},
    ],
    ids=str,
)
def test_what_only_looks_like_a_failure_is_scored(honest, command, tmp_path):
    devicemark(*command(SKY | {"reply": "\\boxed{B}"}, SNOW | honest))
    assert api.load(tmp_path / "phone").scores["composite"]["value"] == 0.5


def test_python_may_give_a_number_a_path_or_none_in_any_usual_form(command, tmp_path):
    _, replies, _, battery, *_ = command(SKY | {"reply": "x"}, SNOW | {"reply": "x"})
    given = {"name": "phone", "battery": PurePath(battery), "out": tmp_path}
    for cap, recorded in ((None, 4096), (512.0, 512), (numpy.int64(64), 64)):
        run = api.score(replies, **given | {"name": str(cap)}, max_tokens=cap, thinking=None)
        assert (run.setup["max_tokens"], run.config.thinking) == (recorded, "off")
        devicemark("verify", run.path)
    for wrong in ({"limit": 1.5}, {"max_tokens": "many"}, {"battery_seed": -1}):
        with pytest.raises(api.DevicemarkError, match="Give a whole number"):
            api.score(replies, **given, **wrong)
