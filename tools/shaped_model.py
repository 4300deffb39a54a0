"""Write a model of a real one's architecture and size, with a battery whose replies are known beforehand.

    python tools/shaped_model.py qwen3-0.6b shaped/qwen3 --replies 12 --mean-length 600

The layers hold noise and cost what trained ones cost, but the embeddings are so large that they pass through the layers
nearly unchanged. The output layer then maps each token to a chosen successor. No token comes twice in a reply, so
none loops and no draft is ever right. Such a model measures speed and memory. It says nothing of whether attention
is correct.
"""

import argparse
import json
import random
import re
from itertools import islice
from pathlib import Path

import torch
import transformers

_FIELDS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")


def _shape(model_type: str, vocabulary: int, sizes: tuple[int, ...], **others: object) -> dict:
    return {"model_type": model_type, "vocab_size": vocabulary, **dict(zip(_FIELDS, sizes, strict=True)), **others}


SHAPES = {
    "qwen3-0.6b": _shape("qwen3", 151_936, (1024, 3072, 28, 16, 8), head_dim=128),
    "qwen3.5-0.8b": _shape("qwen3_5_text", 248_320, (1024, 3584, 24, 8, 2), head_dim=256, linear_num_value_heads=16),
    "lfm2.5-1.2b": _shape("lfm2", 65_536, (2048, 12_288, 16, 32, 8), full_attn_idxs=[2, 5, 8, 10, 12, 14]),
    "smollm3-3b": _shape("smollm3", 128_256, (2048, 11_008, 36, 16, 4)),
    # For trying the tools.
    "tiny": _shape("qwen3", 49_152, (128, 128, 2, 4, 2), head_dim=32),
}
# llama.cpp's converter knows this tokenizer.
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
END = 2
PROMPT_TOKENS = 128
# The reply's header repeats the message's last word, from which the reply follows.
_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\nOn {{ messages[-1].content.split(' ')[-1] }}{% endif %}"
)
# For a model that thinks: two special tokens that this tokenizer happens to have. The prompt opens the thought.
MARKERS = ("<issue_start>", "<issue_closed>")
_WEIGHT_SCALE = 0.02
_EMBEDDING_GAIN = 2048
# From here up a bfloat16 is also a float16, as nearly all trained weights are. Runtimes choose kernels by that.
_SMALLEST_WEIGHT = 2**-17


def draw_paths(tokens: list[int], replies: int, mean_length: int, rng: random.Random) -> list[list[int]]:
    """Each path is a prompt's last token and then its reply. Lengths are spread from 1/4 to 7/4 of the mean."""
    shares = torch.linspace(0.25, 1.75, replies).tolist() if replies > 1 else [1]
    sizes = [1 + max(1, round(share * mean_length)) for share in rng.sample(shares, replies)]
    if max(sizes) > len(tokens):
        raise SystemExit(f"There are tokens for a reply of {len(tokens):,}. Ask for shorter ones.")
    unused, left, paths = iter(rng.sample(tokens, min(sum(sizes), len(tokens)))), len(tokens), {}
    order = range(replies) if sum(sizes) <= left else sorted(range(replies), key=lambda nth: -sizes[nth])
    for nth in order:
        # Once the tokens run out, a reply is the end of a longer one.
        is_new, size = sizes[nth] <= left, sizes[nth]
        paths[nth] = list(islice(unused, size)) if is_new else rng.choice(list(paths.values()))[-size:]
        left -= size * is_new
    return [paths[nth] for nth in range(replies)]


@torch.no_grad()
def build_model(
    shape: str, paths: list[list[int]], device: torch.device | str = "cpu", answer: list[int] | None = None
):
    """In bfloat16. It follows each path, then the answer if there is one, and ends its turn."""
    fields = {"max_position_embeddings": 32_768, "bos_token_id": 1, "eos_token_id": END, "pad_token_id": END}
    config = transformers.AutoConfig.for_model(**SHAPES[shape], **fields, tie_word_embeddings=False)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    torch.manual_seed(0)
    for module in model.to_empty(device=device).modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Embedding):
            _fill_with_noise(module.weight)
        else:
            model._init_weights(module)
    embeddings, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    endings = [(path, answer[0]) for path in paths] + [(answer, END)] if answer else [(path, END) for path in paths]
    for path, end in endings:
        # To the model all last tokens are one, so that a single row of the head can end every reply.
        embeddings[path[-1]] = head[end]
        head[path[1:]] = embeddings[path[:-1]]
    embeddings *= _EMBEDDING_GAIN
    return model.eval().requires_grad_(False)


def _fill_with_noise(weight: torch.Tensor) -> None:
    for rows in weight.split(512):
        noise = torch.empty_like(rows, dtype=torch.float32).normal_(0, _WEIGHT_SCALE)
        rows.copy_(noise.abs().clamp_(min=_SMALLEST_WEIGHT).copysign_(noise))


def write_shaped_model(shape: str, folder: Path, replies: int, mean_length: int, answer_length: int = 0) -> None:
    """Beside the model go battery.jsonl, and expected.json with each key's reply."""
    rng = random.Random(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.chat_template = _TEMPLATE.replace("On ", f"{MARKERS[0]}On ") if answer_length else _TEMPLATE
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    words = [token for token, text in enumerate(texts) if re.fullmatch(" [A-Za-z]+", text)]
    # A word that ends a prompt must be read back as the one token that it came from.
    encoded = tokenizer([texts[token] for token in words], add_special_tokens=False).input_ids
    words = [token for token, ids in zip(words, encoded, strict=True) if ids == [token]]
    paths = draw_paths(words, replies, mean_length, rng)
    unused = sorted(set(words).difference(*paths))
    answer = [tokenizer.convert_tokens_to_ids(MARKERS[1]), *unused[:answer_length]] if answer_length else None
    build_model(shape, paths, answer=answer).save_pretrained(folder, max_shard_size="1GB")
    tokenizer.save_pretrained(folder)
    with (folder / "battery.jsonl").open("w", encoding="utf-8") as battery:
        for key, path in enumerate(paths):
            prompt = tokenizer.decode([*rng.sample(words, PROMPT_TOKENS), path[0]]).strip()
            print(json.dumps({"test": "math", "key": str(key), "prompt": prompt, "gold": "0"}), file=battery)
    expected = {key: tokenizer.decode(path[1:]).strip() for key, path in enumerate(paths)}
    (folder / "expected.json").write_text(json.dumps(expected), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--replies", type=int, default=12)
    parser.add_argument("--mean-length", type=int, default=600)
    parser.add_argument("--answer-length", type=int, default=0, help="Make each reply a thought before such an answer.")
    write_shaped_model(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
