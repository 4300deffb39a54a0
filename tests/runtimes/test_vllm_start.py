"""How vLLM would be started on GPUs, and what is refused. tests/platforms has the real vLLM, on a CPU."""

import json
import sys

import pytest
import torch
from support.commands import devicemark, refusal
from support.phone import write_script
from support.tuning import load, lora, shaken

from devicemark.runtimes import transformers as on_transformers

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
# As vLLM 0.36 logs them. It gets past the first.
LOG = """ERROR [mxfp4.py:73] Failed to import Triton kernels. Error: No module named 'triton_kernels.matmul'
(EngineCore pid=7) ERROR [core.py:1813] Traceback (most recent call last):
(EngineCore pid=7) ERROR [core.py:1813] {cause}
(APIServer pid=5) RuntimeError: Engine core initialization failed. See root cause above."""
NOT_INVARIANT = "RuntimeError: VLLM batch_invariant mode is not supported for MAMBA2_ATTN."
NO_MEMORY = "ValueError: No available memory for the cache blocks."


@pytest.fixture
def started(tmp_path, thinkers, tiny_run):
    """Runs the command with a Python that has these GPUs, and whose vLLM notes how it was started and then fails."""

    def run(gpus, *more, capability=9):
        gpu = {"name": "H100", "capability": capability, "free": 60, "total": 80}
        notes, python = tmp_path / "notes", tmp_path / "python"
        noted = "$VLLM_BATCH_INVARIANT $VLLM_NO_USAGE_STATS [$CUDA_VISIBLE_DEVICES$VLLM_MODEL_REDIRECT_PATH] $*"
        first, second = (LOG.format(cause=cause) for cause in (NOT_INVARIANT, NO_MEMORY))
        write_script(
            python,
            f"""[ "$2" = -c ] && echo '{json.dumps({"version": "0.36.0", "gpus": [gpu] * gpus})}' && exit
echo "{noted}" >>"{notes}"
[ $VLLM_BATCH_INVARIANT = 1 ] && echo "{first}" || echo "{second}"; exit 1""",
        )
        notes.write_text("")
        model = [] if "--model" in more else ["--model", thinkers / "plain"]
        error = refusal(*tiny_run, *model, "--backend", "vllm", "--vllm-python", python, *more)
        return error, notes.read_text().splitlines()

    return run


def test_each_gpu_gets_a_replica_and_repeatable_arithmetic_is_tried_first(started, monkeypatch):
    monkeypatch.setenv("VLLM_MODEL_REDIRECT_PATH", "elsewhere.json")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    error, (first, second) = started(4)
    assert (first[:6], second[:6]) == ("1 1 []", "0 1 []") and "no repeatable arithmetic" in error
    flags = {"--data-parallel-size=4", "--dtype=bfloat16", "--host=127.0.0.1", "--generation-config=vllm"}
    assert flags | {"--max-model-len=256", "--gpu-memory-utilization=0.675"} <= set(second.split())
    assert f"({NO_MEMORY})" in error
    assert "--data-parallel-size=2" in started(4, "--vllm-args", "-tp 2")[1][0]


def test_an_old_gpu_and_a_chosen_one(started, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    _, [only] = started(1, "--device", "cuda:1", capability=7)
    assert only.startswith("0 1 [6]") and "--dtype=float32" in only


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--vllm-args", "--quantization fp8"], "--quantization is not passed on"),
        (["--vllm-args", "--host 0.0.0.0"], "--host is not passed on"),
        (["--vllm-args", "-dp 0"], "above 0"),
        (["--vllm-args", "-cc '{"], "No closing quotation"),
        (["--temperature", 2.5], "--temperature of up to 2"),
        (["--device", "mps"], "--device cuda:N"),
        (["--device", "cuda"], "does not see cuda"),
        (["--vllm-python", sys.executable], "pip install vllm"),
        (["--vllm-python", "nowhere"], "There is no Python at nowhere"),
    ],
)
def test_what_cannot_work_is_refused_before_vllm_starts(more, cause, started):
    error, starts = started(0, *more)
    assert cause in error and not starts


def test_an_adapter_that_vllm_would_apply_only_in_part_is_refused(started, thinkers, tmp_path):
    shaken(load(thinkers / "plain")[0], lora()).save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    error, starts = started(1, "--model", tmp_path / "adapter")
    assert "only a plain LoRA" in error and not starts


@pytest.mark.skipif(sys.platform != "linux", reason="vLLM is for Linux")
def test_a_run_on_cuda_mentions_vllm_once(thinkers, tiny_run, monkeypatch):
    def generate(backend, requests):
        with monkeypatch.context() as patch:
            patch.setattr(backend, "_device", torch.device("cuda"))
            return real(backend, requests)

    real = on_transformers.TransformersBackend.generate
    monkeypatch.setattr(on_transformers.TransformersBackend, "generate", generate)
    monkeypatch.setattr(on_transformers, "_MENTIONED", type(on_transformers._MENTIONED)())
    assert (
        devicemark(*tiny_run, "--model", thinkers / "plain", "--thinking", "both").stderr.count("--backend vllm") == 1
    )
