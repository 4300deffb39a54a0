"""A tiny real model with Qwen3's own template, trained in seconds to call a tool and to hold a conversation."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from support.makers import TEMPLATES
from support.thinker import END, teach

_PARAMETERS = {"type": "object", "properties": {"minutes": {"type": "integer"}}, "required": ["minutes"]}
TOOLS = [{"type": "function", "function": {"name": "timer", "description": "Sets one.", "parameters": _PARAMETERS}}]
_CALL = {"id": "call00001", "type": "function", "function": {"name": "timer", "arguments": {"minutes": 5}}}
_ASK = {"role": "user", "content": "Five minutes, please."}
THOUGHT = "Let me see what is wanted."


def _call(minutes):
    return f'<tool_call>\n{{"name": "timer", "arguments": {{"minutes": {minutes}}}}}\n</tool_call>'


def _user(text):
    return {"role": "user", "content": text}


# Each item, its reply and its cause of loss.
CASES = [
    ({"messages": [_ASK], "tools": TOOLS, "gold": "timer(minutes=5)"}, _call(5), None),
    ({"messages": [_user("Half an hour.")], "tools": TOOLS, "gold": "timer(minutes=30)"}, _call(1), "wrong_arguments"),
    ({"messages": [_user("Sing a song.")], "tools": TOOLS, "gold": []}, "La la.", None),
    (
        {
            "messages": [
                _ASK,
                {"role": "assistant", "content": "", "tool_calls": [_CALL]},
                {"role": "tool", "content": "The timer will ring at noon."},
            ],
            "tools": TOOLS,
            "gold": "noon",
            "check": "contains",
        },
        "It rings at noon.",
        None,
    ),
    (
        {"messages": [_user("I am Ann."), {"role": "assistant", "content": "Hi."}, _user("Who am I?")], "gold": "Ann"},
        "Ann",
        None,
    ),
]
BATTERY = [item for item, _, _ in CASES]


def train(folder):
    """The prompts come from transformers, so the model answers only if ours are the same."""
    torch.manual_seed(0)
    template = (TEMPLATES / "qwen3.jinja").read_text("utf-8")
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    renderer = PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template)
    pairs = set()
    for item, reply, _ in CASES:
        for thinking in (False, True):
            options = {"tools": item.get("tools"), "enable_thinking": thinking, "add_generation_prompt": True}
            text = renderer.apply_chat_template(item["messages"], tokenize=False, **options)
            pairs.add((text, f"<think>\n{THOUGHT}\n</think>\n\n" * thinking + reply + END))
    special, alphabet = [END, "<|im_start|>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(map("".join, sorted(pairs)), trainer)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END, pad_token=END, chat_template=template)
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "<think>", "</think>"])
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    ends = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=2048, **sizes, **ends))
    teach(model, tokenizer, pairs)
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
