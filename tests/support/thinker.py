"""A tiny real model, trained in seconds to think in each of several families' ways."""

import json
from dataclasses import dataclass
from functools import partial

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from devicemark.chat.families import PROBE_QUESTION

CAP = 48
END = "<|im_end|>"
BATTERY = [
    {"test": "ifeval", "key": "greet", "prompt": "Greet me with no commas."}
    | {"instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]},
    {"test": "mmlu_pro", "key": "sky", "prompt": "The sky is: A. red B. blue", "gold": "B", "n_options": 2},
    {"test": "mmlu_pro", "key": "loop", "prompt": "Snow is: A. white B. green", "gold": "A", "n_options": 2},
    {"test": "math", "key": "sum", "prompt": "Add two and three.", "gold": "5"},
]
# For each prompt: the answer without thinking, the thought, and the answer after it. One thought never ends.
SCRIPT = {
    BATTERY[0]["prompt"]: ("Hello, friend", "Well, no commas, then.", "Hello friend"),
    BATTERY[1]["prompt"]: ("\\boxed{A}", "Not \\boxed{A} by day.", "\\boxed{B}"),
    BATTERY[2]["prompt"]: ("\\boxed{A}", "\\boxed{A} but wait " * 12, None),
    BATTERY[3]["prompt"]: ("\\boxed{6}", "Three and four and five.", "\\boxed{5}"),
    PROBE_QUESTION: ("391", "Count it.", "391"),
}


@dataclass(frozen=True)
class Style:
    opener: str
    closer: str
    system: str = ""
    header: str = ""

    def template(self, name):
        return (
            "<|im_start|>system\n" + name + self.system + "<|im_end|>\n"
            "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
            "{% if add_generation_prompt %}<|im_start|>assistant\n" + self.header + "{% endif %}"
        )


_EMPTY_THOUGHT = "<think>\n\n</think>\n\n"
STYLES = {
    "plain": Style(
        "<think>\n", "\n</think>\n\n", header="{% if not enable_thinking %}" + _EMPTY_THOUGHT + "{% endif %}"
    ),
    "special": Style("<|channel>thought\n", "<channel|>", system="{% if enable_thinking %}<|think|>{% endif %}"),
    "opened": Style(
        "", "\n</think>\n\n", header="{% if enable_thinking %}<think>\n{% else %}" + _EMPTY_THOUGHT + "{% endif %}"
    ),
    # These two templates show nothing of thinking.
    "always": Style("<think>\n", "\n</think>\n\n"),
    "never": Style("", ""),
}


def _reply(name, prompt, thinking):
    quick, thought, answer = SCRIPT[prompt]
    if name == "never" or not (thinking or name == "always"):
        return quick + END
    return STYLES[name].opener + thought + (STYLES[name].closer + answer + END if answer else "")


def _tokenizer():
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special = [END, "<|im_start|>", "<|think|>", "<|channel>", "<channel|>"]
    texts = [*SCRIPT, *(text for texts in SCRIPT.values() for text in texts if text), *STYLES]
    trainer = trainers.BpeTrainer(
        vocab_size=500,
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator([*texts, "system\nuser\nassistant\nthink\nthought"], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END, pad_token=END)


def _examples(tokenizer):
    pairs = set()
    for name, style in STYLES.items():
        for prompt in SCRIPT:
            for thinking in (False, True):
                messages = [{"role": "user", "content": prompt}]
                options = {"chat_template": style.template(name), "enable_thinking": thinking}
                text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **options)
                pairs.add((text, _reply(name, prompt, thinking)))
    return pairs


def teach(model, tokenizer, pairs):
    """Trains until each prompt gets its reply."""
    encode = partial(tokenizer.encode, add_special_tokens=False)
    encoded = [(encode(text), encode(reply)[: CAP + 1]) for text, reply in sorted(pairs)]
    width = max(len(prompt) + len(reply) for prompt, reply in encoded)
    ids, labels = torch.zeros(len(encoded), width, dtype=torch.long), torch.full((len(encoded), width), -100)
    for row, (prompt, reply) in enumerate(encoded):
        ids[row, : len(prompt) + len(reply)] = torch.tensor(prompt + reply)
        labels[row, len(prompt) : len(prompt) + len(reply)] = torch.tensor(reply)
    optimizer = torch.optim.AdamW(model.parameters(), 4e-3, betas=(0.9, 0.95), weight_decay=0)
    for _ in range(1500):
        losses = torch.nn.functional.cross_entropy(model(ids).logits[:, :-1].mT, labels[:, 1:], reduction="none")
        # Every token is then far from a tie, so that every runtime and quantization says the same.
        if losses.max() < 0.1:
            break
        optimizer.zero_grad()
        (losses.sum() / (labels >= 0).sum()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    else:
        raise AssertionError("the thinker did not learn its script")


def train(folder):
    """Writes one model folder for each style, all with the same weights."""
    torch.manual_seed(0)
    tokenizer = _tokenizer()
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    ends = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=2048, **sizes, **ends))
    teach(model, tokenizer, _examples(tokenizer))
    for name, style in STYLES.items():
        tokenizer.chat_template = style.template(name)
        tokenizer.save_pretrained(folder / name)
        model.save_pretrained(folder / name)
        # Defaults that would wreck the script, were they obeyed.
        sampling = {"do_sample": True, "temperature": 5.0, "repetition_penalty": 50.0}
        (folder / name / "generation_config.json").write_text(json.dumps(ends | sampling))


def assert_follows_script(run, thinking):
    for row in run.items:
        quick, thought, answer = SCRIPT[row["prompt"]]
        if not thinking:
            assert (row["thinking"], row["answer"], row["correct"]) == ("", quick, row["key"] == "loop")
        elif answer:
            assert (row["thinking"], row["answer"], row["correct"], row["capped"]) == (thought, answer, True, False)
        else:
            assert thought.startswith(row["thinking"]) and "\\boxed{A}" in row["thinking"]
            assert (row["answer"], row["correct"], row["capped"], row["generated_tokens"]) == ("", False, True, CAP)
