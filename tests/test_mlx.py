import pytest
from support.commands import as_json, devicemark
from support.thinker import assert_follows_script

import devicemark as api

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
