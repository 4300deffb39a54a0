"""Choosing a device and a dtype, and loading a model's weights for text."""

import os
import platform
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from devicemark.engine.memory import is_out_of_memory, no_memory_left
from devicemark.engine.upcast import compute_in_float32, keep_checkpoint_dtype
from devicemark.engine.weight_checks import check_weights, quantization_of
from devicemark.support.errors import DevicemarkError, first_line

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
# Below this a CPU runs float32 about as fast, and float32 replies do not depend on the batch.
_SMALL_MODEL_PARAMETERS = 4.5e8
_TYPES_ON_KERNELS = {"llama", "qwen3", "smollm3", "phi3", "gemma3", "gemma4"}
_TYPES_ON_KERNELS |= {"qwen3_5", "lfm2", "granitemoehybrid", "nemotron_h"}


def pick_device(wanted: str | None) -> torch.device:
    if wanted in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu")
    try:
        device = torch.device(str(wanted))
        torch.ones(1, device=device).item()
    except Exception as error:
        remedy = (str(wanted).startswith("cuda") and why_gpu_is_unused()) or "Use --device cpu, or leave it out."
        raise DevicemarkError(f"The device {wanted!r} is not usable here ({first_line(error)}). {remedy}") from error
    return device


def why_gpu_is_unused() -> str | None:
    """The cause and remedy, if torch cannot use an NVIDIA card. pip's default torch for Windows has no CUDA."""
    from devicemark.support.machine import nvidia_gpu

    if torch.cuda.is_available() or not (gpu := nvidia_gpu()):
        return None
    if torch.version.cuda:
        return f"torch cannot use the {gpu}. Update NVIDIA's driver to one for CUDA {torch.version.cuda}."
    return (
        f"This build of torch has no CUDA, and cannot use the {gpu}. For one that can, run `pip install uv`, and "
        "then: uv pip install --reinstall-package torch --torch-backend auto torch"
    )


def pick_dtype(wanted: str | None, device: torch.device, parameters: float, on_kernels: bool = False) -> str:
    """The kernels keep only their cache in bfloat16, which is faster on any CPU. torch needs instructions for it."""
    if wanted not in (None, "auto"):
        return str(wanted)
    if device.type == "cuda":
        with torch.cuda.device(device):
            fast = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device.type == "mps":
        fast = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        names = ("avx512_bf16", "amx_bf16", "bf16")
        fast = parameters >= _SMALL_MODEL_PARAMETERS and (
            on_kernels or any(map(torch.cpu.get_capabilities().get, names))
        )
    return "bfloat16" if fast else "float32"


def runs_on_kernels(config: dict[str, Any]) -> bool:
    """Whether a checkpoint in bfloat16 is known to run wholly on this CPU's kernels, before it is loaded."""
    has_experts = any(config.get(name) for name in ("num_local_experts", "num_experts", "enable_moe_block"))
    has_experts |= "moe" in (config.get("layers_block_type") or ()) or "E" in config.get("hybrid_override_pattern", "")
    is_dense = not (has_experts or quantization_of(config) or "auto_map" in config)
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    return (
        str(config.get("model_type")).removesuffix("_text") in _TYPES_ON_KERNELS
        and is_dense
        and (config.get("dtype") or config.get("torch_dtype")) == "bfloat16"
        and (is_arm or torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"))
    )


def load_model(
    source: str,
    options: dict[str, Any],
    dtype: str,
    device: torch.device,
    folder: Path | None = None,
    adapt: Callable[[Any], Any] | None = None,
    with_towers: bool = False,
) -> Any:
    """Given the `folder` of its weights, a float32 model on a CPU keeps them in the checkpoint's 16-bit dtype.

    `with_towers` loads a multimodal model's vision and audio towers too, even if its text model could load alone.
    """
    import transformers

    if device.type == "mps":
        # transformers' loader threads crash or hang there when they change a weight's dtype.
        os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    try:
        config = transformers.AutoConfig.from_pretrained(source, **options)
        loader = transformers.AutoModelForCausalLM
        mapped = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        if (with_towers or not mapped) and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            loader = transformers.AutoModelForImageTextToText
        placement = {} if device.type == "cpu" else {"device_map": {"": device}}
        keeps_16_bits = dtype == "float32" and device.type == "cpu" and not quantization_of(config.to_dict())
        # transformers would load an adapter in the same folder itself, and return loading info for the adapter only.
        has_adapter = Path(source, "adapter_config.json").is_file()
        no_adapter = {"adapter_kwargs": {"subfolder": "no adapter"}} if has_adapter else {}
        # Such an adapter is rounded to the dtype of the base weights.
        keeps_16_bits = keeps_16_bits and not has_adapter
        with keep_checkpoint_dtype(folder) if folder and keeps_16_bits else nullcontext():
            model, report = loader.from_pretrained(
                source, dtype=DTYPES[dtype], output_loading_info=True, **placement, **no_adapter, **options
            )
        reports = [report, model.load_adapter(source, dtype=DTYPES[dtype]).to_dict()] if has_adapter else [report]
    except Exception as error:
        if is_out_of_memory(error):
            raise no_memory_left() from error
        raise DevicemarkError(
            f"transformers cannot load the model: {first_line(error)} Check that its files are whole, "
            "and that it is a text-generation model which this version of transformers knows."
        ) from error
    for report in reports:
        check_weights(model, report)
    # Decoding is greedy, whatever sampling or penalties the model's generation config sets.
    model.generation_config = transformers.GenerationConfig(do_sample=False)
    if adapt:
        model = adapt(model)
    model.eval().requires_grad_(False)
    if folder and keeps_16_bits:
        compute_in_float32(model)
    return model
