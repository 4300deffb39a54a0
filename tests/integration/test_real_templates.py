"""Real chat templates: those that trl ships, and a tokenizer from the Hub."""

import json
import re

import pytest
from support.commands import CASES, SMOLLM, as_json
from support.makers import TEMPLATES

from devicemark.chat.profile import read_profile
from devicemark.chat.template import DUMMY_MESSAGE, Template, Vocabulary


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


def test_the_end_of_turn_joins_the_stop_tokens_unless_it_closes_a_thought():
    assert read("gemma4_v5")[1].stop_tokens == ("</s>", "<turn|>")
    assert read("gptoss")[1].stop_tokens == ("</s>", "<|return|>")


def test_inspect_reads_a_real_tokenizer():
    shown = as_json("inspect", "--model", SMOLLM)
    assert (shown["mode"], shown["markers"], shown["stop_tokens"]) == ("none", None, ["<|im_end|>"])
    assert shown["rendered"]["off"].endswith("<|im_start|>assistant\n")
