"""What is decided for a Mac or an NVIDIA card, with the device's answers given by stand-ins."""

import os
import sys
import tomllib
from pathlib import Path

import pytest
import torch
import transformers
from packaging.requirements import Requirement
from support.architectures import VOCABULARY, tiny_model
from support.commands import devicemark, refusal

from devicemark import DevicemarkError
from devicemark.core.options import ModelOptions, RuntimeOptions
from devicemark.engine.engine import Engine, EngineOptions
from devicemark.engine.loading import load_model
from devicemark.engine.memory import free_bytes, is_out_of_memory, return_freed_memory
from devicemark.runtimes import open_local
from devicemark.support import machine
from devicemark.support.reporter import Reporter

ROOT, MPS, GPU_PATH = Path(__file__).parents[2], torch.device("mps"), EngineOptions(batched_attention=True)


class FaultyDevice(torch.overrides.TorchFunctionMode):
    """One operation reads zeros past an element of its weight, as MPS does past 2**31 in torch 2.13."""

    def __init__(self, operation, element):
        super().__init__()
        self.operation, self.element = operation, element

    def __torch_function__(self, function, _, args=(), kwargs=None):
        if function is self.operation:
            weight = args[1].clone()
            weight.view(-1)[self.element :] = 0
            args = (args[0], weight, *args[2:])
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("operation", "message"),
    [("embedding", "look-up in model.embed_tokens_per_layer"), ("linear", "matmul with lm_head")],
)
def test_a_device_that_misreads_the_last_row_of_a_large_weight_is_refused(operation, message, dtype):
    model = tiny_model("gemma4").to(dtype)
    model.model.embed_tokens_per_layer.weight = torch.nn.Parameter(torch.randn(2 * VOCABULARY, 32, dtype=dtype))
    rows = 2 * VOCABULARY if operation == "embedding" else VOCABULARY
    fault = FaultyDevice(getattr(torch.nn.functional, operation), (rows - 1) * 32)
    with fault, pytest.raises(DevicemarkError, match=f"{message}.*--device cpu"):
        Engine(lambda: model, GPU_PATH)


def test_damaged_weights_are_not_blamed_on_the_device():
    model = tiny_model("llama")
    model.lm_head.weight[-1] = float("nan")
    with pytest.raises(DevicemarkError, match="NaN"):
        Engine(lambda: model, GPU_PATH)


def test_a_model_that_transformers_cannot_run_in_this_dtype_is_refused():
    model = tiny_model("llama")
    model.lm_head.bfloat16()
    with pytest.raises(DevicemarkError, match="--dtype that it was saved in"):
        Engine(lambda: model, GPU_PATH)


@pytest.mark.parametrize(("platform", "release"), [("darwin", "2.14.1"), ("linux", "2.13.0"), ("win32", "2.13.0")])
def test_only_a_mac_needs_torch_2_14_and_the_pinned_release_satisfies_it(platform, release):
    def wanted(lines):
        torches = (one for one in map(Requirement, lines) if one.name == "torch")
        return [one.specifier for one in torches if not one.marker or one.marker.evaluate({"sys_platform": platform})]

    needed = wanted(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    pinned = wanted(line for line in (ROOT / "constraints.txt").read_text().splitlines() if line.startswith("torch"))
    assert all(release in one for one in needed + pinned)
    assert all("2.13.0" in one for one in needed) == (platform != "darwin")


def test_weights_are_loaded_for_mps_without_threads(tmp_path, monkeypatch):
    tiny_model("llama").bfloat16().save_pretrained(tmp_path)
    pools, loading, load = [], transformers.core_model_loading, transformers.AutoModelForCausalLM.from_pretrained
    pool = loading.ThreadPoolExecutor
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(loading, "ThreadPoolExecutor", lambda **options: pools.append(1) or pool(**options))
    monkeypatch.setattr(
        transformers.AutoModelForCausalLM, "from_pretrained", lambda path, device_map=None, **rest: load(path, **rest)
    )
    for device in (torch.device("cpu"), MPS):
        load_model(str(tmp_path), {}, "float32", device)
        assert len(pools) == 1


@pytest.mark.parametrize(("held", "available", "free"), [(5, 2, 2), (5, 9, 7), (13, 2, 0)])
def test_a_macs_cache_is_bounded_by_metals_limit_and_by_other_programs(held, available, free, monkeypatch):
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 12)
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: held)
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: None)
    monkeypatch.setattr(machine, "available_memory", lambda: available)
    assert free_bytes(MPS) == free


@pytest.mark.parametrize(("held", "times"), [(11, 0), (13, 1)])
def test_a_macs_compiled_graphs_are_dropped_only_when_much_memory_is_idle(held, times, monkeypatch):
    calls = []
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 16)
    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 10)
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: held)
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: calls.append(1))
    return_freed_memory(MPS)
    assert len(calls) == times


def test_each_devices_out_of_memory_message_is_recognised():
    messages = [
        "Invalid buffer size: 18.63 GiB",
        "MPS backend out of memory (MPS allocated: 17.02 GiB)",
        "Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    ]
    assert all(is_out_of_memory(RuntimeError(message)) for message in messages)
    assert not is_out_of_memory(RuntimeError("Invalid shape"))


@pytest.fixture
def unused_card(tmp_path, monkeypatch):
    program = tmp_path / "bin/nvidia-smi"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho NVIDIA GeForce RTX 4060\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
def test_a_card_that_torch_cannot_use_is_named_with_the_remedy(unused_card, thinkers, tiny_run, monkeypatch):
    words = [*tiny_run, "--model", thinkers / "plain"]
    assert "RTX 4060. For one that can, run `pip install uv`" in refusal(*words, "--device", "cuda:99")
    message = devicemark(*words).stderr
    assert "on the CPU" in message and "--torch-backend auto" in message.partition("Loading")[0]
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert "driver to one for CUDA 13.0" in refusal(*words, "--device", "cuda:99")


def notices(model, device=None):
    reporter, lines = Reporter(), []
    reporter.say = lines.append
    backend = open_local(ModelOptions(str(model)), RuntimeOptions(device=device), reporter)
    if model.is_dir():
        backend.load()
    return [line for line in lines if "RTX 4060" in line]


def test_an_unused_card_is_not_mentioned_to_one_who_chose_the_cpu(unused_card, thinkers, thinker_ggufs, monkeypatch):
    models = thinkers / "plain", thinker_ggufs / "plain.gguf"
    assert [len(notices(model)) for model in models] == [1, 1]
    assert not any(notices(model, "cpu") for model in models)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not any(map(notices, models))
