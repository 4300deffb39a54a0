"""The files that five makers ship beside their weights, cut to the fields that runtimes read, at a tiny size."""

from dataclasses import dataclass, field
from importlib.metadata import distribution
from pathlib import Path

TEMPLATES = Path(distribution("trl").locate_file("trl/chat_templates"))
VOCABULARY = 640


@dataclass(frozen=True)
class Maker:
    config: dict
    tokenizer_config: dict
    # In the order of their ids.
    special_tokens: tuple[str, ...]
    template: str
    # Added tokens that `skip_special_tokens` keeps.
    plain_tokens: tuple[str, ...] = ()
    other_files: dict = field(default_factory=dict)
    weights_file: str = "model.safetensors"


def real_template(name):
    return (TEMPLATES / f"{name}.jinja").read_text("utf-8")


_SIZES = {"vocab_size": VOCABULARY, "hidden_size": 64, "num_attention_heads": 4, "dtype": "bfloat16"}
_SIZES |= {"max_position_embeddings": 131072}
_TOWER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}

_GEMMA_TOKENS = {"pad": "<pad>", "eos": "<eos>", "bos": "<bos>", "unk": "<unk>", "mask": "<mask>"}
_GEMMA_TOKENS |= {"sot": "<|turn>", "eot": "<turn|>", "str": "<|tool_response>", "think": "<|think|>"}
_GEMMA_TOKENS |= {"soc": "<|channel>", "eoc": "<channel|>", "boi": "<|image>", "eoi": "<image|>", "image": "<|image|>"}
_GEMMA_TOKENS |= {"boa": "<|audio>", "eoa": "<audio|>", "audio": "<|audio|>"}
GEMMA_4 = Maker(
    {
        "architectures": ["Gemma4ForConditionalGeneration"],
        "model_type": "gemma4",
        "dtype": "bfloat16",
        "eos_token_id": [1, 6],
        "tie_word_embeddings": True,
        **{"boi_token_id": 11, "eoi_token_id": 12, "image_token_id": 13, "video_token_id": 17},
        **{"boa_token_id": 14, "eoa_token_index": 15, "audio_token_id": 16},
        "audio_config": {"model_type": "gemma4_audio", **_TOWER, "output_proj_dims": 16, "use_clipped_linears": True}
        | {"subsampling_conv_channels": [8, 4]},
        "vision_config": {"model_type": "gemma4_vision", **_TOWER, "intermediate_size": 16, "num_key_value_heads": 2}
        | {"head_dim": 8, "patch_size": 4, "position_embedding_size": 16, "use_clipped_linears": True},
        "text_config": {
            "model_type": "gemma4_text",
            **_SIZES,
            **{"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2, "rms_norm_eps": 1e-6},
            **{"num_hidden_layers": 4, "num_kv_shared_layers": 2, "intermediate_size": 64, "use_double_wide_mlp": True},
            **{"num_key_value_heads": 1, "head_dim": 16, "global_head_dim": 32, "sliding_window": 24},
            **{"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": VOCABULARY},
            "final_logit_softcapping": 30.0,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "rope_parameters": {
                "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
                "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
            },
        },
    },
    {"tokenizer_class": "GemmaTokenizer", "processor_class": "Gemma4Processor", "padding_side": "left"}
    | {f"{name}_token": token for name, token in _GEMMA_TOKENS.items()},
    (*_GEMMA_TOKENS.values(), "<|video|>"),
    real_template("gemma4_v5"),
    other_files={
        "generation_config.json": {"bos_token_id": 2, "eos_token_id": [1, 6, 7], "pad_token_id": 0}
        | {"do_sample": True, "temperature": 1.0, "top_k": 64, "top_p": 0.95},
        "processor_config.json": {
            "processor_class": "Gemma4Processor",
            "feature_extractor": {"feature_extractor_type": "Gemma4AudioFeatureExtractor"},
            "image_processor": {"image_processor_type": "Gemma4ImageProcessor"},
        },
    },
)

# It has no generation_config.json, and its config's end token is not the one that ends a turn.
QWEN_3_5 = Maker(
    {
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "model_type": "qwen3_5",
        "tie_word_embeddings": True,
        **{"vision_start_token_id": 3, "vision_end_token_id": 4, "image_token_id": 5, "video_token_id": 6},
        "vision_config": {"model_type": "qwen3_5", "depth": 1, "hidden_size": 16, "intermediate_size": 16}
        | {"num_heads": 2, "out_hidden_size": 64, "patch_size": 4, "num_position_embeddings": 16},
        "text_config": {
            "model_type": "qwen3_5_text",
            **_SIZES,
            **{"eos_token_id": 0, "rms_norm_eps": 1e-6, "tie_word_embeddings": True, "mtp_num_hidden_layers": 1},
            **{"num_hidden_layers": 4, "intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 32},
            **{"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_conv_kernel_dim": 4},
            **{"linear_key_head_dim": 16, "linear_value_head_dim": 16, "full_attention_interval": 4},
            "layer_types": ["linear_attention"] * 3 + ["full_attention"],
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
            | {"mrope_interleaved": True, "mrope_section": [2, 1, 1]},
        },
    },
    {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    | {"bos_token": None, "unk_token": None},
    (
        *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
        *("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"),
    ),
    real_template("qwen3_5_nothink"),
    ("<think>", "</think>"),
    {"preprocessor_config.json": {"processor_class": "Qwen3VLProcessor", "patch_size": 4}},
    weights_file="model.safetensors-00001-of-00001.safetensors",
)

LFM_2_5 = Maker(
    {
        "architectures": ["Lfm2ForCausalLM"],
        "model_type": "lfm2",
        **_SIZES,
        **{"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 4, "tie_embedding": True, "norm_eps": 1e-5},
        **{"num_hidden_layers": 4, "num_heads": 4, "num_key_value_heads": 2, "rope_theta": 1e6},
        **{"block_ff_dim": 96, "intermediate_size": 96, "block_auto_adjust_ff_dim": True, "block_multiple_of": 32},
        **{"block_ffn_dim_multiplier": 1.0, "conv_L_cache": 3, "conv_bias": False, "conv_dim": 64, "block_dim": 64},
        "layer_types": ["conv", "conv", "full_attention", "conv"],
    },
    {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<|startoftext|>", "eos_token": "<|im_end|>"}
    | {"pad_token": "<|pad|>", "add_bos_token": True},
    ("<|pad|>", "<|startoftext|>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    real_template("lfm2_2_5_v4"),
    other_files={"generation_config.json": {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 4}},
)

GRANITE_4_H = Maker(
    {
        "architectures": ["GraniteMoeHybridForCausalLM"],
        "model_type": "granitemoehybrid",
        **_SIZES,
        **{"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1, "tie_word_embeddings": True, "rms_norm_eps": 1e-5},
        **{"num_hidden_layers": 4, "num_key_value_heads": 2, "position_embedding_type": "nope", "rope_theta": 1e4},
        **{"num_local_experts": 0, "num_experts_per_tok": 0, "intermediate_size": 64, "shared_intermediate_size": 64},
        **{"attention_multiplier": 0.0625, "embedding_multiplier": 12, "residual_multiplier": 0.22},
        **{"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 16, "mamba_n_groups": 1, "mamba_d_conv": 4},
        **{"mamba_expand": 2, "mamba_chunk_size": 16, "mamba_conv_bias": True, "logits_scaling": 6},
        **{"attention_bias": False, "mamba_proj_bias": False},
        "layer_types": ["mamba", "mamba", "attention", "mamba"],
    },
    {"tokenizer_class": "GPT2Tokenizer", "bos_token": "<|end_of_text|>", "eos_token": "<|end_of_text|>"}
    | {"pad_token": "<|pad|>", "unk_token": "<|unk|>", "padding_side": "left"},
    ("<|pad|>", "<|end_of_text|>", "<|start_of_role|>", "<|end_of_role|>", "<|unk|>"),
    # trl has no Granite template. This one has its turns.
    "{% for turn in messages %}<|start_of_role|>{{ turn.role }}<|end_of_role|>{{ turn.content }}<|end_of_text|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}",
    ("<think>", "</think>"),
    {"generation_config.json": {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}},
)

# It names code of its own, which transformers no longer needs, and its config holds a bare `Infinity`.
NEMOTRON_H = Maker(
    {
        "architectures": ["NemotronHForCausalLM"],
        "model_type": "nemotron_h",
        "auto_map": {
            "AutoConfig": "configuration_nemotron_h.NemotronHConfig",
            "AutoModelForCausalLM": "modeling_nemotron_h.NemotronHForCausalLM",
        },
        **_SIZES,
        **{"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "tie_word_embeddings": False},
        **{"num_hidden_layers": 6, "hybrid_override_pattern": "M-M*-M", "intermediate_size": 64},
        **{"num_key_value_heads": 2, "head_dim": 32, "layer_norm_epsilon": 1e-5, "rms_norm_eps": 1e-5},
        **{"mamba_num_heads": 8, "mamba_head_dim": 16, "ssm_state_size": 16, "n_groups": 2, "conv_kernel": 4},
        **{"expand": 2, "chunk_size": 16, "mlp_hidden_act": "relu2", "time_step_limit": [0.0, float("inf")]},
        **{"attention_bias": False, "mamba_proj_bias": False, "mlp_bias": False, "use_bias": False},
        "use_conv_bias": True,
    },
    {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "<|im_end|>", "unk_token": "<unk>"}
    | {"add_bos_token": False},
    ("<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"),
    real_template("nemotron_3_nano"),
    ("<think>", "</think>"),
    {"generation_config.json": {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": [2, 4], "do_sample": True}},
)

MAKERS = {
    "gemma4": GEMMA_4,
    "qwen3.5": QWEN_3_5,
    "lfm2.5": LFM_2_5,
    "granite4-h": GRANITE_4_H,
    "nemotron-h": NEMOTRON_H,
}
