"""The dtype that a CPU loads a model in, and the memory that it may take."""

import subprocess
import sys

import pytest
import torch
import transformers
from support.architectures import ARCHITECTURES, tiny_config, tiny_model
from support.kernels import PROMPTS, replies_of, replies_of_generate

from devicemark.engine.engine import Engine, EngineOptions
from devicemark.engine.loading import load_model, pick_dtype, runs_on_kernels
from devicemark.engine.upcast import UpcastWeight
from devicemark.support import machine

CPU = torch.device("cpu")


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
