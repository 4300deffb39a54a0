"""Compressed weights, keys and values must come back to the last bit. Only AVX-512 with bfloat16 compresses them."""

import math

import pytest
import torch
from support.architectures import tiny_model
from support.kernels import HOST
from torch.nn.functional import linear

from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.cpu import attention
from devicemark.engine.cpu.context import KernelContext
from devicemark.engine.cpu.linear import CompiledLinear
from devicemark.engine.engine import Engine, EngineOptions
from devicemark.engine.memory import Arena, MappedFiles


def compiled(weights, bias=None):
    context = KernelContext(HOST, 3, torch.bfloat16)
    return CompiledLinear(context, weights, bias, Arena(), MappedFiles(), compress=True)


def with_outliers(outputs, inputs):
    weight = torch.randn(outputs, inputs) * 0.02
    # Odd rows, which the table's sample leaves out. The last is outliers throughout.
    weight[1, ::7], weight[3, 0], weight[5, -1], weight[7], weight[-1] = 1e-12, -300, 1e9, 0, weight[-1] * 1e-20
    return weight.bfloat16()


@pytest.mark.parametrize(("inputs", "widths"), [(75, [300, 2100, 136]), (1024, [256])])
def test_every_weight_comes_back_exactly(inputs, widths):
    torch.manual_seed(0)
    weights = [with_outliers(width, inputs) for width in widths]
    multiply = compiled(weights)
    assert multiply.weights.is_compressed == HOST.multiplies_bfloat16
    assert torch.equal(multiply(torch.eye(inputs)), torch.cat(weights).float().T)


def test_products_are_torchs_and_do_not_depend_on_the_batch():
    torch.manual_seed(0)
    weight, bias, rows = with_outliers(256, 200), torch.randn(256), torch.randn(110, 200).bfloat16().float()
    multiply = compiled([weight], bias)
    whole = multiply(rows)
    torch.testing.assert_close(whole, linear(rows, weight.float(), bias), rtol=1e-4, atol=1e-5)
    for count in (*range(15), 25, 97):
        assert torch.equal(multiply(rows[:count]), whole[:count])


def test_a_weight_that_is_not_finite_still_shows():
    torch.manual_seed(0)
    weight = with_outliers(256, 64)
    weight[9, 3], weight[11, 60] = math.nan, math.inf
    assert (~compiled([weight])(torch.ones(1, 64))[0].isfinite()).nonzero().flatten().tolist() == [9, 11]


def test_weights_take_three_quarters_of_the_room_unless_their_sizes_vary_too_much():
    torch.manual_seed(0)
    usual = torch.randn(512, 512)
    varied = (usual * 2.0 ** torch.randint(-20, 20, usual.shape)).bfloat16()
    share = compiled([usual.bfloat16()]).weights.nbytes / varied.nbytes
    assert share == pytest.approx(0.76 if HOST.multiplies_bfloat16 else 1, abs=0.02)
    assert compiled([varied]).weights.nbytes == varied.nbytes


def test_an_engine_in_bfloat16_compresses_its_layers():
    kernels = Engine(lambda: tiny_model("qwen3").bfloat16(), EngineOptions()).describe()["kernels"]
    plain = Engine(lambda: tiny_model("qwen3").bfloat16().float(), EngineOptions()).describe()["kernels"]
    assert (kernels["weight_bytes"] < plain["weight_bytes"]) == HOST.multiplies_bfloat16


def attended(query, key, value, feeds, window=None):
    """One sequence's attention, fed so many tokens at a time. Its slot moves after each."""
    context, cache = KernelContext(HOST, 2, torch.bfloat16), Cache(sum(feeds) * (len(feeds) + 1), len(feeds) + 1)
    slot, done, results = cache.open(0), 0, []
    for count in feeds:
        cache.open(1)
        cache.grow(slot, done + count)
        step = attention.CompiledAttention(context, cache, [Chunk(slot, done, [0] * count, 0)])
        results.append(step.attend(0, *(one[:, :, done : done + count] for one in (query, key, value)), None, window))
        done += count
    return torch.cat(results, 1), cache


@pytest.mark.parametrize("feeds", [[512], [1] * 12 + [2] * 250], ids=["prefill", "decode"])
def test_every_finite_number_comes_back_from_the_cache_exactly(feeds):
    torch.manual_seed(0)
    numbers = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.bfloat16).float().nan_to_num(0, 0, 0)
    # In order, a row's numbers are close together. Shuffled, every row overflows.
    value = torch.stack([numbers, numbers[torch.randperm(2**16)]]).view(1, 2, 512, 128)
    result, _ = attended(*[torch.zeros_like(value)] * 2, value, feeds, window=1)
    assert torch.equal(result, value.transpose(1, 2))


@pytest.mark.parametrize(("group", "width"), [(2, 128), (1, 256)])
def test_attention_has_the_same_bits_with_a_compressed_cache(monkeypatch, group, width):
    torch.manual_seed(0)
    query, (key, value) = torch.randn(1, 2 * group, 150, width), torch.randn(2, 1, 2, 150, width)
    key[:, :, ::7, 3], key[:, :, 5], value[:, :, ::5, -1], value[:, 0, 149, 0] = 1e-9, 0, 3e5, math.inf
    feeds = [97, 1, 1, 2, 3, 33, 5, 6, 1, 1]
    result, cache = attended(query, key, value, feeds)
    assert (cache.keys_and_values[0][0].shape[2] < width) == HOST.multiplies_bfloat16
    monkeypatch.setattr(attention, "_is_worth_compressing", lambda *_: False)
    assert torch.equal(result, attended(query, key, value, feeds)[0]) and result.isinf().sum() == group
