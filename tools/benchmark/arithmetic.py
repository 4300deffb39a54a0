"""The arithmetic that the replies need, and whether each token is the model's own first choice."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from devicemark.support.data import Json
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


def check_greedy(workload: Json, replies: list[list[int]]) -> list[str]:
    """One plain pass over each whole reply. This is far quicker than `generate()`, and shows how close any tie was."""
    files, texts = prompts(workload)
    model = AutoModelForCausalLM.from_pretrained(workload["model"], dtype=torch.float32)
    lines = []
    for index, (text, reply) in enumerate(zip(texts, replies, strict=True)):
        with torch.no_grad():
            ids = torch.tensor([files.encode(text) + reply[:-1]])
            logits = model(ids, use_cache=False, logits_to_keep=len(reply)).logits[0]
        gaps = logits.amax(-1) - logits[range(len(reply)), reply]
        lines += [
            f"Reply {index}, token {at}: {gaps[at]:.6f} below the best logit." for [at] in gaps.nonzero().tolist()
        ]
    return [*lines, f"{len(lines)} of {sum(map(len, replies)):,} tokens are not the plain forward pass's choice."]
