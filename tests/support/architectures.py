"""Tiny random models, built from the real config classes."""

import torch
import transformers

VOCABULARY, WINDOW = 96, 8
_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.15,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "tie_word_embeddings": False,
}
_WINDOWED = {"head_dim": 8, "sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"] * 2}
_LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [3.0] * 4}
_GEMMA4 = _WINDOWED | {"global_head_dim": 16, "num_kv_shared_layers": 2}
_GEMMA4 |= {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": VOCABULARY}
_QWEN3_5 = {"head_dim": 32, "layer_types": ["linear_attention", "full_attention"] * 2}
_QWEN3_5 |= {
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
# Each name has its model type, what it adds to the common config, and the path that it must get.
ARCHITECTURES = {
    "llama": ("llama", {}, "packed"),
    "qwen3": ("qwen3", {"head_dim": 8}, "packed"),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2}, "packed"),
    "phi3": ("phi3", {"sliding_window": WINDOW}, "packed"),
    "phi3-longrope": ("phi3", {"original_max_position_embeddings": 40, "rope_parameters": _LONG_ROPE}, "packed"),
    "gemma3": ("gemma3_text", _WINDOWED, "packed"),
    "gemma4": ("gemma4_text", _GEMMA4, "packed"),
    "qwen3.5": ("qwen3_5_text", _QWEN3_5, "packed-recurrent"),
    "lfm2": ("lfm2", {"layer_types": ["conv", "full_attention"] * 2, "block_multiple_of": 8}, "packed-recurrent"),
    "granite4-h": (
        "granitemoehybrid",
        {"layer_types": ["mamba", "attention"] * 2, "num_local_experts": 0, "shared_intermediate_size": 48}
        | {"mamba_n_heads": 8, "mamba_d_state": 8, "mamba_chunk_size": 16},
        "packed-recurrent",
    ),
    "nemotron-h": (
        "nemotron_h",
        {"layers_block_type": ["mamba", "attention", "mlp", "mamba"], "head_dim": 8, "ssm_state_size": 8}
        | {"mamba_num_heads": 8, "mamba_head_dim": 8, "n_groups": 2, "chunk_size": 16},
        "packed-recurrent",
    ),
    # Its attention has a soft cap, which the engine does not reproduce.
    "gemma2": ("gemma2", _WINDOWED, "plain"),
    "bloom": ("bloom", {}, "plain"),
}


# Their scan takes no initial state, so they cannot read a prompt in parts.
MAMBA_1 = {
    "jamba": (
        "jamba",
        {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "num_experts_per_tok": 1},
        "plain",
    ),
    "mamba": ("mamba", {}, "plain"),
    "falcon-mamba": ("falcon_mamba", {}, "plain"),
}


def gemma4_with_towers(**text_fields):
    """The config of a checkpoint as E2B and E4B ship."""
    tower = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.Gemma4Config(
        text_config=_COMMON | _GEMMA4 | text_fields,
        vision_config=tower
        | {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 16},
        audio_config=tower | {"output_proj_dims": 32},
        tie_word_embeddings=False,
    )


def tiny_config(name):
    if name == "gemma4-towers":
        return gemma4_with_towers()
    model_type, fields, _ = (ARCHITECTURES | MAMBA_1)[name]
    return transformers.AutoConfig.for_model(model_type, **_COMMON | fields)


def tiny_model(name):
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(tiny_config(name)).eval().requires_grad_(False)


def generate(model, prompt, max_tokens, stop_ids):
    """The reference for exactness."""
    ids = torch.tensor([prompt])
    options = {"do_sample": False, "repetition_penalty": 1.0, "eos_token_id": sorted(stop_ids) or None}
    output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=max_tokens, **options)
    return output[0, len(prompt) :].tolist()
