"""The least time that a run's steps need on this machine, from the counts in its setup.json."""

from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

# A shaped model's weights have 16 bits, whatever the dtype of the arithmetic.
_WEIGHT_BYTES = 2


@dataclass(frozen=True)
class Work:
    """It leaves out the small things: norms, activations, and the arithmetic of recurrent state.

    Every weight, key and value counts in full, although the engine reads fewer bytes where it can.
    """

    gflop: float
    gigabytes: float


def work_of(model: Path, runtime: dict) -> Work:
    with torch.device("meta"):
        network = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model))
    modules = list(network.get_decoder().modules())
    layers = sum(module.weight.numel() for module in modules if isinstance(module, torch.nn.Linear))
    head = network.get_output_embeddings().weight.numel()
    # A position is multiplied twice, as a key and as a value, by each head of each layer that attends.
    widths = sum(module.head_dim for module in modules if hasattr(module, "k_proj"))
    attention = 2 * network.config.num_attention_heads * widths
    counts, sizes = runtime["counts"], runtime["bytes"]
    products = layers * counts["tokens_fed"] + head * counts["logit_rows"] + attention * counts["positions_attended"]
    traffic = (layers + head) * _WEIGHT_BYTES * counts["steps"] + sizes["position"] * counts["positions_read"]
    # State is read and written.
    traffic += 2 * sizes["state"] * counts["chunks"]
    return Work(2 * products / 1e9, traffic / 1e9)
