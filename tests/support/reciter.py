"""A tiny real Llama whose weights are set by hand, so that it writes any bytes that we choose, stray ones too."""

import itertools

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import bytes_to_unicode

from devicemark.verifier.teacher_forcing.search import Prediction

BOS, END = "<s>", "<|im_end|>"
TEMPLATE = "{% for message in messages %}{{ message.content }}<|im_end|>{% endfor %}\n{{ '\\n' }}"


def write_reciter(folder, reply, template=TEMPLATE):
    """Each byte of `reply` calls for the next, so none may come twice. The tokenizer adds a BOS."""
    letters = [bytes_to_unicode()[byte] for byte in range(256)]
    # llama.cpp refuses a tokenizer with no merges.
    core = Tokenizer(models.BPE({token: at for at, token in enumerate([*letters, "zz"])}, [("z", "z")]))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens([BOS, END])
    bos, end = core.token_to_id(BOS), core.token_to_id(END)
    core.post_processor = processors.TemplateProcessing(f"{BOS} $A", f"{BOS} $A {BOS} $B", [(BOS, bos)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, bos_token=BOS, eos_token=END, chat_template=template)
    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), bos_token_id=bos, eos_token_id=end, **sizes))
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("norm" in name)
        for place, (token, following) in enumerate(itertools.pairwise([*b"\n", *reply, end])):
            model.model.embed_tokens.weight[token, place] = model.lm_head.weight[following, place] = 2
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


class Recital:
    """A predictor that knows one reply. It may slightly prefer a rival token, which leads off its script."""

    most_guesses = 128

    def __init__(self, script, rivals=None, lead=0.1):
        self.script, self.rivals, self.lead, self.reads = script, rivals or {}, lead, 0

    def predict(self, prompt, reply, guesses, draws, tolerance):
        self.reads += 1
        return [self._prediction(reply + guesses[:nth], guess) for nth, guess in enumerate(guesses)]

    def _prediction(self, so_far, guess):
        at = len(so_far)
        gaps = {self.script[at]: 0.0} if at < len(self.script) and so_far == self.script[:at] else {1: 0.0}
        if at in self.rivals and so_far == self.script[:at]:
            gaps = {self.rivals[at]: 0.0, self.script[at]: self.lead}
        return Prediction(gaps, guess, gaps.get(guess, 9.0))
