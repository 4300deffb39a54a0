"""Which of a model's layers run on the kernels, and what happens to those that cannot."""

import sys

import pytest
import torch
from support.architectures import tiny_model
from support.kernels import TARGETS, Int8, replies_of, replies_of_generate

from devicemark.engine.cpu import attention as compiled_attention
from devicemark.engine.cpu import linear as compiled_linear
from devicemark.engine.cpu import model as compiled_model
from devicemark.engine.cpu.kernels import compiler
from devicemark.engine.engine import Engine, EngineOptions
from devicemark.engine.upcast import UpcastWeight


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("qwen3", {"linear": 29, "norm": 17, "gated layer": 4, "rotary": 1}),
        ("qwen3.5", {"linear": 31, "norm": 13, "gated layer": 4, "rotary": 1, "gated delta net": 2}),
        # Its feed-forward layers use GELU.
        ("gemma3", {"linear": 29, "norm": 25, "rotary": 1}),
    ],
)
def test_the_runtime_says_which_kernels_ran_and_avx2_gives_the_same_replies(name, layers, monkeypatch):
    monkeypatch.setattr(compiled_model, "host_target", lambda: TARGETS[-1])
    engine = Engine(lambda: tiny_model(name), EngineOptions(drafts=False))
    assert replies_of(engine) == replies_of_generate(tiny_model(name))
    kernels, counts = engine.describe()["kernels"], engine.counts
    assert (kernels["instructions"], kernels["layers"]) == (TARGETS[-1].name, layers)
    assert (counts.steps, counts.chunks, counts.logit_rows, counts.tokens_fed) == (12, 24, 24, 51 + 14)
    assert counts.positions_read == sum(range(40, 52)) + sum(range(3, 15))
    assert counts.positions_attended == sum(range(52)) + sum(range(15)) and counts.step_seconds > 0


def test_a_recurrent_layer_that_the_kernels_do_not_match_stays_transformers_own():
    def load():
        model = tiny_model("qwen3.5")
        model.model.layers[0].linear_attn.activation = "relu"
        return model

    engine = Engine(load, EngineOptions())
    assert engine.describe()["kernels"]["layers"]["gated delta net"] == 1
    assert replies_of(engine) == replies_of_generate(load())


def test_a_linear_layer_of_the_models_own_kind_is_upcast_once_and_not_in_every_step():
    class Doubled(torch.nn.Linear):
        def forward(self, rows):
            return super().forward(rows) * 2

    def load():
        model = tiny_model("llama").bfloat16()
        model.lm_head.__class__ = Doubled
        return model

    engine = Engine(load, EngineOptions())
    assert engine.describe()["kernels"]["layers"]["linear"] == 28
    assert engine.model.lm_head.weight.dtype == torch.float32 and not isinstance(
        engine.model.lm_head.weight, UpcastWeight
    )


def corrupt(monkeypatch, owner, name):
    right = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: right(*args, **kwargs).roll(1, -1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("fault", ["matmul", "attention", "no library"])
def test_a_faulty_or_missing_kernel_leaves_the_work_to_torch(fault, dtype, monkeypatch):
    expected = replies_of(Engine(lambda: tiny_model("llama").to(dtype), EngineOptions(kernels=False)))
    if fault == "matmul":
        corrupt(monkeypatch, compiled_linear.CompiledLinear, "__call__")
    elif fault == "attention":
        corrupt(monkeypatch, compiled_attention, "_attend")
    else:
        monkeypatch.setattr(compiler, "_llvm", compiler._llvm.__wrapped__)
        monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    engine = Engine(lambda: tiny_model("llama").to(dtype), EngineOptions())
    runtime = engine.describe()
    assert (runtime["path"], runtime["kernels"]) == ("packed", None) and runtime["why_no_kernels"]
    assert replies_of(engine) == expected


@pytest.mark.parametrize(
    ("layer", "dtype"),
    [
        ("lm_head", torch.bfloat16),
        ("model.embed_tokens", torch.bfloat16),
        ("model.layers.1.mlp.up_proj", torch.float32),
    ],
)
def test_a_model_with_a_quantized_tensor_is_left_to_torch(layer, dtype):
    def load():
        model = tiny_model("llama").to(dtype)
        module = model.get_submodule(layer)
        module.weight = torch.nn.Parameter(Int8(module.weight), False)
        return model

    engine = Engine(load, EngineOptions())
    assert "quantized" in engine.describe()["why_no_kernels"]
    assert replies_of(engine) == replies_of(Engine(load, EngineOptions(kernels=False)))
