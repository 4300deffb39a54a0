import re

import pytest
import transformers
from support import architectures
from support.chat_stand_ins import OllamaStandIn, OpenAiStandIn
from support.commands import deviations, devicemark, read_rows, refusal, write_rows
from support.makers import TEMPLATES
from support.thinker import BATTERY, CAP

import devicemark as api
from devicemark import DevicemarkError
from devicemark.chat.profile import read_profile
from devicemark.chat.system import system_arguments
from devicemark.chat.template import Template, Vocabulary

SYSTEM = "You are Pip, the helper in a bus app."
_TURNS = "{% for turn in messages %}[{{ turn.role }}]{{ turn.content }}{% endfor %}[assistant]"
_NO_SYSTEM = "{% if messages[0].role != 'system' %}"
# As Nemotron Nano 2, Granite 3.3 and Ministral 3 Reasoning use the system turn.
SWITCH_IS_A_MESSAGE = _TURNS + "{% if '/no_think' in messages[0].content %}<think></think>{% else %}<think>{% endif %}"
SWITCH_IN_THE_DEFAULT = (
    _NO_SYSTEM + "[system]Be kind.{% if thinking %} Use <think></think>.{% endif %}{% endif %}" + _TURNS
)
ORDER_IN_THE_DEFAULT = _NO_SYSTEM + "[system]Draft in [THINK] first.{% endif %}" + _TURNS


def prompt(source, thinking, system=SYSTEM):
    template = Template(source, {"bos_token": "<s>", "eos_token": "</s>"})
    profile = read_profile(template, Vocabulary(template, ("</s>",), lambda token: None))
    return template.prompt("Hi", system_arguments(template, profile, thinking, system))


def test_every_real_template_keeps_the_system_prompt_or_refuses_it():
    refused = set()
    for path in (path for path in TEMPLATES.glob("*.jinja") if not re.search(r"training|_v\d", path.stem)):
        try:
            assert all(prompt(path.read_text("utf-8"), on).count(SYSTEM) == 1 for on in (False, True)), path.stem
        except DevicemarkError as error:
            assert "Put its words at the start" in str(error)
            refused.add(path.stem)
    assert "gemma" in refused and len(refused) < 6


def test_it_works_beside_switches_that_use_the_system_turn():
    gemma = (TEMPLATES / "gemma4.jinja").read_text("utf-8")
    assert ["<|think|>" in prompt(gemma, on) for on in (False, True)] == [False, True]
    assert prompt(SWITCH_IS_A_MESSAGE, False) == f"[system]{SYSTEM}\n\n/no_think[user]Hi[assistant]<think></think>"
    assert prompt(SWITCH_IS_A_MESSAGE, True) == f"[system]{SYSTEM}\n\n/think[user]Hi[assistant]<think>"
    assert prompt(SWITCH_IN_THE_DEFAULT, False) == f"[system]{SYSTEM}[user]Hi[assistant]"
    assert prompt(SWITCH_IN_THE_DEFAULT, True).startswith(f"[system]Be kind. Use <think></think>.\n\n{SYSTEM}[user]")
    assert prompt(ORDER_IN_THE_DEFAULT, False).startswith(f"[system]Draft in [THINK] first.\n\n{SYSTEM}[user]")


def test_one_that_undoes_the_switch_or_is_dropped_is_refused():
    with pytest.raises(DevicemarkError, match="overrides this model's thinking switch"):
        prompt(SWITCH_IS_A_MESSAGE, True, "Be brief. /no_think")
    with pytest.raises(DevicemarkError, match="drops a system prompt"):
        prompt("{{ messages[-1].content }}", False)


def test_the_runs_and_an_items_own_reach_the_model(thinkers, tmp_path):
    (tmp_path / "system.txt").write_bytes(f"\ufeff{SYSTEM}\r\n".encode())
    battery = write_rows(tmp_path / "own.jsonl", [BATTERY[1], BATTERY[2] | {"system": "Answer in red."}])
    options = {"battery": battery, "max_tokens": CAP, "out": tmp_path, "dtype": "float32"}
    run = api.run(thinkers / "plain", system_file=tmp_path / "system.txt", **options)
    assert api.run(thinkers / "plain", system=SYSTEM, **options).path == run.path
    assert api.run(thinkers / "plain", **options).path != run.path
    tokenizer = transformers.AutoTokenizer.from_pretrained(thinkers / "plain")
    model = transformers.AutoModelForCausalLM.from_pretrained(thinkers / "plain")
    written = {row["key"]: row["token_ids"] for row in read_rows(run.path / "journal.jsonl")}
    for row, system in zip(run.items, (SYSTEM, "Answer in red."), strict=True):
        turns = [{"role": "system", "content": system}, {"role": "user", "content": row["prompt"]}]
        ids = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)
        assert written[row["key"]] == architectures.generate(model, ids, CAP, {tokenizer.eos_token_id})
    assert run.setup["system"] == SYSTEM and "a system prompt" not in deviations(run)
    assert [path.name for path in run.path.iterdir() if SYSTEM in path.read_text()] == ["setup.json"]


@pytest.mark.parametrize("kind", [OpenAiStandIn, OllamaStandIn])
def test_a_chat_server_gets_it_as_a_message_and_takes_no_budget(kind, tiny_run):
    with kind() as server:
        command = [*tiny_run, "--model", "tiny", "--server", server.url, "--thinking", "on"]
        assert "--route tokens" in refusal(*command, "--thinking-budget", "5")
        devicemark(*command, "--system", SYSTEM)
    assert server.requests[-1]["messages"][0] == {"role": "system", "content": SYSTEM}


def test_on_a_published_battery_it_is_a_deviation(thinkers, tmp_path):
    run = api.run(thinkers / "plain", battery="fresh", limit=1, max_tokens=2, system=SYSTEM, out=tmp_path)
    assert "a system prompt" in deviations(run)


def test_an_empty_or_doubled_one_is_refused(thinkers, tiny_run, tmp_path):
    command = [*tiny_run, "--model", thinkers / "plain"]
    assert "is empty" in refusal(*command, "--system", " ")
    assert "Cannot read" in refusal(*command, "--system-file", tmp_path / "absent.txt")
    assert "Leave one out" in refusal(*command, "--system", SYSTEM, "--system-file", tmp_path / "absent.txt")


def test_a_system_column_makes_another_run(thinkers, tiny_run, tmp_path):
    run, battery = [*tiny_run, "--model", thinkers / "special"], tmp_path / "tiny.jsonl"
    devicemark(*run)
    rows = read_rows(battery)
    write_rows(battery, [row | {"system": "Be brief."} for row in rows])
    assert "holds a different run" in refusal(*run)
    write_rows(battery, rows)
    assert "already in" in devicemark(*run).output
