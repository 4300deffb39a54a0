"""Reads a model's layer layout (attention windows and recurrent layers), and refuses unsupported architectures."""

from dataclasses import dataclass
from typing import Any

import torch

_RECURRENT = {"conv", "linear_attention", "hybrid"}
_SUPPORTED = _RECURRENT | {"full_attention", "sliding_attention", "dummy"}


class Unsupported(Exception):
    """The packed path or the kernels cannot reproduce this model's results. The message says why."""


@dataclass(frozen=True)
class LayerLayout:
    # Each layer's sliding window.
    windows: list[int | None]
    # Modules that carry state from token to token: convolutions, Mamba, gated delta nets.
    mixers: list[Any]
    states_per_mixer: int
    # Phi-3's LongRoPE switches scaling factors, for all positions, once a sequence is longer than this.
    rope_boundary: int | None


def rope_boundary(model: Any) -> int | None:
    rope = getattr(model.config.get_text_config(decoder=True), "rope_parameters", None) or {}
    for parameters in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        if parameters.get("rope_type") == "longrope":
            return int(parameters["original_max_position_embeddings"])
    return None


def _layer_kinds_and_settings(config: Any) -> tuple[list[str], list[dict[str, Any]]]:
    from transformers.cache_utils import get_layer_types_and_kwargs

    kinds, settings = get_layer_types_and_kwargs(config)
    if isinstance(settings, list):
        return kinds, settings
    # transformers 5.17, on which tools/check_gpu.py also runs, has one dict for all and omits KV-shared layers.
    kinds = ["dummy" if kind in ("mlp", "moe") else kind for kind in kinds]
    kinds += ["dummy"] * (getattr(config, "num_kv_shared_layers", None) or 0)
    return kinds, [settings if kind == "sliding_attention" else settings | {"sliding_window": None} for kind in kinds]


def read_layout(model: Any) -> LayerLayout:
    config = model.config.get_text_config(decoder=True)
    kinds, settings = _layer_kinds_and_settings(config)
    if unknown := set(kinds) - _SUPPORTED:
        raise Unsupported(f"it has layers of type {', '.join(sorted(unknown))}")
    if not type(model)._can_set_attn_implementation():
        raise Unsupported("its attention cannot be replaced")
    boundary = rope_boundary(model)
    if boundary and config.model_type != "phi3":
        raise Unsupported("its rotary embedding changes with the sequence's length")
    mixers = [
        module
        for module in model.get_decoder().modules()
        if hasattr(module, "layer_idx") and any(isinstance(child, torch.nn.Conv1d) for child in module.children())
    ]
    if len(mixers) != sum(kind in _RECURRENT for kind in kinds):
        raise Unsupported("its recurrent layers are of an unknown kind")
    states = max(layer.get("number_of_states", 1) for layer in settings)
    windows = [layer.get("sliding_window") for layer in settings]
    if "dummy" in kinds and "sliding_attention" in kinds:
        # A KV-shared layer is listed as "dummy", but still has a window.
        windows = [config.sliding_window if kind == "sliding_attention" else None for kind in config.layer_types]
    return LayerLayout(windows, mixers, states, boundary)
