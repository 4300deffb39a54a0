"""The compiled kernels against torch, for this processor, for AVX2, and with Arm's vector width."""

import math
import subprocess
import sys
import threading
import weakref

import pytest
import torch
import transformers
from support.architectures import ARCHITECTURES, generate, tiny_config, tiny_model
from support.generating import generated_ids
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu
from torch.utils._pytree import tree_map_only

from devicemark.engine.attention import InPlaceAttention
from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.cpu import attention as compiled_attention
from devicemark.engine.cpu import linear as compiled_linear
from devicemark.engine.cpu import model as compiled_model
from devicemark.engine.cpu.attention import CompiledAttention, MaskedAttention
from devicemark.engine.cpu.context import KernelContext
from devicemark.engine.cpu.kernels import attention, compiler, maths, matmul, norm_rope, pool, recurrent
from devicemark.engine.cpu.kernels.code import Code, Target
from devicemark.engine.cpu.linear import CompiledLinear
from devicemark.engine.cpu.mixers import ChunkTable
from devicemark.engine.cpu.model import CompiledModel
from devicemark.engine.engine import Engine, EngineOptions
from devicemark.engine.loading import load_model, pick_dtype, runs_on_kernels
from devicemark.engine.memory import Arena, MappedFiles
from devicemark.engine.upcast import UpcastWeight
from devicemark.support import machine

CPU, HOST = torch.device("cpu"), compiler.host_target()
TARGETS = [HOST, compiler.avx2_target()] if HOST.has_avx512 else [HOST]
on_each_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
PROMPTS = [list(range(10, 50)), [7, 9, 8]]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_close(ours, theirs, tolerance=2e-5):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * theirs.abs().max().item())


def replies_of(engine):
    return generated_ids(engine, PROMPTS, 12)


def replies_of_generate(model):
    model.generation_config.eos_token_id = None
    return [generate(model, prompt, 12, ()) for prompt in PROMPTS]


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
        ours, torchs = CompiledAttention(context, caches[0], chunks[0]), InPlaceAttention(caches[1], chunks[1], CPU)
        query = torch.randn(1, sum(feeds), 2 * group, key_width).transpose(1, 2) * 3
        key, value = (torch.randn(1, 2, sum(feeds), width).to(dtype).float() for width in (key_width, value_width))
        for layer, window in enumerate((None, 1, 7, 32, 45)):
            given = layer, query, key, value, None, window
            assert_close(ours.attend(*given), torchs.attend(*given))
        assert list(caches[0].keys_and_values) == [0]
        done = [before + count for before, count in zip(done, feeds, strict=True)]


def test_attention_never_reads_what_another_sequence_left_in_the_cache():
    context, cache, new = KernelContext(HOST, 2, torch.float32), Cache(64, 1), torch.randn(1, 1, 21, 16)
    for stored in cache.layer_tensors(0, new, new, torch.float32):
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


@pytest.mark.parametrize(
    ("has_bfloat16", "on_kernels", "parameters", "dtype"),
    [
        (True, False, 5e8, "bfloat16"),
        (True, True, 1.5e8, "float32"),
        (False, True, 5e8, "bfloat16"),
        (False, False, 3e9, "float32"),
    ],
)
def test_a_cpus_default_dtype(has_bfloat16, on_kernels, parameters, dtype, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bfloat16}, raising=False)
    assert pick_dtype(None, CPU, parameters, on_kernels) == dtype


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_models_that_are_expected_on_the_kernels_are_those_that_run_there(name):
    config = tiny_config(name).to_dict() | {"dtype": "bfloat16"}
    assert runs_on_kernels(config) == (ARCHITECTURES[name][2] != "plain")
    others = ({"num_local_experts": 8}, {"quantization_config": {"bits": 4}}, {"dtype": "float16"})
    assert not any(runs_on_kernels(config | other) for other in others)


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


class Int8(torch.Tensor):
    """Built as torchao's weights are: it has a floating dtype, no memory of its own, and its data in attributes."""

    def __new__(cls, weight):
        self = torch.Tensor._make_wrapper_subclass(cls, weight.shape, dtype=weight.dtype)
        self.scale = weight.abs().max() / 127
        self.integers = (weight / self.scale).round().to(torch.int8)
        return self

    def dequantize(self):
        return self.integers * self.scale

    @classmethod
    def __torch_dispatch__(cls, operation, _, args=(), kwargs=None):
        result = operation(*tree_map_only(cls, cls.dequantize, args), **kwargs or {})
        return cls(result) if operation.is_view or operation is torch.ops.aten._to_copy.default else result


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
    kernel = KernelContext(HOST, 1, torch.float32).kernel(norm_rope.write_norm, 8, 1e-6)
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
        *((matmul.write_matmul, kind, "float") for kind in ("bfloat", "half")),
        (attention.write_store, heads),
        (attention.write_few_rows, heads, 4),
        (attention.write_many_rows, heads, True),
        (norm_rope.write_norm, 75, 1e-6),
        (norm_rope.write_rotary, 64, 20),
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


@pytest.mark.parametrize("name", ["qwen3.5", "gemma4-towers"])
@pytest.mark.parametrize("options", [EngineOptions(), EngineOptions(plain=True)], ids=["compiled", "plain"])
def test_float32_from_a_16_bit_checkpoint_is_transformers_float32(name, options, tmp_path):
    saved = tiny_model(name)
    saved.lm_head.weight = saved.get_input_embeddings().weight
    saved.config.tie_word_embeddings = True
    for weight in saved.parameters():
        # As in Qwen3.5's own files, the small weights stay float32.
        weight.data = weight.bfloat16() if weight.dim() == 2 else weight + torch.rand_like(weight) / 100
    saved.save_pretrained(tmp_path)
    upcast, float32 = (
        load_model(str(tmp_path), {}, "float32", CPU, tmp_path),
        load_model(str(tmp_path), {}, "float32", CPU),
    )
    assert isinstance(upcast.lm_head.weight, UpcastWeight) and upcast.dtype == torch.float32
    assert torch.equal(upcast(torch.tensor(PROMPTS[:1])).logits, float32(torch.tensor(PROMPTS[:1])).logits)
    engine = Engine(lambda: load_model(str(tmp_path), {}, "float32", CPU, tmp_path), options)
    assert bool(engine.describe().get("kernels")) != options.plain, engine.describe()
    assert replies_of(engine) == replies_of_generate(float32)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's figures")
@pytest.mark.slow
def test_loading_peaks_near_the_size_on_disk_and_an_unused_cache_takes_nothing(tmp_path):
    config = tiny_config("llama")
    config.update({"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 12})
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(tmp_path / "large")
    tiny_model("llama").bfloat16().save_pretrained(tmp_path / "small")
    code = """
import pathlib, re, sys, torch
from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.engine import Engine, EngineOptions
from devicemark.engine.loading import load_model, pick_dtype
for folder in map(pathlib.Path, sys.argv[1:]):
    engine = Engine(lambda: load_model(str(folder), {}, "float32", torch.device("cpu"), folder), EngineOptions())
    cache = Cache(2**20, 1)
    engine.packed.step(cache, [Chunk(cache.open(2**20), 0, [5], 1)])
    print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""
    small, large = subprocess.check_output([sys.executable, "-c", code, tmp_path / "small", tmp_path / "large"]).split()
    assert (int(large) - int(small)) * 1024 < 1.3 * (tmp_path / "large/model.safetensors").stat().st_size


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/job\n",
            "sys/fs/cgroup/pod/job/memory.max": "max\n",
            "sys/fs/cgroup/pod/job/cpu.max": "max 100000\n",
            "sys/fs/cgroup/pod/memory.max": "5000\n",
            "sys/fs/cgroup/pod/memory.current": "3000\n",
            "sys/fs/cgroup/pod/memory.stat": "anon 2300\ninactive_file 500\nactive_file 200\n",
            "sys/fs/cgroup/pod/cpu.max": "250000 100000\n",
        },
        # Docker mounts the container's own group at the top, under a name that is the host's.
        {
            "proc/self/cgroup": "4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n1:name=systemd:/docker/1f\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "3000\n",
            "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 700\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000\n",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_containers_limits_bound_the_memory_and_the_cores(files, tmp_path, monkeypatch):
    monkeypatch.setattr(machine.os, "cpu_count", lambda: 64)
    assert machine.available_memory(tmp_path) > 1e8 and machine.allowed_cores(tmp_path) == 64
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (machine.available_memory(tmp_path), machine.allowed_cores(tmp_path)) == (2700, 3)
