"""Computing only the logits that could be the largest must not change the choice. x86 only."""

import math

import pytest
import torch
from support.architectures import generate, tiny_model
from support.generating import generated_ids
from support.kernels import PROMPTS, on_each_target

from devicemark.engine.cpu import model as compiled_model
from devicemark.engine.cpu.context import KernelContext
from devicemark.engine.cpu.linear import CompiledLinear
from devicemark.engine.cpu.output_layer import OutputLayer
from devicemark.engine.engine import Engine, EngineOptions
from devicemark.engine.memory import Arena, MappedFiles


@on_each_target
@pytest.mark.parametrize(
    ("stored", "dtype"), [(torch.float32,) * 2, (torch.float16, torch.float32), (torch.bfloat16,) * 2], ids=str
)
def test_the_best_logit_is_the_full_layers_even_among_near_ties(target, stored, dtype):
    torch.manual_seed(0)
    for inputs, outputs in ((75, 3001), (2048, 700)):
        weight, rows = torch.randn(outputs, inputs), torch.randn(1, 11, inputs)
        # Far closer to each other than 8 bits can tell, and in different panels. The last two are equal.
        weight[::97] = weight[0] + 1e-3 * torch.randn(len(weight[::97]), inputs)
        weight[679], weight[5] = weight[582], 0
        rows[0, :6], rows[0, 6, 3], rows[0, 7], rows[0, 8] = weight[0] + rows[0, :6], 300, 0, weight[1].sign()
        linear = CompiledLinear(
            context := KernelContext(target, 2, dtype), [weight.to(stored)], None, Arena(), MappedFiles()
        )
        layer, full = OutputLayer(context, linear), linear(rows)
        with layer.only_best():
            best, alone = layer(rows), layer(rows[:, 9:10])
            assert layer(rows * math.nan).isnan().all()
        assert torch.equal(best.argmax(-1), full.argmax(-1)) and torch.equal(best.amax(-1), full.amax(-1))
        assert alone.isinf().float().mean() > 0.7 and torch.equal(layer(rows), full)
        by_panel = torch.nn.functional.pad(full[0], (0, -outputs % (2 * target.lanes)), value=-math.inf)
        for count in range(1, 12):
            assert (layer.bounds(rows[0, :count]) >= by_panel.view(11, -1, 2 * target.lanes).amax(-1)[:count]).all()


@on_each_target
def test_a_bound_holds_where_every_rounding_errs_the_same_way(target):
    # One large weight sets the scale to 1, and every other is rounded down by nearly half of that.
    weight, rows = torch.full((64, 256), 0.49), torch.ones(1, 256)
    weight[:, 0] = 127
    linear = CompiledLinear(context := KernelContext(target, 1, torch.float32), [weight], None, Arena(), MappedFiles())
    exact = linear(rows).max()
    assert exact <= OutputLayer(context, linear).bounds(rows).min() < 1.01 * exact


@on_each_target
@pytest.mark.parametrize("change", ["none", "soft cap", "a bias after it"])
def test_logits_are_bounded_only_where_the_model_keeps_their_order(change, target, monkeypatch):
    def load():
        model = tiny_model("gemma3")
        model.generation_config.eos_token_id = None
        model.config.final_logit_softcapping = 3.0 if change == "soft cap" else None
        if change == "a bias after it":
            model.register_forward_hook(lambda _, __, result: result.logits[..., 40].add_(2) is None or None)
        return model

    monkeypatch.setattr(compiled_model, "FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(compiled_model, "host_target", lambda: target)
    engine = Engine(load, EngineOptions())
    assert engine.describe()["kernels"]["bounds_logits"] == (change != "a bias after it")
    assert generated_ids(engine, PROMPTS, 12) == [generate(load(), prompt, 12, ()) for prompt in PROMPTS]
