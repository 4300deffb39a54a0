"""Tiny checkpoints in their makers' own layouts. Gemma 4 is taught to think, and the others' weights are random."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from support.makers import GEMMA_4, MAKERS, QWEN_3_5, VOCABULARY
from support.thinker import BATTERY, SCRIPT, teach

_TEXTS = [
    *SCRIPT,
    *(text for texts in SCRIPT.values() for text in texts if text),
    "system user model assistant thought",
]


def write_checkpoints(folder):
    for name, maker in MAKERS.items():
        write_checkpoint(maker, folder / name)


def write_checkpoint(maker, folder):
    write_small_files(maker, folder)
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    model = getattr(transformers, config.architectures[0])(config).float()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if maker is GEMMA_4:
        _teach_gemma(model, tokenizer)
    else:
        _shake(model, tokenizer)
    # Saving gives the weights the names that the maker's files have.
    model.bfloat16().save_pretrained(folder)
    weights = load_file(folder / "model.safetensors")
    if maker is QWEN_3_5:
        weights |= _drafting_layer(weights)
    weights = {name: weight.clone() for name, weight in weights.items()}
    for name in ("model.safetensors", "generation_config.json"):
        (folder / name).unlink()
    save_file(weights, folder / maker.weights_file, {"format": "pt"})
    if maker.weights_file != "model.safetensors":
        index = {"metadata": {}, "weight_map": dict.fromkeys(weights, maker.weights_file)}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    write_small_files(maker, folder)
    return folder


def write_small_files(maker, folder):
    folder.mkdir(exist_ok=True)
    files = {"config.json": maker.config, "tokenizer_config.json": maker.tokenizer_config, **maker.other_files}
    for name, fields in files.items():
        (folder / name).write_text(json.dumps(fields))
    (folder / "chat_template.jinja").write_text(maker.template, "utf-8")
    _tokenizer(maker).save(str(folder / "tokenizer.json"))
    return folder


def _drafting_layer(weights):
    """Qwen3.5 ships one more layer, for guessing further tokens, which transformers passes over."""
    last = "model.language_model.layers.3."
    layer = {name.replace(last, "mtp.layers.0."): weight for name, weight in weights.items() if name.startswith(last)}
    norms = {f"mtp.{name}.weight": torch.ones(64) for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
    return layer | norms | {"mtp.fc.weight": torch.ones(64, 128)}


def _tokenizer(maker):
    is_gemma = maker.tokenizer_config["tokenizer_class"] == "GemmaTokenizer"
    core = _pieces(maker.special_tokens) if is_gemma else _bytes(maker.special_tokens)
    core.add_tokens(list(maker.plain_tokens))
    if maker.tokenizer_config.get("add_bos_token"):
        bos = maker.tokenizer_config["bos_token"]
        core.post_processor = processors.TemplateProcessing(f"{bos} $A", f"{bos} $A $B", [(bos, core.token_to_id(bos))])
    return core


def _bytes(special):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    options = {"special_tokens": list(special), "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    core.train_from_iterator(_TEXTS, trainers.BpeTrainer(show_progress=False, **options))
    return core


def _pieces(special):
    """Gemma's kind: a mark for a space, and bytes for a character that it lacks."""
    core = Tokenizer(models.BPE())
    core.normalizer, core.pre_tokenizer = normalizers.Replace(" ", "▁"), pre_tokenizers.Split("▁", "isolated")
    options = {"special_tokens": list(special), "initial_alphabet": ["\n"]}
    core.train_from_iterator(_TEXTS, trainers.BpeTrainer(show_progress=False, **options))
    trained = json.loads(core.to_str())["model"]
    tokens = [*trained["vocab"], *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens += [f"<unused{number}>" for number in range(VOCABULARY - len(tokens))]
    vocabulary = {token: at for at, token in enumerate(tokens)}
    core.model = models.BPE(vocabulary, list(map(tuple, trained["merges"])), unk_token="<unk>", byte_fallback=True)
    core.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return core


def _teach_gemma(model, tokenizer):
    pairs = []
    for row in BATTERY:
        quick, thought, answer = SCRIPT[row["prompt"]]
        thinking = "<|channel>thought\n" + thought + (f"<channel|>{answer}<turn|>" if answer else "")
        for wanted, reply in ((False, quick + "<turn|>"), (True, thinking)):
            messages = [{"role": "user", "content": row["prompt"]}]
            options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": wanted}
            pairs.append((tokenizer.apply_chat_template(messages, **options), reply))
    teach(model, tokenizer, pairs)


def _shake(model, tokenizer):
    """With fresh weights, the layers count for so little that a model repeats its last token, whatever they do."""
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.data.normal_(0, 0.02 if "embed" in name else 0.3)
    # Tokens are compared by their text, so those that have none of their own are never chosen.
    texts = tokenizer.batch_decode([[token] for token in range(VOCABULARY)])
    model.get_output_embeddings().weight.data[[not text or not text.isascii() for text in texts]] = 0
