import json
import random
import re
from importlib.metadata import distribution
from pathlib import Path

import pytest
from support.commands import CASES, SMOLLM, as_json, cases

from devicemark.backends.http.chat_api import Message
from devicemark.chat.families import MARKERS, Markers
from devicemark.chat.profile import read_profile
from devicemark.chat.split import Splitter
from devicemark.chat.template import DUMMY_MESSAGE, Template, Vocabulary
from devicemark.records import Reply

TEMPLATES = Path(distribution("trl").locate_file("trl/chat_templates"))


def read(name):
    template = Template((TEMPLATES / f"{name}.jinja").read_text("utf-8"), {"bos_token": "<s>", "eos_token": "</s>"})
    return template, read_profile(template, Vocabulary(template, ("</s>",), lambda token: 1 if "|" in token else None))


@pytest.mark.parametrize(
    "case", json.loads((CASES / "templates.json").read_text())["cases"], ids=lambda c: c["template"]
)
def test_real_templates_are_read_rightly(case):
    described = read(case["template"])[1].describe() | {"template": case["template"]}
    assert {name: described[name] for name in case} == case


def test_every_real_template_keeps_the_message_and_shows_no_date_but_the_pinned_one():
    names = [path.stem for path in TEMPLATES.glob("*.jinja") if "training" not in path.stem]
    assert len(names) > 40
    for name in names:
        template, profile = read(name)
        for wanted in (False, True):
            prompt = template.prompt(DUMMY_MESSAGE, profile.arguments(wanted))
            assert DUMMY_MESSAGE in prompt, name
            for date in re.findall(r"(?:Today Date|Current date|Today's Date): (.*)", prompt):
                assert re.match(r"01 Jan(uary)? 2026|2026-01-01|January 0?1, 2026", date), name


@pytest.mark.parametrize("start", ["", "\n", "  ", "  {% set x = 1 %}\n"])
def test_pinning_the_date_changes_nothing_else(start):
    from transformers.utils.chat_template_utils import render_jinja_template

    source = start + "{{ messages[0].content }} {{ CLOCK }}"
    [expected], _ = render_jinja_template([[{"content": "Hi"}]], chat_template=source, CLOCK="Thursday 1 January 2026")
    assert Template(source.replace("CLOCK", "strftime_now('%A %-d %B %Y')")).prompt("Hi", {}) == expected


def test_the_end_of_turn_joins_the_stop_tokens_unless_it_closes_a_thought():
    assert read("gemma4_v5")[1].stop_tokens == ("</s>", "<turn|>")
    assert read("gptoss")[1].stop_tokens == ("</s>", "<|return|>")


def test_inspect_reads_a_real_tokenizer():
    shown = as_json("inspect", "--model", SMOLLM)
    assert (shown["mode"], shown["markers"], shown["stop_tokens"]) == ("none", None, ["<|im_end|>"])
    assert shown["rendered"]["off"].endswith("<|im_start|>assistant\n")


@pytest.mark.parametrize("case", cases("split"), ids=lambda case: case["why"][:40])
def test_split_cases_with_and_without_a_template(case):
    thinks, expected = (
        case["mode"] in ("on", "always"),
        (case["expected"]["thinking"], case["expected"]["answer"] or ""),
    )
    if "message" in case:
        thought, text = Message.model_validate(case["message"]).parts()
        splitters, reply = [Splitter(thinks)], Reply("", "", answer=text, thinking=thought)
    else:
        markers = Markers(*case["markers"] or ("<think>", "</think>"))
        opens = case["prompt_tail"].rstrip().endswith(markers.opener)
        splitters = [Splitter(thinks, (markers,), opens, tuple(case["stop_tokens"])), Splitter(thinks, MARKERS, opens)]
        reply = Reply("", "", case["output"])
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
