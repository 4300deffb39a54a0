"""Wrappers, and thoughts between tags that no family's row lists."""

import shutil

import pytest
from support.commands import devicemark, write_rows
from support.thinker import STYLES, Style, assert_follows_script
from support.verdicts import lettered_run

import devicemark as api
from devicemark.chat.profile import read_profile
from devicemark.chat.split import Splitter
from devicemark.chat.template import Template, Vocabulary
from devicemark.core.reply import Reply

THOUGHT, ANSWER = "Maybe \\boxed{B}.", "\\boxed{A}"
FORMS = [
    "<reasoning>\n{}\n</reasoning>\n<answer>\n{}\n</answer>",
    "<thinking>{}</thinking>{}",
    "<Thought>\n{}\n</Thought>\n\n<Output>\n{}\n</Output>",
    "<|begin_of_reasoning|>{}<|end_of_reasoning|>{}",
    "[REASONING]{}[/REASONING]{}",
    "<denken>{}</denken><answer>{}</answer>",
    "Here are my reasoning steps:\n{}\n[BEGIN FINAL RESPONSE]\n{}\n[END FINAL RESPONSE]",
    # The prompt opened these.
    "{}\n[BEGIN FINAL RESPONSE]\n{}\n[END FINAL RESPONSE]",
    "{}<end_working_out><SOLUTION>{}</SOLUTION>",
    "{}</reasoning>{}",
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("thinking", ["on", None])
def test_a_thought_between_any_tags_is_not_the_answer(form, thinking, tmp_path):
    run = api.load(lettered_run(tmp_path, "run", [form.format(THOUGHT, ANSWER)] * 2, thinking=thinking))
    assert (run.config.thinking, [(row["thinking"], row["answer"]) for row in run.items]) == (
        "on",
        [(THOUGHT, ANSWER)] * 2,
    )
    assert api.verify(run)["status"] == "sound"


def test_a_thought_that_never_closes_is_no_answer(tmp_path):
    replies = [FORMS[1].format(THOUGHT, ANSWER), f"<thinking>{ANSWER}"]
    assert [row["cause"] for row in api.load(lettered_run(tmp_path, "run", replies)).items] == [
        None,
        "thought_unclosed",
    ]


def test_with_thinking_off_it_stays_and_is_counted(tmp_path):
    reply = FORMS[1].format(THOUGHT, ANSWER)
    run = api.load(lettered_run(tmp_path, "run", [reply], thinking="off"))
    assert run.items[0]["answer"] == reply and "1 reply holds thinking markers" in run.setup["notices"][0]


@pytest.mark.parametrize(
    "form",
    [
        "<answer>{}</answer>",
        "<SOLUTION>\n{}\n</SOLUTION>",
        "<think>\n\n</think>\n\n{}",
        "<thinking></thinking><answer>{}",
    ],
)
def test_a_wrapper_and_an_empty_thought_go_in_both_modes(form):
    replies = [Reply(form.format("Yes"))]
    assert Splitter(False).split(replies[0]).answer == "Yes"
    assert Splitter(True).having_seen(replies).split(replies[0]).answer == "Yes"


@pytest.mark.parametrize("thought", ["", "<think>Hm.</think>"])
def test_a_wrapper_stays_where_the_item_judges_it(thought, tmp_path):
    items = [{"gold": r"^<answer>\d<\/answer>$", "check": "regex"}, {"gold": "5", "bare": True}, {"gold": "5"}]
    battery = write_rows(tmp_path / "own.jsonl", [item | {"prompt": "?"} for item in items])
    replies = [{"key": key, "reply": f"{thought}<answer>5</answer>"} for key in (1, 2, 3)]
    run = api.score(replies, battery=battery, name="run", out=tmp_path)
    assert [row["cause"] for row in run.items] == [None, "wrong_form", None]
    assert api.verify(run, battery=battery)["status"] == "sound"


@pytest.mark.parametrize(
    "reply",
    ["<name>Ada</name><age>3</age>", "<<A title>>\nText.", "<p>One.</p> Two.", "[NOTE] Hi.", "Write <think> first."],
)
def test_markup_that_an_item_asked_for_is_left_alone(reply):
    assert Splitter(False).unexpected_thoughts([Reply(reply)]) == (None, 0)
    assert Splitter(False).split_text(reply).answer == reply


@pytest.mark.parametrize(
    ("header", "markers"),
    [
        ("<start_working_out>", ["<start_working_out>", "<end_working_out>"]),
        ("<reasoning>\n", ["<reasoning>", "</reasoning>"]),
    ],
)
def test_a_prompt_that_ends_on_such_a_tag_opens_a_thought(header, markers):
    template = Template(Style("", "", header=header).template("any"), {})
    described = read_profile(template, Vocabulary(template, ("</s>",), lambda token: None)).describe()
    assert (described["mode"], described["markers"], described["prompt_opens_thought"]) == ("always", markers, True)


def test_the_replies_correct_the_label_of_a_model_that_skipped_its_thought_on_the_probe(
    thinkers, tiny_run, tmp_path, monkeypatch
):
    assert "think" not in STYLES["always"].template("")
    monkeypatch.setattr("devicemark.runtimes.template_runtime.TemplateRuntime._probe", lambda self: "391")
    words = [*tiny_run, "--model", thinkers / "always"]
    for _ in ("first", "again"):
        devicemark(*words)
        run = api.load(tmp_path / "run")
        assert run.config.thinking == "always" and all(row["thinking_tokens"] for row in run.items)
        assert_follows_script(run, thinking=True)
        devicemark("verify", run.path)
    shutil.rmtree(run.path)
    devicemark(*words, "--thinking-mode", "none")
    assert api.load(run.path).config.thinking == "none"
