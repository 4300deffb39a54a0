"""The compiled kernels against torch, for this processor, for AVX2, and with Arm's vector width."""

import math
import threading
import weakref

import pytest
import torch
import transformers
from support.architectures import tiny_config
from support.kernels import HOST, Int8, on_each_target
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

from devicemark.engine.attention import InPlaceAttention
from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.cpu import model as compiled_model
from devicemark.engine.cpu.attention import CompiledAttention, MaskedAttention
from devicemark.engine.cpu.context import KernelContext
from devicemark.engine.cpu.kernels import attention, compiler, maths, matmul, pool, recurrent, rowwise
from devicemark.engine.cpu.kernels.code import Code, Target
from devicemark.engine.cpu.linear import CompiledLinear
from devicemark.engine.cpu.mixers import ChunkTable
from devicemark.engine.cpu.model import CompiledModel
from devicemark.engine.memory import Arena, MappedFiles


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_close(ours, theirs, tolerance=2e-5):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * theirs.abs().max().item())


def write_map(code, function, kind):
    [source], [result] = code.arrays("source"), code.arrays("result", kind=kind)
    result.store(code.task * code.lanes, function(source.load(code.task * code.lanes)))


def mapped(target, function, numbers, kind="float", dtype=torch.float32):
    context, result = KernelContext(target, 2, torch.float32), torch.empty(len(numbers), dtype=dtype)
    context.kernel(write_map, function, kind)(len(numbers) // target.lanes, source=numbers, result=result)
    return result


@on_each_target
@pytest.mark.parametrize("name", ["exp", "sigmoid", "silu", "softplus"])
def test_functions_have_float32s_precision_and_keep_nan(target, name):
    numbers = torch.cat([torch.linspace(-80, 80, 4092), torch.tensor([math.nan, -1e4, -200, 0])])
    exact = (getattr(torch, name, None) or getattr(torch.nn.functional, name))(numbers.double()).float()
    found = mapped(target, getattr(maths, name), numbers)
    torch.testing.assert_close(found, exact, rtol=6e-7, atol=1e-30, equal_nan=True)


@on_each_target
def test_rounding_to_bfloat16_is_torchs(target):
    ties = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8, math.inf, math.nan, 3.4e38, 0])
    numbers = torch.cat([torch.randn(1016), ties, torch.tensor([2**31 - 1], dtype=torch.int32).view(torch.float32)])
    found = mapped(target, lambda vector: vector, numbers, "bfloat", torch.bfloat16)
    torch.testing.assert_close(found, numbers.bfloat16(), rtol=0, atol=0, equal_nan=True)


@on_each_target
@pytest.mark.parametrize(
    ("stored", "dtype"),
    [(stored, torch.float32) for stored in (torch.float32, torch.float16, torch.bfloat16)] + [(torch.bfloat16,) * 2],
    ids=str,
)
def test_matmuls_are_torchs_at_any_size_and_do_not_depend_on_the_batch(target, stored, dtype):
    rounds = dtype == torch.bfloat16 and target.multiplies_bfloat16
    for inputs, widths in ((1, [1]), (75, [33, 2100, 7]), (128, [64])):
        weights, bias = [torch.randn(width, inputs).to(stored).float() for width in widths], torch.randn(sum(widths))
        multiply = CompiledLinear(KernelContext(target, 3, dtype), weights, bias, Arena(), MappedFiles())
        assert multiply.weights.dtype == stored or inputs == 1
        given = torch.randn(203, inputs)
        whole = multiply(given)
        assert_close(whole, linear(given.bfloat16().float() if rounds else given, torch.cat(weights), bias))
        for count in (0, *range(1, 15), 25, 97):
            assert torch.equal(multiply(given[:count]), whole[:count])
        halves = torch.randn(1, 5, 2, inputs)
        expected = linear(silu(halves[:, :, 0]) * halves[:, :, 1], torch.cat(weights), bias)
        assert_close(multiply(halves.flatten(2), gated=True), expected, 1e-2 if rounds else 2e-5)


@on_each_target
@pytest.mark.parametrize(
    ("group", "key_width", "value_width", "dtype"),
    [
        (3, 64, 64, torch.float32),
        (1, 96, 96, torch.float32),
        (2, 128, 128, torch.bfloat16),
        (1, 256, 128, torch.bfloat16),
        (4, 256, 256, torch.bfloat16),
        (8, 512, 512, torch.float32),
        (7, 80, 80, torch.float32),
        (5, 21, 5, torch.bfloat16),
    ],
    ids=str,
)
def test_attention_is_torchs_with_windows_odd_lengths_and_shared_keys(target, group, key_width, value_width, dtype):
    context, caches = KernelContext(target, 3, dtype), [Cache(600, 4), Cache(600, 4)]
    slots, done = [[cache.open(150) for _ in range(4)] for cache in caches], [0] * 4
    for feeds in ((97, 1, 31, 2), (1, 1, 1, 1), (33, 3, 2, 64), (1, 5, 1, 1)):
        chunks = [[Chunk(*chunk, [0] * n, 0) for *chunk, n in zip(own, done, feeds, strict=True)] for own in slots]
        ours, torchs = (
            CompiledAttention(context, caches[0], chunks[0]),
            InPlaceAttention(caches[1], chunks[1], torch.device("cpu")),
        )
        query = torch.randn(1, sum(feeds), 2 * group, key_width).transpose(1, 2) * 3
        key, value = (torch.randn(1, 2, sum(feeds), width).to(dtype).float() for width in (key_width, value_width))
        for layer, window in enumerate((None, 1, 7, 32, 45)):
            given = layer, query, key, value, None, window
            assert_close(ours.attend(*given), torchs.attend(*given))
        assert list(caches[0].keys_and_values) == [0]
        done = [before + count for before, count in zip(done, feeds, strict=True)]


def test_attention_never_reads_what_another_sequence_left_in_the_cache():
    context, cache, new = KernelContext(HOST, 2, torch.float32), Cache(64, 1), torch.randn(1, 1, 21, 16)
    for stored in cache.layer_tensors(0, 1, (16, 16), torch.float32, new.device):
        stored.fill_(math.nan)
    slot = cache.open(64)
    for start, end in ((0, 20), (20, 21)):
        step, part = (
            CompiledAttention(context, cache, [Chunk(slot, start, [0] * (end - start), 0)]),
            new[:, :, start:end],
        )
        assert step.attend(0, part, part, part, None, None).isfinite().all()


@on_each_target
def test_masked_attention_is_torchs(target):
    seen = (torch.rand(77, 77) < 0.2).tril() | torch.eye(77, dtype=torch.bool)
    query, key, value = torch.randn(1, 6, 77, 24), torch.randn(1, 2, 77, 24), torch.randn(1, 2, 77, 24)
    ours = MaskedAttention(KernelContext(target, 2, torch.float32), lambda _: seen).attend(
        0, query, key, value, 0.3, None
    )
    assert_close(
        ours, scaled_dot_product_attention(query, key, value, seen, scale=0.3, enable_gqa=True).transpose(1, 2)
    )


def resized(name, **fields):
    config = tiny_config(name)
    config.update(fields)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for label, weight in model.named_parameters():
        if label.endswith(("A_log", "dt_bias", ".D", "norm.weight", "conv1d.bias", "conv.bias")):
            weight.normal_(-1 if "A_log" in label else 0.5, 0.5)
    return model


@on_each_target
@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("qwen3.5", {"linear_key_head_dim": 128, "linear_value_head_dim": 128}),
        ("qwen3.5", {"linear_key_head_dim": 11, "linear_value_head_dim": 141, "linear_num_value_heads": 6}),
        ("granite4-h", {"mamba_n_heads": 1, "mamba_d_head": 64, "mamba_d_state": 128}),
        ("nemotron-h", {"mamba_head_dim": 80, "ssm_state_size": 13}),
        ("lfm2", {"conv_bias": True}),
    ],
)
def test_recurrent_layers_are_transformers_own_in_chunks_of_any_length(target, name, fields):
    model, hidden = resized(name, **fields), torch.randn(2, 40, 32)
    module = compiled_model.read_layout(model).mixers[0]
    expected, compiled = module(hidden), CompiledModel(model, target)
    compiled.compile_linear_layers()
    compiled.compile_other_layers()
    assert compiled.has_every_mixer
    cache, done = Cache(80, 2), [0, 0]
    slots = [cache.open(40) for _ in done]
    # The last step starts both sequences again, on the state that they left.
    for feeds in ((1, 17), (1, 1), (2, 21), (36, 1), (5, 1)):
        spans = [(n, slice(done[n] % 40, done[n] % 40 + feeds[n])) for n in range(2)]
        chunks = ChunkTable(cache, [Chunk(slots[n], span.start, [0] * feeds[n], 0) for n, span in spans])
        mixed = compiled.mixers[module.layer_idx](chunks, torch.cat([hidden[span] for span in spans])[None])
        assert_close(mixed[0], torch.cat([expected[span] for span in spans]), 1e-4)
        done = [before + count for before, count in zip(done, feeds, strict=True)]


@pytest.mark.parametrize(
    "convert",
    [Int8, torch.Tensor.to_sparse, torch.Tensor.char, torch.Tensor.double, lambda tensor: tensor.to("meta")],
    ids=["subclass", "sparse", "integers", "float64", "no memory"],
)
def test_a_kernel_takes_only_dense_floats_as_weights_or_rows(convert):
    context, square = KernelContext(HOST, 1, torch.float32), torch.randn(64, 64)
    with pytest.raises(TypeError, match="dense"):
        CompiledLinear(context, [convert(square)], None, Arena(), MappedFiles())
    # torch itself refuses to make sparse rows contiguous.
    is_sparse = convert is torch.Tensor.to_sparse
    with pytest.raises(RuntimeError, match=r"(?i)contiguous") if is_sparse else pytest.raises(TypeError, match="dense"):
        CompiledLinear(context, [square], None, Arena(), MappedFiles())(convert(square))


def norm_call():
    kernel = KernelContext(HOST, 1, torch.float32).kernel(rowwise.write_norm, 8, 1e-6)
    return kernel, {"source": torch.randn(1, 3, 8), "scale": torch.randn(8), "result": torch.zeros(1, 3, 8), "heads": 1}


def test_a_kernel_takes_its_arguments_by_name_in_any_order_and_keeps_bound_tensors_alive():
    kernel, arguments = norm_call()
    source, result = torch.randn(1, 8, 3).mT, arguments["result"]
    expected, scale = rms_norm(source, [8], arguments["scale"], 1e-6), weakref.ref(arguments["scale"])
    bound = kernel.bind(scale=arguments.pop("scale"))
    bound(3, result=result, heads=1, source=source)
    assert scale() is not None
    assert_close(result, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": torch.ones(8)}, r"takes \(.*scale.*\), but got \(.*weight"),
        ({"scale": torch.ones(8).bfloat16()}, "`scale` must be a dense CPU tensor of torch.float32"),
        ({"scale": torch.ones(8, device="meta")}, "`scale` must be a dense CPU tensor"),
        ({"scale": torch.ones(8).to_sparse()}, "`scale` must be contiguous"),
        ({"source": 4096}, "`source` must be a dense CPU tensor"),
        ({"result": torch.zeros(1, 8, 3).mT}, "`result` must be contiguous"),
        ({"heads": torch.tensor(1)}, "`heads` must be an int"),
    ],
    ids=["name", "dtype", "device", "sparse", "int for tensor", "not contiguous", "tensor for int"],
)
def test_a_wrong_kernel_argument_is_a_type_error(change, message):
    kernel, arguments = norm_call()
    with pytest.raises(TypeError, match=message):
        kernel(3, **arguments | change)
    with pytest.raises(TypeError, match=message):
        kernel.bind(**change)
    assert not arguments["result"].any()


def test_a_missing_repeated_or_positional_kernel_argument_is_a_type_error():
    kernel, arguments = norm_call()
    with pytest.raises(TypeError, match="positional"):
        kernel(3, *arguments.values())
    with pytest.raises(TypeError, match=r"takes \(source, scale, result\), but got \(.*heads"):
        kernel.bind(heads=1)(3, **arguments)
    del arguments["scale"]
    with pytest.raises(TypeError, match=r"takes \(.*scale.*\), but got \(source, result, heads\)"):
        kernel(3, **arguments)


def test_every_kernel_compiles_for_arm():
    arm = Target("NEON", "aarch64-unknown-linux-gnu", "generic", "+neon", 8)
    heads, states = attention.Heads(3, 72, 72, 0.1, "bfloat"), recurrent.States(4, 2, 20, 44)
    for write, *constants in [
        (pool.write_leader, 4),
        (pool.write_worker, 4),
        (matmul.write_pack_weights, "bfloat"),
        (matmul.write_pack_rows, 75, "float", True),
        *((matmul.write_matmul, kind, "float", False) for kind in ("bfloat", "half")),
        (attention.write_store, heads),
        (attention.write_few_rows, heads, 4),
        (attention.write_many_rows, heads, True),
        (rowwise.write_norm, 75, 1e-6),
        (rowwise.write_add, 75),
        (rowwise.write_rotary, 64, 20),
        (recurrent.write_convolution, 75, 4, False),
        (recurrent.write_delta_rule, states, 1e-6),
        (recurrent.write_selective_scan, states, 0.0, math.inf),
    ]:
        write(code := Code(arm), *constants)
        assert int.from_bytes(compiler.machine_code(code)[18:20], "little") == 183, "an ELF object for AArch64"


def write_count(code):
    [counts] = code.arrays("counts", kind="i64")
    counts[code.task] = counts[code.task] + 1


def test_each_task_runs_once_with_more_threads_than_cores_and_two_callers():
    context, counts = KernelContext(HOST, 5, torch.float32), torch.zeros(2, 300, dtype=torch.long)

    def call(own):
        for tasks in [*range(301)] * 10:
            context.kernel(write_count)(tasks, counts=own)

    callers = [threading.Thread(target=call, args=(own,)) for own in counts]
    for step in (threading.Thread.start, threading.Thread.join):
        for caller in callers:
            step(caller)
    assert counts.tolist() == [list(range(3000, 0, -10))] * 2
