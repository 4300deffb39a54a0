"""The GPU's attention, as far as a CPU can run it."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.architectures import generate, tiny_model
from support.generating import generated_ids
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.models.qwen3_5 import modeling_qwen3_5

from devicemark import DevicemarkError
from devicemark.engine import batched_attention
from devicemark.engine.attention import InPlaceAttention
from devicemark.engine.batched_attention import BatchedAttention
from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.delta_rule import in_place_delta_rule
from devicemark.engine.engine import Engine, EngineOptions
from devicemark.engine.flash_attention import flash_is_usable
from devicemark.engine.layout import read_layout

CPU = torch.device("cpu")
CAPACITY = 4000


@pytest.fixture
def calls(monkeypatch):
    """The arguments of each call to torch's attention, and whether cuDNN could have taken it."""
    seen, real = [], batched_attention.scaled_dot_product_attention

    def spy(query, keys, values, **options):
        seen.append((query, keys, torch.backends.cuda.cudnn_sdp_enabled()))
        return real(query, keys, values, **options)

    monkeypatch.setattr(batched_attention, "scaled_dot_product_attention", spy)
    return seen


@pytest.fixture
def flash():
    """Gives torch's operator a CPU kernel that addresses keys as FlashAttention's `BlockInfo` does, or with a fault."""

    def install(fault=None):
        def kernel(query, key, value, query_starts, key_starts, most_queries, most_keys, *_, **options):
            assert query_starts.dtype == key_starts.dtype == options["seqused_k"].dtype == torch.int32
            assert len(query_starts) == len(key_starts) == len(options["seqused_k"]) + 1
            rows = []
            for at, length in enumerate(options["seqused_k"].tolist()):
                queries = query[query_starts[at] : query_starts[at + 1]].transpose(0, 1)
                assert queries.shape[1] <= most_queries and length <= most_keys
                start = 0 if fault == "no gaps" else key_starts[at]
                keys, values = (cached[start : start + length].transpose(0, 1) for cached in (key, value))
                diagonal = 0 if fault == "top left" else length - queries.shape[1]
                mask = torch.ones(queries.shape[1], length, dtype=torch.bool).tril(diagonal)
                if (left := options.get("window_size_left")) is not None:
                    mask = mask.triu(diagonal - left - (fault == "wide window"))
                attend = torch.nn.functional.scaled_dot_product_attention
                rows.append(attend(queries, keys, values, mask, scale=options.get("scale"), enable_gqa=True))
            return torch.cat(rows, 1).transpose(0, 1), *torch.empty(4)

        library.impl("_flash_attention_forward", kernel, "CPU")

    flash_is_usable.cache_clear()
    with torch.library._scoped_library("aten", "IMPL") as library:
        yield install
    flash_is_usable.cache_clear()


def random_step(rng, sizes=(1, 1, 1, 3, 40)):
    """Sequences that lie in any order, the last of them at the cache's very end."""
    cache = Cache(CAPACITY, 9)
    cache.keys_and_values[0] = torch.randn(2, CAPACITY, 8), torch.randn(2, CAPACITY, 8)
    slots = [cache.open(rng.choice([50, 90, 300, 420])) for _ in range(rng.randrange(8))]
    slots.append(cache.open(rng.choice([60, 1030])))
    slots[-1].start = CAPACITY - slots[-1].size
    chunks = []
    for slot in rng.sample(slots, len(slots)):
        size = rng.choice(sizes)
        chunks.append(Chunk(slot, rng.randint(0, slot.size - size), [0] * size, 0))
    return cache, chunks


def read(kind, cache, chunks, window=None):
    query = torch.randn(2, sum(len(chunk.tokens) for chunk in chunks), 3, 8, generator=torch.manual_seed(0))
    return kind(cache, chunks, CPU).read(query, *cache.keys_and_values[0], 0.3, window)


def assert_reads_as_a_cpu_does():
    rng = random.Random(0)
    for window in (None, 7, 280) * 10:
        step = random_step(rng)
        torch.testing.assert_close(read(BatchedAttention, *step, window), read(InPlaceAttention, *step, window))


@pytest.mark.parametrize("as_on_cuda", [False, True])
def test_without_flash_attention_the_result_is_the_same_and_cudnn_is_never_used(as_on_cuda, calls, monkeypatch):
    monkeypatch.setattr(batched_attention, "_one_sequence_fills_device", lambda _: not as_on_cuda)
    assert_reads_as_a_cpu_does()
    assert torch.backends.cuda.cudnn_sdp_enabled() and {cudnn for *_, cudnn in calls} == {False}


def test_large_histories_are_not_copied_and_shapes_are_few(calls, monkeypatch):
    # A position takes 128 bytes here.
    monkeypatch.setattr(batched_attention, "_BYTES_WORTH_A_CALL", 256 * 128)
    rng = random.Random(0)
    for _ in range(150):
        read(BatchedAttention, *random_step(rng, sizes=(1,)))
    # A copy would have rows of its own length, and not of the cache's.
    assert {keys.stride(1) for _, keys, _ in calls if keys.shape[2] > 256} == {CAPACITY * 8}
    assert len({(query.shape, keys.shape) for query, keys, _ in calls}) <= 8


def test_small_histories_share_calls_and_layers_that_share_keys_share_one_copy(calls):
    cache, key, value = Cache(64 * 300, 64), torch.randn(1, 1, 64, 8), torch.randn(1, 1, 64, 8)
    step = BatchedAttention(cache, [Chunk(cache.open(300), 299, [0], 1) for _ in range(64)], CPU)
    results = [step.attend(layer, torch.ones(1, 2, 64, 8), key, value, None, None) for layer in range(5)]
    assert len(calls) == 5 and len({keys.data_ptr() for _, keys, _ in calls[1:]}) == 1
    assert all(torch.equal(result, results[0]) for result in results)


def test_a_delta_nets_step_passes_over_its_state_half_as_often_as_transformers_own():
    class Counter(TorchDispatchMode):
        passes = 0

        def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            tensors = [] if operation.is_view else [one for one in (*args, result) if isinstance(one, torch.Tensor)]
            self.passes += sum(one.numel() == state.numel() for one in tensors)
            return result

    def step():
        with Counter() as counter:
            rule = modeling_qwen3_5.torch_recurrent_gated_delta_rule
            return *rule(query, key, value, initial_state=states.pop(), **options), counter.passes

    state, (query, key), value = torch.randn(3, 4, 16, 8), torch.randn(2, 3, 1, 2, 16), torch.randn(3, 1, 4, 8)
    options = {"g": -torch.rand(3, 1, 4), "beta": torch.rand(3, 1, 4), "output_final_state": True}
    options, states = options | {"use_qk_l2norm_in_kernel": True}, [state.clone(), state.clone()]
    *theirs, before = step()
    with in_place_delta_rule(read_layout(tiny_model("qwen3.5")).mixers):
        *ours, after = step()
    torch.testing.assert_close(ours, theirs)
    assert (before, after) == (12, 6)


def test_a_device_that_misreads_a_long_history_is_refused_at_the_start(monkeypatch):
    real = batched_attention._Batch.history
    monkeypatch.setattr(
        batched_attention._Batch, "history", lambda *given: real(*given) * (real(*given).shape[2] < 2000)
    )
    with pytest.raises(DevicemarkError, match="attention to a long history"):
        Engine(lambda: tiny_model("llama"), EngineOptions(batched_attention=True))


def test_flash_attention_takes_every_call_where_it_passes_its_trial(flash, calls):
    flash()
    assert_reads_as_a_cpu_does()
    prompts = [[5, 6, 7], list(range(10, 40))]
    engine = Engine(lambda: tiny_model("gemma4"), EngineOptions(batched_attention=True))
    calls.clear()
    replies = generated_ids(engine, prompts, 12)
    assert (engine.describe()["path"], calls) == ("packed", [])
    assert replies == [generate(tiny_model("gemma4"), prompt, 12, ()) for prompt in prompts]


@pytest.mark.parametrize("fault", ["no gaps", "top left", "wide window"])
def test_a_flash_attention_that_reads_other_keys_is_not_used(fault, flash):
    flash(fault)
    assert_reads_as_a_cpu_does()


_WITH_FEW_PACKAGES = """
import runpy, sys
sys.modules |= dict.fromkeys(
    "accelerate click datasets gguf llvmlite lm_eval math_verify nltk numba psutil pyarrow pytest scipy "
    "sklearn threadpoolctl trl".split()
)
{change}
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def check_gpu(folder, *words, change=""):
    tool = Path(__file__).parents[2] / "tools/check_gpu.py"
    command = [sys.executable, "-c", _WITH_FEW_PACKAGES.format(change=change), tool, "--device", "cpu"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder)}
    return subprocess.run([*command, *words], capture_output=True, text=True, cwd=folder, env=environment)


@pytest.mark.slow
def test_check_gpu_needs_only_torch_transformers_and_pydantic(tmp_path):
    small = ["--shapes", "tiny", "--replies", "3", "--mean-length", "8"]
    result = check_gpu(tmp_path, "--architectures", "gemma4", "qwen3.5", *small)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "3 of 3 replies ended" in result.stdout and "3 of 3 passed" in result.stdout


@pytest.mark.slow
def test_check_gpu_finds_a_fault_that_the_start_up_check_cannot_see(tmp_path):
    change = (
        "from devicemark.engine.batched_attention import _Batch; real = _Batch.history; "
        "_Batch.history = lambda *given: real(*given) * (real(*given).shape[2] <= 256 or given[1].shape[2] == 128)"
    )
    result = check_gpu(tmp_path, "--architectures", "llama", "--shapes", change=change)
    assert result.returncode == 1 and "not generate()'s" in result.stdout, result.stdout + result.stderr
