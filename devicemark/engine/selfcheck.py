"""The start-up self-check: the packed path is used only if it gives the logits of the plain forward pass."""

import math
import random
from itertools import product
from typing import Any

import torch

from devicemark.engine.cache import Cache, Chunk, Slot
from devicemark.engine.layout import Unsupported
from devicemark.engine.packed import PackedModel
from devicemark.support.errors import not_finite

# The chunk lengths of three sequences in each step: whole and chunked prefill, a late start, and decode steps.
# On a CPU, the third of those is replayed.
_STEPS = ((17, 2, 0), (15, 1, 3), (1, 1, 1), (1, 1, 1), (1, 1, 1))


def sample_sequences(model: Any) -> list[list[int]]:
    rng = random.Random(0)
    # A model with its own code may not say which module holds its vocabulary.
    tables = sorted((m for m in model.modules() if isinstance(m, torch.nn.Embedding)), key=lambda m: -len(m.weight))
    size = min(2000, getattr(model.config.get_text_config(), "vocab_size", None) or len(tables[0].weight))
    return [[rng.randrange(size // 4, size) for _ in range(sum(lengths))] for lengths in zip(*_STEPS, strict=True)]


def plain_logits(model: Any, sequences: list[list[int]]) -> torch.Tensor:
    rows = [
        model(input_ids=torch.tensor([tokens], device=model.device), use_cache=False).logits[0] for tokens in sequences
    ]
    logits = torch.cat(rows).float()
    if not logits.amax(-1).isfinite().all():
        raise not_finite()
    return logits


def agree(logits: torch.Tensor, expected: torch.Tensor, dtype: torch.dtype) -> bool:
    """Whether they differ only by rounding, relative to the spread of the logits."""
    squared_error = squared_spread = 0.0
    # Row by row, since each intermediate result of a whole batch would take tens of megabytes.
    for row, expected_row in zip(logits.flatten(0, -2), expected.flatten(0, -2), strict=True):
        usable = expected_row.isfinite() & (expected_row > -1e9)
        actual, reference = (values.float().log_softmax(-1).where(usable, 0) for values in (row, expected_row))
        squared_error += float((actual - reference).square().sum())
        squared_spread += float((reference - reference.mean()).square().sum())
    return squared_error <= (2e-3 if dtype == torch.float32 else 0.1) ** 2 * squared_spread


def check_packed(packed: PackedModel, sequences: list[list[int]], expected: torch.Tensor) -> Cache:
    """Returns the small cache that it used, which gives the memory per token and per sequence."""
    cache = Cache(sum(map(len, sequences)), len(sequences))
    slots = [cache.open(len(tokens)) for tokens in sequences]
    rows: list[list[torch.Tensor]] = [[] for _ in sequences]
    for lengths in _STEPS:
        chunks = [
            Chunk(slot, len(done), tokens[len(done) : len(done) + count], count)
            for slot, tokens, done, count in zip(slots, sequences, rows, lengths, strict=True)
            if count
        ]
        logits = iter(packed.step(cache, chunks))
        for done, count in zip(rows, lengths, strict=True):
            done.extend(next(logits) for _ in range(count))
    if not agree(torch.stack([row for done in rows for row in done]), expected, packed.dtype):
        raise Unsupported("its packed logits differ from those of its plain forward pass")
    for mixer in packed.layout.mixers:
        _check_continuation(packed, mixer, cache, slots[0])
    return cache


def _check_continuation(packed: PackedModel, mixer: Any, cache: Cache, slot: Slot) -> None:
    """Checks that the layer reads each cached state. A small effect could pass as rounding, but a NaN cannot."""
    states = [state for (layer, *_), state in cache.states.items() if layer == mixer.layer_idx]
    if not states:
        raise Unsupported("its recurrent layers keep their state in a way of their own")
    width = packed.model.config.get_text_config(decoder=True).hidden_size
    for length, with_nan in product((1, 2), states):
        for state in states:
            state[slot.row] = math.nan if state is with_nan else 0
        hidden = torch.ones(1, length, width, dtype=packed.model.dtype, device=packed.device)
        if not packed.run_mixer(mixer, cache, Chunk(slot, 1, [0] * length, 0), hidden).isnan().any():
            raise Unsupported("its recurrent layers do not resume from a stored state")
