"""Models in the files that their makers ship."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
import transformers
from support.checkpoints import write_checkpoint, write_checkpoints, write_small_files
from support.commands import as_json, devicemark, edit_json, finish, read_rows, recompute, refusal, start, write_rows
from support.gguf_writer import write_ggufs
from support.hub_stand_in import REPO
from support.makers import GEMMA_4, LFM_2_5, MAKERS, NEMOTRON_H, real_template
from support.thinker import BATTERY, CAP, assert_follows_script

import devicemark as api
from devicemark.support.process import free_port


@pytest.fixture(scope="session")
def checkpoints(built_once):
    return built_once("checkpoints", write_checkpoints)


def replies(folder):
    return {row["key"]: (row["reply"], row["generated_tokens"]) for row in read_rows(folder / "journal.jsonl")}


def replies_of_generate(folder, run, thinking):
    """By transformers alone, through the class that the maker names."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    model = getattr(transformers, architecture).from_pretrained(folder, dtype=torch.float32)
    options = {"do_sample": False, "max_new_tokens": run.setup["max_tokens"]}
    for row in run.items:
        messages = [{"role": "user", "content": row["prompt"]}]
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, enable_thinking=thinking, return_tensors="pt"
        )
        output = model.generate(**prompt, **options, eos_token_id=run.setup["chat"]["stop_token_ids"])
        ids = output[0, prompt.input_ids.shape[1] :]
        yield row["key"], (tokenizer.decode(ids), len(ids))


@pytest.mark.parametrize(
    ("name", "thinking", "path", "stop_tokens"),
    [
        ("gemma4", "on", "packed", {"<eos>", "<turn|>", "<|tool_response>"}),
        ("qwen3.5", "on", "packed-recurrent", {"<|endoftext|>", "<|im_end|>"}),
        ("lfm2.5", "none", "packed-recurrent", {"<|im_end|>"}),
        ("granite4-h", "none", "packed-recurrent", {"<|end_of_text|>"}),
        ("nemotron-h", "on", "packed-recurrent", {"</s>", "<|im_end|>"}),
    ],
)
@pytest.mark.slow
def test_the_fast_path_gives_the_tokens_of_generate(name, thinking, path, stop_tokens, checkpoints, tiny_run, tmp_path):
    wanted = "on" if thinking == "on" else "off"
    devicemark(*tiny_run, "--model", checkpoints / name, "--thinking", wanted, "--dtype", "float32")
    run = api.load(tmp_path / "run")
    assert (run.config.thinking, run.setup["runtime"]["path"]) == (thinking, path)
    assert set(run.setup["chat"]["stop_tokens"]) == stop_tokens
    assert replies(run.path) == dict(replies_of_generate(checkpoints / name, run, wanted == "on"))
    assert len({reply for reply, _ in replies(run.path).values()}) == len(run.items)


def test_gemma_4_thinks_in_its_channel_all_the_way_to_a_checked_folder(checkpoints, tmp_path):
    battery = write_rows(tmp_path / "all.jsonl", BATTERY)
    words = ["--battery", battery, "--max-tokens", CAP, "--out", tmp_path, "--name", "run", "--thinking", "on"]
    devicemark("run", "--model", checkpoints / "gemma4", *words)
    run = api.load(tmp_path / "run")
    assert_follows_script(run, thinking=True)
    assert (run.setup["runtime"]["path"], run.setup["notices"]) == ("packed", [])
    assert "AGREE" in recompute(run.path)


def test_a_hub_model_with_its_template_in_chat_template_json_runs_and_then_runs_with_no_network(
    checkpoints, hub, tiny_run, tmp_path
):
    hub.files = {path.name: path.read_bytes() for path in (checkpoints / "gemma4").iterdir()}
    hub.files["chat_template.json"] = json.dumps({"chat_template": GEMMA_4.template}).encode()
    del hub.files["chat_template.jinja"], hub.files["generation_config.json"]
    words = [*tiny_run, "--model", REPO, "--thinking", "on"]
    finish(start(*words, env=hub.environment))
    assert_follows_script(api.load(tmp_path / "run"), thinking=True)

    # `hf download` keeps no record of the files that a repository lacks.
    for record in (tmp_path / "hf/hub").glob("*/.no_exist"):
        shutil.rmtree(record)
    away = hub.environment | {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HUB_OFFLINE": "0"}
    finish(start(*words, "--name", "offline", env=away))
    assert replies(tmp_path / "offline") == replies(tmp_path / "run")


def test_a_template_in_the_processors_config_is_found(tmp_path):
    files = {"processor_config.json": {"chat_template": GEMMA_4.template}}
    folder = write_small_files(replace(GEMMA_4, other_files=files), tmp_path / "model")
    (folder / "chat_template.jinja").unlink()
    assert as_json("inspect", "--model", folder)["mode"] == "switchable"


def test_ministral_keeps_its_template_where_mistral_common_is_installed(tmp_path, monkeypatch):
    # These two are how transformers learns of that package, which cannot be installed beside our numpy.
    monkeypatch.setattr("transformers.integrations.mistral.tokenizer.is_mistral_common_available", lambda: True)
    monkeypatch.setitem(
        transformers.models.auto.tokenization_auto.TOKENIZER_MAPPING_NAMES, "mistral3", "MistralCommonBackend"
    )
    ministral = replace(
        LFM_2_5,
        config={"architectures": ["Mistral3ForConditionalGeneration"], "model_type": "mistral3"},
        tokenizer_config={"tokenizer_class": "TokenizersBackend", "bos_token": "<s>", "eos_token": "</s>"},
        special_tokens=("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[THINK]", "[/THINK]"),
        template=real_template("mistral_medium_3_5"),
        other_files={"tekken.json": {}},
    )
    shown = as_json("inspect", "--model", write_small_files(ministral, tmp_path / "model"))
    assert (shown["markers"], shown["stop_tokens"]) == (["[THINK]", "[/THINK]"], ["</s>"])


def test_gemma_3n_names_the_packages_that_its_tower_needs(tiny_run, tmp_path):
    text = {"vocab_size": 640, "vocab_size_per_layer_input": 640, "hidden_size": 16, "intermediate_size": 16}
    text |= {"num_hidden_layers": 5, "num_kv_shared_layers": 0, "head_dim": 8, "hidden_size_per_layer_input": 8}
    config = {"architectures": ["Gemma3nForConditionalGeneration"], "model_type": "gemma3n", "text_config": text}
    config["vision_config"] = {"model_type": "gemma3n_vision", "label_names": ["LABEL_0", "LABEL_1"]}
    folder = write_checkpoint(LFM_2_5, tmp_path / "model")
    write_small_files(replace(GEMMA_4, config=config), folder)
    assert "timm" in refusal(*tiny_run, "--model", folder).partition("pip install ")[2]


@pytest.fixture(scope="session")
def checkpoint_ggufs(built_once, checkpoints, llama_server):
    def fill(out):
        shutil.copytree(checkpoints, out, dirs_exist_ok=True)
        # transformers gives every Nemotron-H config the fields of experts, and the converter then takes a dense model
        # for a mixture. It reads a config that transformers does not know as it stands.
        config = NEMOTRON_H.config | {"model_type": "unknown"}
        del config["auto_map"]
        (out / "nemotron-h/config.json").write_text(json.dumps(config))
        write_ggufs({out / name: out / f"{name}.gguf" for name in MAKERS}, "F32")

    return built_once("checkpoint-ggufs", fill)


@pytest.mark.parametrize("name", MAKERS)
def test_a_gguf_from_the_converter_gives_the_same_replies(name, checkpoints, checkpoint_ggufs, tiny_run, tmp_path):
    # llama.cpp keeps keys in 16 bits, so random weights agree only until the first near tie.
    words = [*tiny_run, "--thinking", "on"] if name == "gemma4" else [*tiny_run, "--max-tokens", 6]
    devicemark(*words, "--model", checkpoint_ggufs / f"{name}.gguf")
    run = api.load(tmp_path / "run")
    assert replies(run.path) == dict(replies_of_generate(checkpoints / name, run, name == "gemma4"))


# mlx-lm takes Gemma 4's vocabulary to be the real one's size.
@pytest.mark.parametrize("name", [name for name in MAKERS if name != "gemma4"])
@pytest.mark.slow
def test_mlx_gives_the_same_replies(name, checkpoints, tiny_run, tmp_path):
    pytest.importorskip("mlx_lm")
    devicemark(*tiny_run, "--max-tokens", 12, "--model", checkpoints / name, "--backend", "mlx", "--dtype", "float32")
    run = api.load(tmp_path / "run")
    assert replies(run.path) == dict(replies_of_generate(checkpoints / name, run, False))


def test_a_folder_that_assumed_the_wrong_markers_is_put_right_by_score_or_by_the_same_run(
    checkpoints, tiny_run, tmp_path
):
    words = [*tiny_run, "--model", checkpoints / "gemma4", "--thinking", "on"]
    devicemark(*words, "--markers", "<a>", "</a>")
    wrong = api.load(tmp_path / "run")
    assert not any(row["thinking"] for row in wrong.items)
    # What is assumed of a family that a release does not know.
    edit_json(wrong.path / "setup.json", chat=wrong.setup["chat"] | {"markers": ["<think>", "</think>"]})
    devicemark("score", wrong.path, "--out", tmp_path, "--name", "scored")
    assert_follows_script(api.load(tmp_path / "scored"), thinking=True)
    assert "already" in devicemark(*words).output
    assert_follows_script(api.load(wrong.path), thinking=True)
