import random

import pytest
from support.commands import cases

from devicemark.chat.families import HARMONY, MARKERS, THINK, Markers
from devicemark.chat.profile import Profile, read_profile
from devicemark.chat.split import Splitter
from devicemark.chat.template import Template, Vocabulary
from devicemark.core.config import ChatConfig
from devicemark.core.reply import Reply
from devicemark.runtimes.http.chat_api import Message
from devicemark.support.errors import first_line


@pytest.mark.parametrize("start", ["", "\n", "  ", "  {% set x = 1 %}\n"])
def test_pinning_the_date_changes_nothing_else(start):
    from transformers.utils.chat_template_utils import render_jinja_template

    source = start + "{{ messages[0].content }} {{ CLOCK }}"
    [expected], _ = render_jinja_template([[{"content": "Hi"}]], chat_template=source, CLOCK="Thursday 1 January 2026")
    assert Template(source.replace("CLOCK", "strftime_now('%A %-d %B %Y')")).prompt("Hi", {}) == expected


@pytest.mark.parametrize("case", cases("split"), ids=lambda case: case["why"][:40])
def test_split_cases_with_and_without_a_template(case):
    thinks, expected = (
        case["mode"] in ("on", "always"),
        (case["expected"]["thinking"], case["expected"]["answer"] or ""),
    )
    if "message" in case:
        thought, text = Message.model_validate(case["message"]).parts()
        splitters, reply = [Splitter(thinks)], Reply(answer=text, thinking=thought)
    else:
        markers = Markers(*case["markers"] or ("<think>", "</think>"))
        opens = case["prompt_tail"].rstrip().endswith(markers.opener)
        splitters = [Splitter(thinks, (markers,), opens, tuple(case["stop_tokens"])), Splitter(thinks, MARKERS, opens)]
        reply = Reply(case["output"])
    for splitter in splitters:
        parts = splitter.split(reply)
        assert (parts.thinking, parts.answer) == expected


def test_no_word_of_a_thought_reaches_the_answer_wherever_the_cap_falls():
    rng = random.Random(0)
    noise = ["secret", " ", "\n", "{", "\\boxed{secret}", "\u2028", "\ud800", "<", "</", "think>", "é"]
    for _ in range(300):
        markers, opens = rng.choice(MARKERS), rng.random() < 0.5
        opener = "" if opens else markers.open
        whole = opener + "".join(rng.choices(noise[:-3], k=rng.randrange(12))) + markers.close + "\n\nthe answer \n"
        splitter = Splitter(True, MARKERS, opens)
        assert splitter.split_text(whole + "<|im_end|>secret").answer == "the answer"
        for end in range(len(opener), len(whole)):
            assert "the answer".startswith(splitter.split_text(whole[:end]).answer)


def answers(splitter, *texts):
    replies = [Reply(text) for text in texts]
    return [splitter.having_seen(replies).split(reply).answer for reply in replies], splitter.marker_notice(replies)


# trl has neither template. These have the same switch, and name the markers in the same place.
APERTUS = (
    "{% set inner, outer = '<|inner_prefix|>', '<|inner_suffix|>' %}Deliberation: {{ enable_thinking }}"
    "{{ messages[0].content }}<|assistant_start|>"
)
GRANITE_3_2 = (
    "{% if thinking %}Think after 'Here is my thought process:', then reply after 'Here is my response:'.{% endif %}"
    "{{ messages[0].content }}<|start_of_role|>assistant<|end_of_role|>"
)


@pytest.mark.parametrize(
    ("source", "whole", "capped"),
    [
        (APERTUS, "<|inner_prefix|>Hm.<|inner_suffix|>Hi", "<|inner_prefix|>Hm"),
        (GRANITE_3_2, "Here is my thought process: Hm. Here is my response: Hi", "Here is my thought process: Hm"),
        (GRANITE_3_2, "Here's my thought process:\nHm.\n\nHere's my response:\nHi", "Here's my thought process: Hm"),
    ],
)
def test_apertus_and_granite_3_2_are_split_with_a_template_with_none_and_in_a_folder_that_assumed_think(
    source, whole, capped
):
    template = Template(source)
    profile = read_profile(template, Vocabulary(template, ("</s>",), lambda _: None))
    assert answers(profile.splitter(True), whole, capped) == (["Hi", ""], None)
    assert answers(Splitter(True), whole, capped)[0] == ["Hi", ""]
    assert Splitter(True).split_text(whole).answer == "Hi"

    assumed = Profile.from_config(ChatConfig(**profile.describe() | {"markers": [THINK.open, THINK.close]}))
    split, notice = answers(assumed.splitter(True), whole, capped)
    assert split == ["Hi", ""] and (notice.code, notice.closer) == ("other_markers", profile.markers.close)
    assert assumed.identity_fields() == profile.identity_fields()


def test_another_model_may_use_granites_words():
    texts = ["<think>Hm.</think>Here is my response: Hi", "Here is my response: Hi", "Here is my thought process: Hi"]
    for splitter in (Splitter(True), Splitter(True, (THINK,), False)):
        assert answers(splitter, *texts) == ([texts[1], *texts[1:]], None)


@pytest.mark.parametrize("markers", [MARKERS, (THINK,), (Markers("<mistyped>", "</mistyped>"),)])
def test_markers_that_no_reply_uses_give_a_warning(markers):
    assert answers(Splitter(True, markers, False), "<muse>Hm.</muse>Hi", "Hi")[1].is_warning
    assert answers(Splitter(False, markers, False), "Hi")[1] is None
    assert answers(Splitter(True, markers, True), "A thought that the prompt opened and the cap ended")[1] is None
    assert answers(Splitter(True, markers, False), markers[0].open + markers[0].close + "Hi", "Hi")[1] is None
    assert Splitter(True, markers, False).marker_notice([Reply(answer="Hi", thinking="Hm.")]) is None


@pytest.mark.parametrize("before", ["", "analysis", "analysis to=self", "commentary to=python <|constrain|>code"])
@pytest.mark.parametrize("final", ["final", "final <|constrain|>json", "final<|constrain|>JSON", "final json"])
@pytest.mark.parametrize("end", ["<|return|>", "<|end|>"])
def test_any_header_of_the_final_channel_opens_the_answer(before, final, end):
    thought = before and f"<|channel|>{before}<|message|>Hm.<|end|><|start|>assistant to=user"
    for splitter in (Splitter(True), Splitter(True, (HARMONY,), False, ("<|return|>",))):
        parts = splitter.split_text(thought + f'<|channel|>{final}<|message|>{{"a": 1}}{end}')
        assert (parts.thinking, parts.answer) == (before and "Hm.", '{"a": 1}')
        assert splitter.split_text(thought).answer == ""


def test_a_quoted_error_keeps_its_cure():
    wanted = "\nA needs PIL. Install it with pip:\n`pip install pillow`. Restart.\n\nA needs timm:\n`pip install timm`."
    assert first_line(ImportError(wanted)) == "it needs more packages. Run `pip install pillow timm`."
    assert first_line(ValueError("It failed:\n  the size is 3.\nAt length")) == "It failed: the size is 3."
