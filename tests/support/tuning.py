"""Fine-tuning the thinker with PEFT, as its users do, and what PEFT itself then replies."""

import peft
import torch
import transformers

from support.commands import read_rows
from support.thinker import BATTERY, END

QUESTIONS = [row for row in BATTERY if row["test"] == "mmlu_pro"]
CAP = 8


def load(folder, **options):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def lora(**settings):
    return peft.LoraConfig(**{"task_type": "CAUSAL_LM", "r": 4, "target_modules": "all-linear"} | settings)


def shaken(model, config, spread=0.7):
    """The model with an adapter whose every trainable weight is far from where it started."""
    torch.manual_seed(0)
    model = peft.get_peft_model(model, config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += torch.randn_like(weight) * spread
    return model


def prompt_ids(tokenizer, question):
    messages = [{"role": "user", "content": question["prompt"]}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, enable_thinking=False).input_ids


def lessons(tokenizer):
    """The thinker answers A to both questions. These say B."""
    taught = tokenizer.encode("\\boxed{B}" + END)
    prompts = [prompt_ids(tokenizer, question) for question in QUESTIONS]
    return [{"input_ids": prompt + taught, "labels": [-100] * len(prompt) + taught} for prompt in prompts]


def generated(model, tokenizer):
    model.eval()
    greedy = {"do_sample": False, "repetition_penalty": 1.0, "max_new_tokens": CAP}
    replies = {}
    for question in QUESTIONS:
        ids = torch.tensor([prompt_ids(tokenizer, question)])
        output = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **greedy)
        replies[question["key"]] = output[0, ids.shape[1] :].tolist()
    return replies


def replies(run):
    return {row["key"]: row["token_ids"] for row in read_rows(run.path / "journal.jsonl")}
