"""The arithmetic that the replies need, and how close a differing token was to a tie."""

import os

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from devicemark.records import Json
from tools.benchmark.generation import prompts


def gflop_needed(workload: Json, replies: list[list[int]]) -> float:
    """Each token once through the layers and causal attention, and each generated token once through the head."""
    config = AutoConfig.from_pretrained(workload["model"])
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    layers = sum(m.weight.numel() for m in model.get_decoder().modules() if isinstance(m, torch.nn.Linear))
    head = model.get_output_embeddings().weight.numel()
    attention = 2 * config.num_hidden_layers * config.num_attention_heads * config.head_dim
    files, texts = prompts(workload)
    total = 0.0
    for text, reply in zip(texts, replies, strict=True):
        fed = len(files.encode(text)) + len(reply) - 1
        total += layers * fed + head * len(reply) + attention * fed * (fed + 1) / 2
    return 2 * total / 1e9


def describe_differences(workload: Json, ours: list[list[int]], theirs: list[list[int]]) -> list[str]:
    files, texts = prompts(workload)
    model = AutoModelForCausalLM.from_pretrained(workload["model"], dtype=torch.float32)
    lines = []
    for index, (text, one, other) in enumerate(zip(texts, ours, theirs, strict=True)):
        if one != other:
            at = len(os.path.commonprefix([one, other]))
            with torch.no_grad():
                logits = model(torch.tensor([files.encode(text) + one[:at]]), logits_to_keep=1).logits[0, -1]
            lines.append(f"Reply {index} parts at token {at}: logits {logits[one[at]]:.6f}, {logits[other[at]]:.6f}.")
    return lines
