import shutil

import pytest
from safetensors.torch import load_file, save_file
from support.architectures import tiny_model
from support.checkpoints import write_checkpoint
from support.commands import as_json, devicemark, edit_json, refusal
from support.generating import token_requests
from support.journals import sampled_conversations
from support.makers import LFM_2_5
from support.thinker import assert_follows_script

import devicemark as api
from devicemark.core.events import Generated
from devicemark.core.options import ModelOptions, RuntimeOptions
from devicemark.runtimes import open_local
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


def identity_of(folder, **runtime):
    return open_local(ModelOptions(str(folder)), RuntimeOptions(**runtime), Reporter()).info


def test_an_unquantized_folder_is_known_for_mlx(tmp_path):
    mlx_lm.convert(str(write_checkpoint(LFM_2_5, tmp_path / "model")), str(tmp_path / "converted"))
    assert identity_of(tmp_path / "model").backend == "transformers"
    assert identity_of(tmp_path / "converted").suffixes == ("mlx",)
    suite = ["--battery", "arith-fresh", "--limit", 1, "--out", tmp_path]
    assert "converted for MLX" in refusal("run", *suite, "--model", tmp_path / "converted")


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({"q_mode": "mxfp4"}, "mxfp4"),
        ({"q_mode": "nvfp4"}, "nvfp4"),
        ({"q_mode": "mxfp8"}, "mxfp8"),
        ({"q_group_size": 32, "quant_predicate": "mixed_3_6"}, "3bit+6bit"),
    ],
)
def test_a_quantization_has_its_own_name(options, label, thinkers, tmp_path):
    mlx_lm.convert(str(thinkers / "plain"), str(tmp_path / "small"), quantize=True, **options)
    identity = identity_of(tmp_path / "small")
    assert (identity.quantization, identity.suffixes) == (label, ("mlx", label))
    with pytest.raises(api.DevicemarkError, match="converted for MLX"):
        identity_of(tmp_path / "small", backend="transformers")


def test_a_run_that_called_mxfp4_4bit_carries_on(thinkers, tiny_run, tmp_path, monkeypatch):
    mlx_lm.convert(str(thinkers / "plain"), str(tmp_path / "small"), quantize=True, q_mode="mxfp4")
    words = [*tiny_run, "--model", tmp_path / "small"]
    with monkeypatch.context() as earlier:
        earlier.setattr("devicemark.runtimes.mlx._label", lambda *_: "4bit")
        devicemark(*words)
    assert "already in" in devicemark(*words).stderr


def test_memory_stays_level_in_layers_without_rope_and_each_prompt_has_its_cap(thinkers, tmp_path):
    folder = shutil.copytree(thinkers / "plain", tmp_path / "model")
    tiny_model("smollm3").save_pretrained(folder)
    edit_json(folder / "config.json", rope_theta=1e4)
    used, replies = [], []

    def measure():
        for stream in (mlx_lm.generate.__globals__["generation_stream"], mx.default_stream(mx.default_device())):
            mx.synchronize(stream)
        used.append(mx.get_active_memory())

    backend = open_local(ModelOptions(str(folder)), RuntimeOptions(backend="mlx"), Reporter())
    for event in backend.generate(token_requests([[3, 4, 5], [6, 7]], [200, 5])):
        if isinstance(event, Generated):
            measure()
        else:
            replies.append(event.reply)
    assert [len(reply.token_ids) for reply in replies] == [5, 200]
    # A leak is at least four bytes a step.
    assert min(used[170:190]) - min(used[20:40]) < 150 * 4


def test_damaged_weights_are_never_scored(thinkers, tiny_run, tmp_path):
    path = shutil.copytree(thinkers / "plain", tmp_path / "model") / "model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    weights["lm_head.weight"][7, 0] = float("nan")
    save_file(weights, path, {"format": "pt"})
    assert "NaN" in refusal(*tiny_run, "--model", path.parent, "--backend", "mlx")


def test_samples_of_a_conversation_are_the_engines(thinkers, tmp_path):
    model = thinkers / "plain"
    assert sampled_conversations(tmp_path, model, backend="mlx") == sampled_conversations(tmp_path, model)
