"""The parts of teacher forcing: its logits, the recovery of tokens from text, and the statistics of agreement."""

import math
import random
from itertools import pairwise

import numpy as np
import pytest
import torch
from support.architectures import VOCABULARY, tiny_model
from support.reciter import Recital
from tokenizers import Tokenizer as Core
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers
from transformers import GenerationConfig

from devicemark.chat.families import HARMONY, KNOWN_MARKERS, PROSE, THINK
from devicemark.chat.split import Splitter
from devicemark.engine.engine import Engine, EngineOptions
from devicemark.verifier.agreement import agreement_of
from devicemark.verifier.teacher_forcing import on_engine
from devicemark.verifier.teacher_forcing.on_engine import EnginePredictor
from devicemark.verifier.teacher_forcing.search import Bounds, TokenSearch
from devicemark.verifier.teacher_forcing.text import TextMatcher, Tokenizer
from devicemark.verifier.teacher_forcing.tolerance import FLOAT32, LLAMA_CPP, SIXTEEN_BITS, quantized_tolerance

END = 0


def logits_as_generated(model, prompt, reply):
    """generate() itself, made to write the reply."""
    ids = torch.tensor([prompt])
    how = GenerationConfig(max_new_tokens=len(reply), output_logits=True, return_dict_in_generate=True, eos_token_id=-1)
    forced = {"prefix_allowed_tokens_fn": lambda _, so_far: [reply[len(so_far) - len(prompt)]]}
    if model.config.model_type == "phi3":
        return torch.stack([model(torch.tensor([prompt + reply[:at]])).logits[0, -1] for at in range(len(reply))])
    return torch.cat(model.generate(ids, how, attention_mask=torch.ones_like(ids), **forced).logits)


SLOW_MODELS = ["phi3-longrope", "gemma4", "qwen3.5", "lfm2", "nemotron-h", "gemma2"]


@pytest.mark.parametrize("name", ["llama", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_MODELS)])
def test_a_predictor_that_goes_back_and_forth_sees_the_logits_of_generate(name, monkeypatch):
    monkeypatch.setattr(on_engine, "_INITIAL_CAPACITY", 32)
    rng, plain = random.Random(0), tiny_model(name)
    predictor = EnginePredictor(
        Engine(lambda: tiny_model(name), EngineOptions(kernels=name == "lfm2")), lambda tokens: None
    )
    for length in (14, 45):
        prompt, reply = ([rng.randrange(4, VOCABULARY) for _ in range(count)] for count in (length, 36))
        expected = logits_as_generated(plain, prompt, reply)
        for done, count in [(0, 2), (2, 12), (7, 2), (14, 20), (30, 6), (28, 3), (5, 9)]:
            predictor.predict(prompt, [*reply[:done], 5], [6, 7][: predictor.most_guesses], None, FLOAT32)
            predictions = predictor.predict(
                prompt, reply[:done], reply[done:][: min(count, predictor.most_guesses)], None, FLOAT32
            )
            assert predictions
            for prediction, logits, token in zip(predictions, expected[done:], reply[done:], strict=False):
                assert prediction.first == logits.argmax()
                assert prediction.guess_gap == pytest.approx(float(logits.max() - logits[token]), abs=FLOAT32.logits)


TEXT = "So there the theory holds.\n\n  Done: 東京 is 😀😀, cafe\u0301 <think> too"


def byte_pairs():
    """As Qwen's, it composes accents before it encodes."""
    core = Core(models.BPE())
    core.normalizer, core.decoder = normalizers.NFC(), decoders.ByteLevel()
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    options = {"special_tokens": ["<end>"], "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    core.train_from_iterator([TEXT], trainers.BpeTrainer(show_progress=False, **options))
    return core


def pieces():
    """As Phi-3's, it puts a space before a text, and spells in bytes what it does not know."""
    words = ["▁", "▁t", "▁th", "▁the", "re", "▁there", *"abcdefghijklmnopqrstuvwxyz"]
    vocabulary = ["<end>", *(f"<0x{byte:02X}>" for byte in range(256)), *words]
    merges = [("▁", "t"), ("▁t", "h"), ("▁th", "e"), ("r", "e"), ("▁the", "re")]
    core = Core(models.BPE({token: at for at, token in enumerate(vocabulary)}, merges, byte_fallback=True))
    core.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    core.decoder = decoders.Sequence(steps)
    return core


def tokenizer_of(core):
    return Tokenizer(lambda text: core.encode(text).ids, lambda ids: core.decode(ids, skip_special_tokens=False))


def search(predictor, tokenizer, thinking, answer, cap=None):
    bounds = Bounds((END,), frozenset({END}), cap or 4096, may_end_itself=not cap, cut_off_at=cap)
    return TokenSearch(predictor, [], TextMatcher(thinking, answer, KNOWN_MARKERS, tokenizer), bounds, SIXTEEN_BITS)


def oddly(core, text, rng):
    """Tokens that spell the text, though not as its tokenizer would."""
    accents = (at for at, char in enumerate(text) if char == "\u0301")
    cuts = sorted({0, len(text), *(rng.randrange(len(text)) for _ in range(12)), *accents})
    return [token for start, end in pairwise(cuts) for token in core.tokens(text[start:end])]


@pytest.mark.parametrize("make", [byte_pairs, pieces])
@pytest.mark.parametrize(
    "reply",
    [
        f"<think>\n{TEXT[:-12]}\n</think>\n\n{TEXT[:-12]} \n",
        "\n<think>\n\n</think> the end",
        "<think><thin ice</think><response> there </response>\n",
        "<think> never closed \n\n",
        "no thought at all",
        "<think>so</think><SOLUTION>[there]</SOLUTION>",
        f"{HARMONY.open}so{HARMONY.close}there",
        "Here's my thought process: so\n\nHere’s my response: there",
    ],
)
def test_the_tokens_markers_and_white_space_that_a_row_has_lost_are_recovered(make, reply):
    tokenizer, rng = tokenizer_of(make()), random.Random(0)
    markers = HARMONY if HARMONY.open in reply else PROSE if "Here" in reply else THINK
    parts = Splitter(True, (markers,), False).split_text(reply)
    for _ in range(8):
        script = [*oddly(tokenizer, reply, rng), END]
        assert tokenizer.text(tuple(script[:-1])) == reply
        one = search(Recital(script), tokenizer, parts.thinking, parts.answer)
        assert one.agreed_prefix().tokens() == script


def test_a_reply_that_the_cap_cut_within_a_character_is_whole():
    tokenizer = tokenizer_of(byte_pairs())
    script = tokenizer.tokens("there 🦉")[:-1]
    one = search(Recital(script), tokenizer, "", "there \ufffd", cap=len(script))
    assert one.is_complete(one.agreed_prefix())


@pytest.mark.parametrize(("lead", "whole"), [(SIXTEEN_BITS.logits - 0.01, True), (SIXTEEN_BITS.logits + 0.01, False)])
def test_a_near_tie_that_the_text_allows_both_ways_is_backtracked_to_and_a_wider_one_diverges(lead, whole):
    tokenizer = tokenizer_of(pieces())
    script, [rival] = [*tokenizer.tokens("so there it is"), END], tokenizer.tokens(" the")
    one = search(Recital(script, {2: rival}, lead), tokenizer, "", "so there it is")
    assert one.agreed_prefix().tokens() == (script if whole else script[:2])
    assert one.force_to_end().gaps() == [0, 0, lead, *[0] * (len(script) - 3)]


def test_a_long_reply_is_matched_to_its_end_after_near_ties_that_led_nowhere():
    tokenizer = tokenizer_of(pieces())
    script, [rival] = [*tokenizer.tokens("there" + " there" * 999), END], tokenizer.tokens(" the")
    one = search(Recital(script, {2: rival, 300: rival}), tokenizer, "", "there" + " there" * 999)
    assert one.agreed_prefix().tokens() == script


def test_a_long_reply_takes_few_forward_passes():
    tokenizer = tokenizer_of(pieces())
    predictor = Recital([*tokenizer.tokens(" there" * 1000), END])
    assert search(predictor, tokenizer, "", "there" + " there" * 999).agreed_prefix().length == 1001
    assert predictor.reads <= 10


@pytest.mark.parametrize("tokens", [10_000, 1_000_000])
def test_a_quantized_models_near_ties_seldom_accuse_a_whole_run(tokens):
    """Their share and their mean gap are those in docs/verifying.md."""
    ties = np.random.default_rng(0).exponential(0.12, (400, tokens // 65))
    widest, tolerance = ties.max(axis=1), quantized_tolerance(tokens)
    assert (widest > LLAMA_CPP.logits).mean() > 0.1 and (widest > tolerance.logits).mean() < 0.01
    most = max(ties, key=lambda gaps: (gaps > tolerance.usual).sum())
    assert not tolerance.too_many_wide([*most, *[0] * (tokens - len(most))])
    assert tolerance.too_many_wide([1.0, *[0] * 199] * (tokens // 200))


def test_agreement_counts_tokens_and_its_interval_covers_the_truth_over_items_that_differ():
    result = agreement_of("run", [[0, 0, 1.0], [0, 3.0]])
    assert (result.tokens, result.same_choice.value) == (5, 0.6)
    assert result.times_less_likely.value == pytest.approx(math.exp(2))
    assert agreement_of("run", [[0, 0]]).times_less_likely is None
    rng, covered = random.Random(0), 0
    for _ in range(100):
        rates = [rng.uniform(0, 0.4) for _ in range(24)]
        low, high = agreement_of(
            "", [[float(rng.random() < rate) for _ in range(100)] for rate in rates]
        ).same_choice.ci
        covered += low <= 0.8 <= high
    assert 88 <= covered < 100
