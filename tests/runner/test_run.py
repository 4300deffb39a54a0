import json
import shutil

import pytest
from support.architectures import generate
from support.commands import SMOLLM, as_json, devicemark, edit_json, read_rows, recompute, refusal, write_rows
from support.thinker import BATTERY, CAP, assert_follows_script

import devicemark as api


@pytest.mark.parametrize("style", ["plain", "special", "opened"])
def test_both_rows_of_a_switchable_thinker_and_their_comparison(style, thinkers, tmp_path):
    battery = write_rows(tmp_path / "b.jsonl", BATTERY)
    options = ["--battery", battery, "--max-tokens", CAP, "--out", tmp_path]
    said = devicemark("run", "--model", thinkers / style, "--thinking", "both", *options).output
    off, on = (api.load(tmp_path / f"{style}{part}__b.jsonl__max{CAP}") for part in ("", "__thinking"))
    assert_follows_script(off, thinking=False)
    assert_follows_script(on, thinking=True)
    assert (off.config.thinking, on.config.thinking, on.setup["runtime"]["path"]) == ("off", "on", "packed")
    assert on.setup["runtime"]["penalties_set_aside"] == {"repetition_penalty": 50.0}
    assert on.scores["composite"]["value"] == 0.8333
    assert said.count("Loading") == 1
    assert "1 of 4 items were lost to thinking that never closed" in said
    assert "On 1 item a thought hit the cap" in said
    assert "AGREE" in recompute(on.path)
    assert not [path for path in on.path.iterdir() if str(thinkers.parent) in path.read_text()]


def test_a_model_that_always_thinks_is_found_by_the_probe(thinkers, tiny_run, tmp_path):
    assert as_json("inspect", "--model", thinkers / "always")["needs_probe"]
    assert "cannot be switched off" in devicemark(*tiny_run, "--model", thinkers / "always").output
    assert api.load(tmp_path / "run").config.thinking == "always"
    assert_follows_script(api.load(tmp_path / "run"), thinking=True)


def test_the_mode_can_be_overridden_and_stray_markers_are_counted(thinkers, tiny_run, tmp_path):
    said = devicemark(*tiny_run, "--model", thinkers / "always", "--thinking-mode", "none").output
    assert "2 replies hold thinking markers" in said
    assert all(row["answer"].startswith("<think>") for row in api.load(tmp_path / "run").items)


def test_a_model_with_no_thinking_refuses_on_and_gives_one_row_for_both(thinkers, tiny_run, tmp_path):
    assert "Use --thinking off" in refusal(*tiny_run, "--model", thinkers / "never", "--thinking", "on")
    assert not (tmp_path / "run").exists()
    assert "one row" in devicemark(*tiny_run, "--model", thinkers / "never", "--thinking", "both").output
    assert api.load(tmp_path / "run").config.thinking == "none"


@pytest.mark.slow
def test_a_real_model_gives_the_replies_of_generate(tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    prompts = ["Repeat this line five times: The cat sat on the mat.", "What is 2 + 2?", "Count from 1 to 30."]
    rows = [
        {"test": "mmlu_pro", "key": n, "prompt": text, "gold": "A", "n_options": 2} for n, text in enumerate(prompts)
    ]
    run = api.run(SMOLLM, battery=write_rows(tmp_path / "b.jsonl", rows), max_tokens=40, device="cpu", out=tmp_path)
    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    for row in run.items:
        prompt = tokenizer.apply_chat_template([{"role": "user", "content": row["prompt"]}], add_generation_prompt=True)
        ids = generate(model, prompt["input_ids"], 40, {tokenizer.eos_token_id})
        assert row["answer"] == tokenizer.decode(ids, skip_special_tokens=True).strip()
        assert row["generated_tokens"] == len(ids)
    assert run.path.name == "HuggingFaceTB__SmolLM2-135M-Instruct__b.jsonl__max40"
    assert len(run.setup["revision"]) == 40 and run.setup["runtime"]["counts"]["drafts_accepted"] > 0


@pytest.mark.parametrize("family", ["gemma4", "qwen3.5"])
def test_a_multimodal_checkpoint_is_loaded_for_text(family, thinkers, tiny_run, tmp_path):
    import transformers
    from support.architectures import ARCHITECTURES, tiny_config

    folder = shutil.copytree(thinkers / "plain", tmp_path / "model")
    text = tiny_config(family).to_dict() | {"vocab_size": 512, "vocab_size_per_layer_input": 512}
    vision = {"hidden_size": 32, "intermediate_size": 32, "depth": 1, "num_hidden_layers": 1, "out_hidden_size": 32}
    config = transformers.AutoConfig.for_model(family.replace(".", "_"), text_config=text, vision_config=vision)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    devicemark(*tiny_run, "--model", folder)
    assert api.load(tmp_path / "run").setup["runtime"]["path"] == ARCHITECTURES[family][2]


def _without_template(folder):
    (folder / "chat_template.jinja").unlink()


def _with_own_code(folder):
    edit_json(folder / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})


def _with_nan(folder):
    from safetensors.torch import load, save_file

    # Windows cannot replace a file that is mapped.
    weights = load((folder / "model.safetensors").read_bytes())
    save_file({name: value * float("nan") for name, value in weights.items()}, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("spoil", "remedy"),
    [
        (_without_template, "--battery small-model-board"),
        (_with_own_code, "--trust-remote-code"),
        (_with_nan, "NaN"),
        (lambda folder: edit_json(folder / "config.json", max_position_embeddings=64), "--max-tokens"),
        (lambda folder: edit_json(folder / "config.json", num_hidden_layers=3), "lacks 9 weights"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"torn"), "Check that its files are whole"),
    ],
)
def test_a_model_that_cannot_be_run_is_refused_with_its_remedy(spoil, remedy, thinkers, tiny_run, tmp_path):
    spoil(shutil.copytree(thinkers / "plain", tmp_path / "model"))
    assert remedy in refusal(*tiny_run, "--model", tmp_path / "model")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ([], "--model"),
        (["--model", "./no/such/folder"], "Check --model"),
        (["--model", "absent.gguf", "--llama-server", "/no/such/program"], "Install it"),
        (["--model", "m", "--battery", "nonesuch"], "replica-v1"),
        (["--model", "m", "--concurrency", 2], "--concurrency does not apply"),
        (["--model", "m", "--data-dir", "/no/such/folder"], "--data-dir"),
    ],
)
def test_a_bad_command_is_refused_with_its_remedy(words, remedy, tiny_run):
    assert remedy in refusal(*tiny_run, *words)


def test_speed_is_measured_alone_and_joins_reported_figures(thinkers, tiny_run, tmp_path):
    folder, model = tmp_path / "run", thinkers / "plain"
    devicemark(*tiny_run, "--model", model)
    measured = as_json("speed", "--model", model, "--trials", 2, "--add-to", folder)
    assert (measured["prompt_tokens"], measured["decoded_tokens"], len(measured["decode_trials"])) == (128, 256, 2)
    devicemark("speed", "--reported-on", "Pixel 9", "--decode", 21.5, "--add-to", folder)
    kept = json.loads((folder / "speed.json").read_text())["measurements"]
    assert [entry["source"] for entry in kept] == ["measured", "reported"]
    assert "| Pixel 9 | reported | 21.5 |" in (folder / "README.md").read_text()
    assert "another artifact" in refusal("speed", "--model", thinkers / "opened", "--add-to", folder)
    assert len(read_rows(folder / "items.jsonl")) == 2
