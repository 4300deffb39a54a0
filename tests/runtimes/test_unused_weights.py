"""A checkpoint runs as it was saved, or is refused."""

import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support.architectures import tiny_model
from support.commands import edit_json, refusal
from support.tuning import load, lora, shaken

import devicemark as api
from devicemark.engine.loading import load_model

MODELOPT = {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["lm_head"]}
IDS = torch.tensor([[5, 6, 7]])


@pytest.fixture
def folder(thinkers, tmp_path):
    return shutil.copytree(thinkers / "plain", tmp_path / "model")


def change_weights(folder, change):
    weights = {name: weight.clone() for name, weight in load_file(folder / "model.safetensors").items()}
    save_file(weights | change(weights), folder / "model.safetensors", {"format": "pt"})


def as_modelopt_exports(weights):
    changed = {}
    for name in (name for name in weights if name.endswith("_proj.weight")):
        scale = weights[name].abs().max() / 448
        changed |= {name: (weights[name] / scale).to(torch.float8_e4m3fn), f"{name}_scale": scale}
        changed[name.replace(".weight", ".input_scale")] = torch.tensor(1.0)
    return changed


def logits_of(folder):
    return load_model(str(folder), {}, "float32", torch.device("cpu"), folder)(IDS).logits


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"quantization_config": MODELOPT}, "quantized with modelopt"),
        ({"quantization_config": {"quant_algo": "FP8"}}, "an unnamed method"),
        # Older exports have their settings in a file of their own, which transformers does not read.
        ({}, "unused, such as model.layers.0.mlp.down_proj.input_scale"),
    ],
)
def test_a_quantization_that_transformers_does_not_apply_is_refused(config, said, folder, tiny_run, tmp_path):
    change_weights(folder, as_modelopt_exports)
    edit_json(folder / "config.json", **config)
    assert said in refusal(*tiny_run, "--model", folder)
    assert said in refusal("run", "--battery", "arith-fresh", "--limit", 1, "--out", tmp_path, "--model", folder)
    assert not list(tmp_path.glob("*/setup.json"))


def test_a_model_in_memory_that_was_loaded_without_its_scales_is_refused(folder, tiny_run, tmp_path):
    change_weights(folder, as_modelopt_exports)
    edit_json(folder / "config.json", quantization_config=MODELOPT)
    model, tokenizer = load(folder)
    with pytest.raises(api.DevicemarkError, match="quantized with modelopt"):
        api.run(model, tokenizer=tokenizer, battery=tmp_path / "tiny.jsonl", max_tokens=4, out=tmp_path)


def test_a_config_with_fewer_layers_than_the_weights_is_refused(folder, tiny_run):
    edit_json(folder / "config.json", num_hidden_layers=1)
    assert "9 weights of the checkpoint unused" in refusal(*tiny_run, "--model", folder)


@pytest.mark.parametrize(
    "name",
    [
        "model.layers.0.self_attn.q_proj.bias",
        "model.layers.0.self_attn.q_norm.weight",
        "model.layers.0.self_attn.q_proj.lora_A.default.weight",
        "model.layers.5.mlp.up_proj.weight",
        "score.weight",
    ],
)
def test_any_other_unused_weight_is_refused(name, tmp_path):
    tiny_model("llama").save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", num_nextn_predict_layers=1)
    change_weights(tmp_path, lambda _: {name: torch.ones(32)})
    with pytest.raises(api.DevicemarkError, match=f"unused, such as {name}"):
        logits_of(tmp_path)


def test_an_adapter_beside_the_weights_is_put_on_and_hides_no_unused_weight(tmp_path):
    tiny_model("llama").bfloat16().save_pretrained(tmp_path)
    tuned = shaken(transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32), lora())
    tuned.save_pretrained(tmp_path)
    torch.testing.assert_close(logits_of(tmp_path), tuned(IDS).logits)
    change_weights(tmp_path, lambda _: {"model.layers.0.mlp.up_proj.input_scale": torch.ones(1)})
    with pytest.raises(api.DevicemarkError, match="input_scale"):
        logits_of(tmp_path)


def test_weights_with_no_part_in_the_next_token_may_stay_unused(tmp_path):
    tiny_model("llama").save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", num_nextn_predict_layers=1)
    names = [
        "model.layers.0.self_attn.rotary_emb.inv_freq",
        "model.layers.0.self_attn.rotary_emb.cos_cached",
        "model.layers.4.eh_proj.weight",
        "model.mtp_layers.0.input_proj.weight",
        "mtp.fc.weight",
        "v_head.summary.weight",
        "vision_tower.vision_model.post_layernorm.weight",
        "multi_modal_projector.linear_1.weight",
    ]
    change_weights(tmp_path, lambda _: {name: torch.ones(4) for name in names})
    torch.testing.assert_close(logits_of(tmp_path), tiny_model("llama")(IDS).logits)


@pytest.mark.parametrize(("kind", "attention"), [("gpt2", "attn"), ("gpt_neo", "attn.attention")])
def test_the_masks_that_older_releases_saved_may_stay_unused(kind, attention, tmp_path):
    sizes = {"vocab_size": 8, "hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.AutoConfig.for_model(kind, attention_types=[[["global"], 1]], **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(tmp_path)
    names = [f"transformer.h.0.{attention}.{name}" for name in ("bias", "masked_bias")]
    change_weights(tmp_path, lambda _: {name: torch.ones(1) for name in names})
    torch.testing.assert_close(logits_of(tmp_path), model(IDS).logits)
