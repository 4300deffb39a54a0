"""Export a model of Llama's architecture, such as SmolLM2, to a .pte for the CPU.

    et/bin/python tools/export_executorch.py FOLDER model.pte --quantize 8da4w

Run it with the Python that has ExecuTorch and safetensors. FOLDER holds the model in transformers' layout.
"""

import argparse
import gc
import json
import sys
import tempfile
from pathlib import Path

import torch
from executorch.examples.models.llama.export_llama_lib import export_llama
from executorch.extension.llm.export.config.llm_config import LlmConfig
from safetensors.torch import load_file

RENAMED = {
    "model.": "",
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attention.wq",
    "self_attn.k_proj": "attention.wk",
    "self_attn.v_proj": "attention.wv",
    "self_attn.o_proj": "attention.wo",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
}


def read_weights(folder: Path) -> dict[str, torch.Tensor]:
    weights = {}
    for path in folder.glob("model*.safetensors"):
        for name, weight in load_file(path).items():
            for theirs, ours in RENAMED.items():
                name = name.replace(theirs, ours)
            weights[name] = weight.float()
    weights.setdefault("output.weight", weights["tok_embeddings.weight"].clone())
    return weights


def read_shape(folder: Path) -> dict[str, object]:
    config = json.loads((folder / "config.json").read_text())
    rope = config | (config.get("rope_scaling") or {}) | (config.get("rope_parameters") or {})
    if config["model_type"] != "llama" or rope.get("rope_type", "default") != "default":
        sys.exit("This tool takes only Llama's architecture with unscaled RoPE. Use ExecuTorch's own export_llm.")
    return {
        "dim": config["hidden_size"],
        "hidden_dim": config["intermediate_size"],
        "head_dim": config.get("head_dim"),
        "n_layers": config["num_hidden_layers"],
        "n_heads": config["num_attention_heads"],
        "n_kv_heads": config["num_key_value_heads"],
        "norm_eps": config["rms_norm_eps"],
        "vocab_size": config["vocab_size"],
        "rope_theta": rope["rope_theta"],
        "use_hf_rope": True,
    }


def export(folder: Path, pte: Path, context: int, chunk: int, quantize: str | None) -> None:
    config = LlmConfig()
    config.model.use_kv_cache = config.model.use_sdpa_with_kv_cache = True
    config.model.enable_dynamic_shape = chunk > 1
    config.export.max_seq_length, config.export.max_context_length = chunk, context
    config.export.output_name = str(pte.resolve().with_suffix(".pte"))
    config.backend.xnnpack.enabled = True
    # Without these, XNNPACK takes only the quantized layers.
    config.backend.xnnpack.extended_ops = not quantize
    config.quantization.qmode = quantize
    config.quantization.group_size = 32
    with tempfile.TemporaryDirectory() as scratch:
        config.base.params, config.base.checkpoint = f"{scratch}/shape.json", f"{scratch}/weights.pth"
        Path(config.base.params).write_text(json.dumps(read_shape(folder)))
        torch.save(read_weights(folder), config.base.checkpoint)
        print(export_llama(config))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pte", type=Path)
    parser.add_argument("--context", type=int, default=6144, help="tokens of prompt and reply together")
    parser.add_argument("--chunk", type=int, default=128, help="prompt tokens read at once; 1 exports sooner")
    parser.add_argument("--quantize", choices=["8da4w"], help="8-bit activations and 4-bit weights")
    # The exporter makes millions of objects, which Python would otherwise collect again and again.
    gc.set_threshold(1_000_000)
    export(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
