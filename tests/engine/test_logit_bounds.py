"""Computing only the logits that could be the largest must not change the choice. x86 only."""

import math

import pytest
import torch
from support.architectures import ARCHITECTURES, tiny_model
from support.commands import SMOLLM
from support.kernels import on_each_target, replies_of, replies_of_generate
from transformers import AutoModelForCausalLM, AutoTokenizer

from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.cpu import model as compiled_model
from devicemark.engine.cpu.context import KernelContext
from devicemark.engine.cpu.linear import CompiledLinear
from devicemark.engine.cpu.logit_bounds import LogitBounds
from devicemark.engine.cpu.output_layer import OutputLayer
from devicemark.engine.engine import Engine, EngineOptions
from devicemark.engine.memory import Arena, MappedFiles


def layer_parts(target, weight, typical_rows, dtype=torch.float32):
    context = KernelContext(target, 2, dtype)
    return context, CompiledLinear(context, [weight], None, Arena(), MappedFiles()), typical_rows


@on_each_target
@pytest.mark.parametrize(
    ("stored", "dtype"), [(torch.float32,) * 2, (torch.float16, torch.float32), (torch.bfloat16,) * 2], ids=str
)
@pytest.mark.parametrize(("is_uneven", "row", "most_computed"), [(False, 9, 0.3), (True, 0, 0.4)])
def test_the_best_logit_is_the_full_layers_even_among_near_ties(target, stored, dtype, is_uneven, row, most_computed):
    """Uneven weights have a mean to take out, and inputs that are scaled unequally."""
    torch.manual_seed(0)
    for inputs, outputs in ((75, 3001), (2048, 700)):
        weight = torch.randn(outputs, inputs) + (torch.randn(inputs) if is_uneven else 0)
        rows = torch.randn(1, 11, inputs)
        # Far closer to each other than 8 bits can tell, and in different panels. The last two are equal.
        weight[::97] = weight[0] + 1e-3 * torch.randn(len(weight[::97]), inputs)
        weight[679], weight[5] = weight[582], 0
        rows[0, :6], rows[0, 6, 3], rows[0, 7], rows[0, 8] = weight[0] + rows[0, :6], 300, 0, weight[1].sign()
        parts = layer_parts(
            target, weight.to(stored), torch.randn(5, inputs) if is_uneven else torch.ones(1, inputs), dtype
        )
        layer, bounds, full = OutputLayer(*parts), LogitBounds(*parts), parts[1](rows)
        with layer.only_best():
            for some in (slice(None), slice(7), slice(row, row + 1)):
                best = layer(rows[:, some])[0]
                assert torch.equal(best, full[0, some, list(map(layer.token_of, range(best.shape[1])))])
                assert list(map(layer.token_of, best.argmax(-1).tolist())) == full[0, some].argmax(-1).tolist()
            assert best.shape[1] < most_computed * outputs and layer(rows * math.nan).isnan().all()
        assert torch.equal(layer(rows), full) and layer.token_of(outputs - 1) == outputs - 1
        by_panel = torch.nn.functional.pad(full[0], (0, -outputs % (2 * target.lanes)), value=-math.inf)
        for count in range(1, 12):
            assert (bounds(rows[0, :count])[1] >= by_panel.view(11, -1, 2 * target.lanes).amax(-1)[:count]).all()


@on_each_target
@pytest.mark.parametrize("best", [0, 999])
def test_the_last_panels_padding_neither_wins_nor_hides_the_best_of_negative_logits(target, best):
    weight, rows = -1 - (torch.arange(1000.0) - best).abs()[:, None].expand(1000, 32), torch.ones(1, 32)
    with (layer := OutputLayer(*layer_parts(target, weight, rows))).only_best():
        logits = layer(rows)
    assert layer.token_of(int(logits.argmax())) == best and logits.shape[1] < 200


def with_opposites(weight):
    """Such weights have no mean to take out."""
    return torch.cat([weight, -weight])


@on_each_target
def test_a_bound_holds_where_every_number_of_the_row_is_rounded_down(target):
    # One large number sets the row's step, and the others are under half of it.
    weight, rows = with_opposites(torch.ones(32, 256)), torch.full((1, 256), 1.5e-5)
    rows[0, 0] = -1
    parts = layer_parts(target, weight, torch.ones(1, 256))
    assert parts[1](rows)[0, 0] <= LogitBounds(*parts)(rows)[1][0, 0]


@on_each_target
def test_a_bound_holds_where_every_weight_is_rounded_down(target):
    # Each output's one large weight sets its scale, and every other is rounded down by nearly half of that.
    weight, rows = with_opposites(torch.full((256, 256), 0.49).fill_diagonal_(127)), torch.ones(1, 256)
    parts = layer_parts(target, weight, rows)
    exact, (of_positive, _) = parts[1](rows).max(), LogitBounds(*parts)(rows)[1][0].chunk(2)
    assert exact <= of_positive.min() and of_positive.max() < 1.01 * exact


@on_each_target
def test_bounds_that_leave_most_logits_to_compute_are_given_up(target):
    torch.manual_seed(0)
    rows = torch.randn(1, 64)
    for weight, is_kept in ((torch.randn(2048, 64), True), (torch.ones(2048, 64), False)):
        with (layer := OutputLayer(*layer_parts(target, weight, rows))).only_best():
            choices = {layer.token_of(int(layer(rows).argmax())) for _ in range(40)}
        assert (choices, layer.uses_bounds) == ({int((weight @ rows[0]).argmax())}, is_kept)


@on_each_target
@pytest.mark.parametrize("change", ["none", "soft cap", "a bias after it", "a scale for each token"])
def test_logits_are_bounded_only_where_the_model_keeps_their_order(change, target, monkeypatch):
    def load():
        model = tiny_model("gemma3")
        model.generation_config.eos_token_id = None
        model.config.final_logit_softcapping = 3.0 if change == "soft cap" else None
        if change == "a bias after it":
            model.register_forward_hook(lambda _, __, result: result.logits[..., 40].add_(2) is None or None)
        if change == "a scale for each token":
            ones = torch.ones(model.config.vocab_size)
            model.register_forward_hook(lambda _, __, result: result.logits.mul_(ones) is None or None)
        return model

    monkeypatch.setattr(compiled_model, "FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(compiled_model, "host_target", lambda: target)
    engine = Engine(load, EngineOptions())
    assert engine.describe()["kernels"]["bounds_logits"] == (change in ("none", "soft cap"))
    assert replies_of(engine) == replies_of_generate(load())


@pytest.mark.parametrize("name", [name for name, (*_, path) in ARCHITECTURES.items() if path != "plain"])
def test_every_tested_architecture_bounds_its_logits(name, monkeypatch):
    monkeypatch.setattr(compiled_model, "FEWEST_WEIGHTS", 0)
    engine = Engine(lambda: tiny_model(name), EngineOptions())
    assert engine.describe()["kernels"]["bounds_logits"]
    assert replies_of(engine) == replies_of_generate(tiny_model(name))


@pytest.mark.slow
@on_each_target
def test_few_of_a_trained_models_logits_are_computed(target, monkeypatch):
    """Its outliers make plain 8-bit bounds loose, which random weights cannot show."""
    monkeypatch.setattr(compiled_model, "host_target", lambda: target)
    engine = Engine(lambda: AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.bfloat16), EngineOptions())
    text = (
        "A train leaves at noon and covers 60 miles in an hour. To find when it arrives, divide the distance by that."
    )
    tokens, cache = AutoTokenizer.from_pretrained(SMOLLM)(text).input_ids, Cache(64, 1)
    chunks = [Chunk(cache.open(64), 0, tokens, 24)]
    with engine.running():
        full = engine.packed.step(cache, chunks)
        assert engine.packed.greedy_step(cache, chunks) == full.argmax(-1).tolist()
        with engine.packed.compiled.output_layer.only_best():
            assert engine.packed.step(cache, chunks).shape[1] < 0.12 * full.shape[1]
