"""Thinking budgets, against transformers' generate() with the thought closed by hand."""

import shutil
import signal

import pytest
import torch
import transformers
from support import architectures, thinker
from support.commands import (
    deviations,
    devicemark,
    finish,
    journal_length,
    read_rows,
    recompute,
    refusal,
    start,
    wait_for,
    write_rows,
)
from support.makers import TEMPLATES

import devicemark as api
from devicemark.chat.families import THINK
from devicemark.chat.profile import read_profile
from devicemark.chat.template import Template, Vocabulary
from devicemark.chat.thought import closing_for, space_around
from devicemark.runtimes.transformers import TransformersBackend

BATTERY = [row for row in thinker.BATTERY if row["test"] == "mmlu_pro"]
CAP = thinker.CAP
CLOSERS = {"plain": "\n</think>\n\n", "opened": "\n</think>\n\n", "always": "\n</think>\n\n", "special": "\n<channel|>"}
OPENERS = {"plain": "<think>", "opened": "", "always": "<think>", "special": "<|channel>thought"}


@pytest.fixture
def sweep(tmp_path):
    battery = write_rows(tmp_path / "tiny.jsonl", BATTERY)

    def run(model, budgets, **options):
        usual = {"thinking": "on", "battery": battery, "max_tokens": CAP, "out": tmp_path / "runs"}
        devicemark("run", "--model", model, *words(usual | {"thinking_budget": budgets} | options))
        folders = (api.load(path.parent) for path in (usual | options)["out"].glob("*/scores.json"))
        return {folder.setup["thinking_budget"]: folder for folder in folders if folder.config.thinking != "off"}

    run.battery = battery
    return run


@pytest.fixture
def jobs(monkeypatch):
    """For each call of the engine: its counts, and its prompts with those of the branches last."""
    seen, generate = [], TransformersBackend.generate

    def watched(self, requests):
        before, prompts = dict(vars(self.engine.counts)), [request.prompt for request in requests]
        for event in generate(self, requests):
            yield event
            prompts += (branch.prompt for branch in getattr(event, "branches", ()))
        seen.append({name: value - before[name] for name, value in vars(self.engine.counts).items()})
        seen[-1]["prompts"] = prompts

    monkeypatch.setattr(TransformersBackend, "generate", watched)
    return seen


def words(options):
    named = {f"--{name.replace('_', '-')}": value for name, value in options.items() if value is not None}
    return [word for name, value in named.items() for word in ([name] if value is True else [name, value])]


def ids_in(folder):
    return {row["key"]: row["token_ids"] for row in read_rows(folder.path / "journal.jsonl")}


def by_hand(folder, prompt, budget, opener, closer, cap=CAP):
    """Token by token, as an app would do it. Returns the reply's ids, and whether its thought was cut."""
    model, tokenizer = folder
    turns, stop = [{"role": "user", "content": prompt}], {tokenizer.eos_token_id}
    text = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True, enable_thinking=True)
    asked = tokenizer.encode(text, add_special_tokens=False)
    free = architectures.generate(model, asked, cap, stop)
    if budget is None:
        return free, False
    at = next(count for count in range(budget, cap) if opener in tokenizer.decode(free[:count]))
    if closer.strip() in tokenizer.decode(free[:at]) or free[:at][-1:] == [*stop]:
        return free, False
    begun = free[:at] + tokenizer.encode(closer, add_special_tokens=False)
    return begun + architectures.generate(model, asked + begun, cap - len(begun), stop), True


def load(path):
    return transformers.AutoModelForCausalLM.from_pretrained(path), transformers.AutoTokenizer.from_pretrained(path)


def assert_closed_as_by_hand(folders, path, style, message="", cap=CAP):
    loaded, cuts = load(path), set()
    for budget, folder in folders.items():
        for row in folder.items:
            ids, was_cut = by_hand(loaded, row["prompt"], budget, OPENERS[style], message + CLOSERS[style], cap)
            assert ids_in(folder)[row["key"]] == ids, (budget, row["key"])
            assert (row["thought_cut"], row["generated_tokens"]) == (was_cut, len(ids))
            cuts.add(was_cut)
    return cuts


@pytest.mark.parametrize("style", CLOSERS)
@pytest.mark.parametrize("budgets", ["0,1,5,30,none", "0,7,34"])
def test_each_budget_gives_what_closing_the_thought_by_hand_gives(thinkers, sweep, style, budgets):
    folders = sweep(thinkers / style, budgets, dtype="float32")
    assert len(folders) == len(budgets.split(","))
    assert assert_closed_as_by_hand(folders, thinkers / style, style) == {True, False}
    tokenizer = load(thinkers / style)[1]
    closing = folders[0].setup["chat"]["closing_ids"]
    assert tokenizer.decode(closing) == CLOSERS[style]
    # One family's marker is a special token, and the others' is spelled in several.
    assert (tokenizer.convert_tokens_to_ids("<channel|>") in closing) == (style == "special")


@pytest.mark.parametrize("options", [{"plain": True}, {"batch_size": 1}, {"cache_gb": 1e-6}], ids=str)
def test_the_replies_are_the_same_where_no_branch_can_take_the_cache(thinkers, sweep, options):
    folders = sweep(thinkers / "plain", "0,5,34", dtype="float32", **options)
    assert assert_closed_as_by_hand(folders, thinkers / "plain", "plain") == {True, False}


@pytest.mark.parametrize("name", ["qwen3.5", "lfm2", "granite4-h", "gemma3", "phi3-longrope"])
@pytest.mark.slow
def test_a_hybrid_branches_from_its_state(thinkers, sweep, jobs, tmp_path, name):
    """Its weights are random, so any slip in the state changes every later token."""
    tokenizer, config = load(thinkers / "opened")[1], architectures.tiny_config(name)
    config.vocab_size, config.eos_token_id = len(tokenizer), tokenizer.eos_token_id
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / name)
    tokenizer.save_pretrained(tmp_path / name)
    folders = sweep(tmp_path / name, "3,17,33,none", dtype="float32")
    assert True in assert_closed_as_by_hand(folders, tmp_path / name, "opened")
    assert len(jobs) == 1
    assert jobs[0]["tokens_branched"] > 0 or name == "phi3-longrope"


def test_a_sweep_thinks_once_and_branches_from_the_cache(thinkers, sweep, jobs, tmp_path):
    folders = sweep(thinkers / "plain", "5,12,30,none")
    [counts] = jobs
    prompts = counts["prompts"]
    cut = [row for folder in folders.values() for row in folder.items if row["thought_cut"]]
    assert len(prompts) == len(BATTERY) + len(cut)
    closing = len(folders[5].setup["chat"]["closing_ids"])
    # All but the last token of the thought, which was chosen and not yet read.
    assert counts["tokens_branched"] == sum(len(prompt) - closing - 1 for prompt in prompts[len(BATTERY) :])
    for budget in (5, 12, 30):
        assert all(row["thinking_tokens"] == budget for row in folders[budget].items if row["thought_cut"])
    alone = sweep(thinkers / "plain", None, out=tmp_path / "alone")[None]
    assert alone.items == folders[None].items and deviations(alone) == deviations(folders[None])


def test_thinking_tokens_are_those_before_the_closing_marker(thinkers, sweep):
    tokenizer = load(thinkers / "plain")[1]
    rows = {row["key"]: row for row in sweep(thinkers / "plain", None)[None].items}
    assert rows["sky"]["thinking_tokens"] == len(tokenizer.encode(f"<think>\n{rows['sky']['thinking']}\n"))
    assert rows["loop"]["thinking_tokens"] == CAP


@pytest.mark.parametrize("journal_has_ids", [True, False])
def test_a_finished_run_without_a_budget_is_used(thinkers, sweep, jobs, tmp_path, journal_has_ids):
    free = sweep(thinkers / "plain", None, name="earlier")[None]
    expected = sweep(thinkers / "plain", "5,30", out=tmp_path / "afresh")
    if not journal_has_ids:
        # As the first release wrote it.
        kept = ("test", "key", "reply", "generated_tokens", "capped")
        journal = free.path / "journal.jsonl"
        write_rows(journal, [{name: row[name] for name in kept} for row in read_rows(journal)])
    jobs.clear()
    folders = sweep(thinkers / "plain", "5,30")
    closing = folders[5].setup["chat"]["closing_ids"]
    assert [prompt[-len(closing) :] for counts in jobs for prompt in counts["prompts"]] == [closing] * 3
    unknown = {} if journal_has_ids else {"prompt_tokens": None}
    for budget in (5, 30):
        assert [row | unknown for row in folders[budget].items] == [row | unknown for row in expected[budget].items]


def test_a_sweep_carries_on_from_any_point(thinkers, sweep, tmp_path):
    whole = sweep(thinkers / "plain", "5,30,none")
    for lost in ([5], [30], [None], [30, None], [5, 30]):
        out = shutil.copytree(tmp_path / "runs", tmp_path / f"without {lost}")
        for budget in lost:
            for name in ("scores.json", "journal.jsonl"):
                (out / whole[budget].name / name).unlink()
        again = sweep(thinkers / "plain", "5,30,none", out=out)
        assert {budget: run.items for budget, run in again.items()} == {one: run.items for one, run in whole.items()}


@pytest.mark.slow
def test_a_killed_sweep_ends_with_the_same_replies(thinkers, sweep, tmp_path):
    items = [row | {"key": f"{row['key']}{copy}"} for copy in range(12) for row in BATTERY]
    options = {"battery": write_rows(tmp_path / "many.jsonl", items), "batch_size": 1, "name": "run"}
    whole = sweep(thinkers / "plain", "5,30,none", **options)
    options |= {"out": tmp_path / "killed", "thinking": "on", "max_tokens": CAP}
    process = start("run", "--model", thinkers / "plain", "--thinking-budget", "5,30,none", *words(options))
    wait_for(lambda: journal_length(tmp_path / "killed/run__budget5") >= 2)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert journal_length(tmp_path / "killed/run") < len(items)
    again = sweep(thinkers / "plain", "5,30,none", **options)
    assert {budget: run.items for budget, run in again.items()} == {one: run.items for one, run in whole.items()}


def test_a_message_comes_before_the_closing_tokens_and_makes_other_folders(thinkers, sweep, tmp_path):
    folders = sweep(thinkers / "special", "4", budget_message=" Enough.", dtype="float32")
    assert assert_closed_as_by_hand(folders, thinkers / "special", "special", " Enough.") == {True}
    assert "a thinking budget of 4 tokens, with a message" in deviations(folders[4])
    sweep(thinkers / "special", "4")
    assert len(list((tmp_path / "runs").iterdir())) == 2


def test_each_budget_is_an_ordinary_folder_and_the_run_ends_with_one_table(thinkers, sweep, tmp_path):
    command = ["run", "--model", thinkers / "plain", "--battery", sweep.battery, "--max-tokens", CAP, "--name", "m"]
    output = devicemark(
        *command, "--out", tmp_path / "o", "--thinking", "both", "--thinking-budget", "30, None,0"
    ).stdout
    names = {"m": None, "m__thinking": None, "m__thinking__budget0": 0, "m__thinking__budget30": 30}
    assert {path.name for path in (tmp_path / "o").iterdir()} == names.keys()
    for name, budget in names.items():
        folder = api.load(tmp_path / "o" / name)
        named = [one for one in deviations(folder) if "budget" in one]
        assert named == ([] if budget is None else [f"a thinking budget of {budget} tokens"])
        assert (f"--thinking-budget {budget}" in folder.setup["command"]) == (budget is not None)
        assert "AGREE" in recompute(folder.path)
        assert "NOT SOUND" not in devicemark("verify", folder.path).stdout
    table = output.partition("by thinking budget")[2].strip().splitlines()
    assert [line.split()[0] for line in table[:5]] == ["budget", "thinking", "0", "30", "none"]
    assert [line.split()[-1] for line in table[1:5]] == ["-", "100%", "50%", "0%"]
    assert "too small to tell" in table[-1]


def test_a_folder_with_a_budget_is_never_taken_for_one_without(thinkers, sweep, tmp_path):
    sweep(thinkers / "plain", "5", name="one")
    command = ["run", "--model", thinkers / "plain", "--battery", sweep.battery, "--max-tokens", CAP]
    assert "thinking_budget was 5" in refusal(*command, "--thinking", "on", "--name", "one", "--out", tmp_path / "runs")


def test_llama_cpp_closes_thoughts_as_the_engine_does(thinkers, thinker_ggufs, sweep, tmp_path):
    for style in ("plain", "special"):
        ours = sweep(thinkers / style, "0,34", out=tmp_path / style)
        theirs = sweep(thinker_ggufs / f"{style}.gguf", "0,34", out=tmp_path / f"{style} gguf")
        for budget in (0, 34):
            assert ids_in(theirs[budget]) == ids_in(ours[budget])


@pytest.mark.parametrize(
    ("style", "options", "cause"),
    [
        ("plain", {"thinking_budget": "1,024"}, "commas only between"),
        ("plain", {"thinking_budget": "-1"}, "whole numbers"),
        ("plain", {"thinking_budget": ""}, "whole numbers"),
        ("plain", {"thinking_budget": f"5,{CAP - 1}"}, "no room for an answer"),
        ("plain", {"thinking_budget": "5", "thinking": "off"}, "Add --thinking on"),
        ("plain", {"budget_message": "Enough."}, "needs a budget"),
        ("plain", {"thinking_budget": "5", "budget_message": "So.</think>"}, "only the sentence"),
        ("never", {"thinking_budget": "5", "thinking": "off"}, "no thinking mode"),
        (
            "plain",
            {"thinking_budget": "5", "battery": "arith-fresh", "thinking": None, "max_tokens": None},
            "not apply",
        ),
    ],
)
def test_a_budget_that_cannot_apply_is_refused_before_any_reply(thinkers, sweep, tmp_path, style, options, cause):
    usual = {"thinking": "on", "battery": sweep.battery, "max_tokens": CAP, "out": tmp_path / "runs"}
    assert cause in refusal("run", "--model", thinkers / style, *words(usual | options))
    assert not list(tmp_path.glob("runs/*/*.json*"))


@pytest.mark.parametrize(
    ("name", "closer"),
    [
        ("qwen3", "\n</think>\n\n"),
        ("qwen3_5_think", "\n</think>\n\n"),
        ("deepseek_r1_distill", "\n</think>\n\n"),
        ("nemotron_3_nano", "\n</think>\n"),
        ("glm4_7", "</think>"),
        ("gemma4", "\n<channel|>"),
        ("mistral_medium_3_5", "[/THINK]"),
        ("gptoss", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_each_family_closes_with_its_own_space(name, closer):
    template = Template((TEMPLATES / f"{name}.jinja").read_text("utf-8"), {"bos_token": "<s>", "eos_token": "</s>"})
    profile = read_profile(template, Vocabulary(template, ("</s>",), lambda token: None))
    assert profile.markers.close.join(space_around(profile.markers, template, profile.arguments(True))) == closer


def test_a_marker_in_the_vocabulary_is_never_spelled_out_nor_given_a_space():
    """This tokenizer would do both: the marker is no added token, and a text that stands alone gets a `▁`."""
    pieces = ["<unk>", "▁", "\n", "0", *"</think>", "</think>"]
    vocab = {piece: at for at, piece in enumerate(dict.fromkeys(pieces))}
    tokenizer = transformers.LlamaTokenizer(vocab=vocab, merges=[])

    def encode(text):
        return tokenizer.encode(text, add_special_tokens=False)

    assert vocab["▁"] in encode("\n") and vocab["</think>"] not in encode("</think>")
    closing = closing_for(THINK, "", {}, Vocabulary(None, (), vocab.get), encode)
    assert tokenizer.convert_ids_to_tokens(closing.ids) == ["\n", "</think>", "\n", "\n"]
