import shutil

import pytest
from safetensors.torch import load_file, save_file
from support.architectures import tiny_model
from support.commands import as_json, devicemark, edit_json, refusal
from support.thinker import assert_follows_script

import devicemark as api
from devicemark.backends import open_local
from devicemark.engine.job import Job
from devicemark.options import ModelOptions, RuntimeOptions
from devicemark.support.reporter import Reporter

mx = pytest.importorskip("mlx.core")
mlx_lm = pytest.importorskip("mlx_lm")


def test_a_model_in_transformers_layout(thinkers, tiny_run, tmp_path):
    devicemark(*tiny_run, "--model", thinkers / "special", "--backend", "mlx", "--thinking", "both")
    assert_follows_script(api.load(tmp_path / "run"), thinking=False)
    assert_follows_script(api.load(tmp_path / "run__thinking"), thinking=True)


def test_a_quantized_folder_is_known_for_mlx(thinkers, tiny_run, tmp_path):
    mlx_lm.convert(str(thinkers / "opened"), str(tmp_path / "small"), quantize=True, q_bits=8, q_group_size=32)
    devicemark(*tiny_run, "--model", tmp_path / "small", "--thinking", "on")
    run = api.load(tmp_path / "run")
    assert_follows_script(run, thinking=True)
    assert (run.setup["backend"], run.setup["quantization"]) == ("mlx", "8bit")
    assert as_json("speed", "--model", tmp_path / "small", "--trials", 1, "--add-to", run.path)["backend"] == "mlx"


def test_memory_stays_level_in_layers_without_rope_and_each_prompt_has_its_cap(thinkers, tmp_path):
    folder = shutil.copytree(thinkers / "plain", tmp_path / "model")
    tiny_model("smollm3").save_pretrained(folder)
    edit_json(folder / "config.json", rope_theta=1e4)
    used, replies = [], []

    def measure(_):
        for stream in (mlx_lm.generate.__globals__["generation_stream"], mx.default_stream(mx.default_device())):
            mx.synchronize(stream)
        used.append(mx.get_active_memory())

    backend = open_local(ModelOptions(str(folder)), RuntimeOptions(backend="mlx"), Reporter())
    backend.generate(Job([[3, 4, 5], [6, 7]], 200, frozenset(), replies.append, measure, caps=[200, 5]))
    assert [len(reply.ids) for reply in replies] == [5, 200]
    # A leak is at least four bytes a step.
    assert min(used[170:190]) - min(used[20:40]) < 150 * 4


def test_damaged_weights_are_never_scored(thinkers, tiny_run, tmp_path):
    path = shutil.copytree(thinkers / "plain", tmp_path / "model") / "model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    weights["lm_head.weight"][7, 0] = float("nan")
    save_file(weights, path, {"format": "pt"})
    assert "NaN" in refusal(*tiny_run, "--model", path.parent, "--backend", "mlx")
