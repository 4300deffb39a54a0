"""PEFT adapters, as `save_pretrained` and Trainer write them. The reference is always PEFT's own `generate`."""

import shutil
import sys

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support.architectures import tiny_model
from support.checkpoints import write_checkpoint
from support.commands import as_json, edit_json, finish, refusal, start, write_rows
from support.hub_stand_in import REPO
from support.makers import LFM_2_5, QWEN_3_5
from support.tuning import CAP, QUESTIONS, generated, load, lora, prompt_ids, replies, shaken

import devicemark as api
from devicemark.core.options import ModelOptions
from devicemark.engine.selfcheck import agree
from devicemark.runtimes.in_memory import ModelInMemory
from devicemark.runtimes.local import open_files

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
TEXT = {"task_type": "CAUSAL_LM"}
# Each kind's config, and what must run it.
KINDS = {
    "lora": (lora(use_rslora=True, rank_pattern={"q_proj": 2}), "compiled"),
    "no task": (lora(task_type=None, target_modules=["up_proj"]), "compiled"),
    "saved modules": (lora(modules_to_save=["lm_head", "embed_tokens", "norm"]), "compiled"),
    "on embeddings": (lora(target_modules=["embed_tokens", "lm_head"]), "compiled"),
    "pissa": (lora(init_lora_weights="pissa"), "compiled"),
    "ia3": (peft.IA3Config(**TEXT), "compiled"),
    "dora": (lora(use_dora=True), "compiled"),
    "tokens": (lora(trainable_token_indices=list(range(40, 300))), "compiled"),
    "on weights": (lora(target_modules=[], target_parameters=["up_proj.weight"]), None),
    "activated": (lora(alora_invocation_tokens=[1]), None),
    "prompt": (peft.PromptTuningConfig(num_virtual_tokens=1000, **TEXT), None),
    "prefix": (peft.PrefixTuningConfig(num_virtual_tokens=8, **TEXT), None),
}


@pytest.fixture
def asked(tmp_path):
    return {"battery": write_rows(tmp_path / "two.jsonl", QUESTIONS), "max_tokens": CAP, "out": tmp_path / "runs"}


@pytest.fixture
def words(asked):
    return ["run", "--battery", asked["battery"], "--max-tokens", CAP, "--out", asked["out"], "--model"]


@pytest.fixture
def base(thinkers, tmp_path):
    return shutil.copytree(thinkers / "plain", tmp_path / "base")


@pytest.fixture
def adapter(base, tmp_path):
    shaken(load(base)[0], lora()).save_pretrained(tmp_path / "out/adapter")
    return tmp_path / "out/adapter"


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_pefts_replies_from_its_folder_and_in_memory(kind, base, asked, tmp_path):
    config, attention = KINDS[kind]
    model, tokenizer = load(base)
    untuned = generated(model, tokenizer)
    model = shaken(model, config, spread=5 if kind == "ia3" else 0.7)
    model.save_pretrained(tmp_path / "adapter")
    runs = api.run(tmp_path / "adapter", **asked), api.run(model, tokenizer=tokenizer, **asked)
    assert replies(runs[0]) == replies(runs[1]) == generated(model, tokenizer) != untuned
    assert [run.setup["runtime"].get("attention") for run in runs] == [attention, attention]


@pytest.mark.parametrize(
    ("stored", "settings"),
    [
        (torch.float32, {}),
        (torch.bfloat16, {"modules_to_save": ["embed_tokens"]}),
        (torch.bfloat16, {"trainable_token_indices": [64, 95]}),
    ],
)
def test_what_an_adapter_writes_into_a_tied_base_is_neither_rounded_nor_lost(stored, settings, base, asked, tmp_path):
    model, tokenizer = load(base)
    model.config.tie_word_embeddings, model.lm_head.weight = True, model.model.embed_tokens.weight
    model.to(stored).save_pretrained(base)
    model = load(base, dtype=torch.float32)[0]
    model.lm_head.weight.data += torch.randn_like(model.lm_head.weight) * 0.3
    model = shaken(model, lora(**settings))
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    runs = api.run(tmp_path / "adapter", **asked), api.run(model, tokenizer=tokenizer, **asked)
    assert replies(runs[0]) == replies(runs[1]) == generated(model, tokenizer)
    suite = asked | {"battery": "arith-fresh", "limit": 2, "max_tokens": None}
    saved, held = api.run(tmp_path / "adapter", **suite), api.run(model, tokenizer=tokenizer, **suite)
    assert saved.items[0]["loglikelihoods"] == pytest.approx(held.items[0]["loglikelihoods"], abs=1e-4)


@pytest.mark.parametrize("settings", [{}, {"init_lora_weights": "pissa"}], ids=["embeddings", "pissa"])
def test_what_an_adapter_writes_into_the_model_of_its_own_folder_is_not_lost(settings, base, asked):
    model, tokenizer = load(base)
    untuned = generated(model, tokenizer)
    model.lm_head.weight.data += torch.randn_like(model.lm_head.weight) * 0.3
    model.model.embed_tokens.weight.data[64:] *= 1.5
    model = shaken(model, lora(**settings))
    model.save_pretrained(base, save_embedding_layers=True)
    run = api.run(base, **asked)
    assert replies(run) == generated(model, tokenizer) != untuned
    assert run.setup["runtime"]["kernels"]


@pytest.mark.parametrize(
    ("maker", "kind"), [(QWEN_3_5, "AutoModelForImageTextToText"), (LFM_2_5, "AutoModelForCausalLM")]
)
def test_a_hybrid_in_its_makers_files_takes_an_adapter(maker, kind, asked, tmp_path):
    folder = write_checkpoint(maker, tmp_path / "base")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = shaken(getattr(transformers, kind).from_pretrained(folder, dtype=torch.float32), lora())
    model.save_pretrained(tmp_path / "adapter")
    runs = api.run(tmp_path / "adapter", **asked), api.run(model, tokenizer=tokenizer, **asked)
    assert replies(runs[0]) == replies(runs[1]) == generated(model, tokenizer)
    assert [run.setup["runtime"]["path"] for run in runs] == ["packed-recurrent"] * 2


@pytest.mark.parametrize("name", ["gemma4", "gemma4-towers"])
def test_weights_for_layers_that_the_base_itself_ignores_are_passed_over(name, tmp_path):
    """Gemma 4's last layers read an earlier layer's keys. Other trainers still give them a `k_proj` to adapt."""
    tiny_model(name).save_pretrained(tmp_path / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    model = shaken(base, lora(target_modules=r".*model\.layers\.\d\.self_attn\.[qkv]_proj")).eval()
    model.save_pretrained(tmp_path / "adapter")
    file, ids = tmp_path / "adapter/adapter_model.safetensors", torch.tensor([[5, 6, 7]])
    weights = {key: weight.clone() for key, weight in load_file(file).items()}

    def with_layer(number):
        more = {key.replace(".0.", f".{number}."): weights[key].clone() for key in weights if ".0.self_attn" in key}
        save_file(more | weights, file)
        return open_files(ModelOptions(str(file.parent))).load("float32", torch.device("cpu"))

    torch.testing.assert_close(with_layer(3)(input_ids=ids).logits, model(input_ids=ids).logits)
    with pytest.raises(api.DevicemarkError, match="no layer takes"):
        with_layer(4)


@pytest.mark.parametrize("way", ["resized", "modules_to_save", "trainable_token_indices"])
def test_added_tokens_and_a_template_of_its_own_are_used(way, base, asked, words, tmp_path):
    model, tokenizer = load(base)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|shop|>"]})
    tokenizer.chat_template = "<|shop|>" + tokenizer.chat_template
    model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=64, mean_resizing=False)
    trained = {"modules_to_save": ["embed_tokens", "lm_head"], "trainable_token_indices": [len(tokenizer) - 1]}
    model = shaken(model, lora(**{name: value for name, value in trained.items() if name == way}))
    model.save_pretrained(tmp_path / "adapter")
    assert "no tokenizer" in refusal(*words, tmp_path / "adapter")
    tokenizer.save_pretrained(tmp_path / "adapter")
    run = api.run(tmp_path / "adapter", **asked)
    assert replies(run) == generated(model, tokenizer) and run.setup["chat"]["rendered"].startswith("<|shop|>")


def test_in_bfloat16_the_adapter_stays_in_float32_from_its_folder_and_in_memory(base, tmp_path):
    model, tokenizer = load(base)
    model = shaken(model, lora(use_dora=True), spread=0.1).eval()
    model.save_pretrained(tmp_path / "adapter")
    ids, cpu = torch.tensor([prompt_ids(tokenizer, QUESTIONS[0])]), torch.device("cpu")
    sources = open_files(ModelOptions(str(tmp_path / "adapter"))), ModelInMemory(model, tokenizer, None)
    saved, held = (source.load("bfloat16", cpu)(input_ids=ids).logits for source in sources)
    assert saved.dtype == torch.bfloat16 and torch.equal(saved, held)
    assert agree(saved, model(input_ids=ids).logits, torch.bfloat16)


def test_a_token_that_the_model_lacks_is_refused_only_if_it_is_used(adapter, base, asked, words):
    tokenizer = load(base)[1]
    tokenizer.add_special_tokens({"pad_token": "<|pad|>"})
    tokenizer.save_pretrained(adapter)
    api.run(adapter, **asked)
    (adapter / "chat_template.jinja").write_text("<|pad|>" + tokenizer.chat_template)
    assert "save_embedding_layers" in refusal(*words, adapter)


def test_its_identity_covers_adapter_and_base_but_not_a_trainers_notes(adapter, base, asked, tmp_path):
    first = api.run(adapter, **asked)
    assert first.setup["runtime"]["adapter"]["base_model"] == "base"
    assert not any(str(tmp_path) in file.read_text() for file in first.path.iterdir())
    (adapter / "all_results.json").write_text("{}")
    assert api.run(adapter, **asked).path == first.path
    edit_json(adapter / "adapter_config.json", lora_alpha=1)
    second = api.run(adapter, **asked)
    edit_json(base / "config.json", rms_norm_eps=0.1)
    third = api.run(adapter, **asked)
    assert len({first.path, second.path, third.path}) == 3


def test_a_base_is_found_from_where_the_training_ran_and_beside_a_stray_config(adapter, base, asked):
    expected = replies(api.run(adapter, **asked))
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="./base")
    shutil.copy(base / "config.json", adapter)
    torch.save(load_file(adapter / "adapter_model.safetensors"), adapter / "adapter_model.bin")
    (adapter / "adapter_model.safetensors").unlink()
    assert replies(api.run(adapter, name="moved", **asked)) == expected
    assert as_json("inspect", "--model", adapter)["mode"] == "switchable"


def test_an_adapter_on_the_hub_runs(adapter, base, asked, words, hub):
    load(base)[1].save_pretrained(adapter)
    hub.files = {path.name: path.read_bytes() for path in adapter.iterdir()}
    finish(start(*words, REPO, "--name", "hub", env=hub.environment))
    run = api.load(asked["out"] / "hub")
    assert (run.config.model, run.setup["revision"], replies(run)) == (
        REPO,
        hub.sha,
        replies(api.run(adapter, **asked)),
    )


def test_a_base_on_the_hub_is_pinned_and_a_suite_gets_pefts_figures(asked, tmp_path):
    model, tokenizer = load("EleutherAI/pythia-14m", dtype=torch.float32)
    model = shaken(model, lora(use_dora=True), spread=0.02).eval()
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    battery = write_rows(tmp_path / "ends.jsonl", [{"ctx": "The sky is", "endings": [" blue", " cheese"], "label": 0}])
    run = api.run(tmp_path / "adapter", battery=battery, out=tmp_path)
    logits = model(input_ids=torch.tensor([tokenizer.encode("The sky is")])).logits[0, -1].log_softmax(-1)
    expected = logits[tokenizer.encode(" blue cheese")].tolist()
    assert run.items[0]["loglikelihoods"] == pytest.approx(expected, abs=0.01)
    assert len(run.setup["runtime"]["adapter"]["base_revision"]) == 40


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"base_model_name_or_path": "/gone/base"}, "base_model_name_or_path"),
        ({"base_model_name_or_path": None}, "does not name its base"),
        ({"task_type": "SEQ_CLS"}, "writes no text"),
        ({"peft_type": None}, "not a PEFT adapter"),
        ({"peft_type": "LATER"}, "upgrade peft"),
        ({"r": 2}, "does not fit"),
        ({"target_modules": ["q_proj"]}, "does not fit"),
    ],
)
def test_a_wrong_config_is_refused(settings, said, adapter, words):
    edit_json(adapter / "adapter_config.json", **settings)
    assert said in refusal(*words, adapter)


def test_wrong_weights_backends_and_folders_are_refused(adapter, words, monkeypatch):
    assert "transformers or vLLM only" in refusal(*words, adapter, "--backend", "mlx")
    assert f"such as {adapter}" in refusal(*words, adapter.parent)
    file = adapter / "adapter_model.safetensors"
    save_file({key: weight.clone() for key, weight in list(load_file(file).items())[2:]}, file)
    assert "it lacks" in refusal(*words, adapter)
    file.write_bytes(file.read_bytes()[:-9])
    assert "cannot read" in refusal(*words, adapter)
    monkeypatch.setitem(sys.modules, "peft", None)
    assert 'pip install ".[peft]"' in refusal(*words, adapter)
    file.unlink()
    assert "has no adapter_model" in refusal(*words, adapter)
