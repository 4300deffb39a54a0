"""Replaying a layer's recorded calls must not change one bit."""

import pytest
import torch
from support.architectures import ARCHITECTURES, tiny_model

from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.cpu import replay
from devicemark.engine.engine import Engine, EngineOptions


def logits_of_steps(engine):
    """Three tokens are one sequence's in some steps, and three's in others. A larger step grows the workspace."""
    cache, done, rows = Cache(600, 3), [0, 0, 0], []
    slots = [cache.open(200) for _ in done]
    with engine.running():
        for nth, feeds in enumerate([(1, 1, 1), (3, 0, 0), (1, 1, 1), (90, 1, 0), (0, 2, 1), (1, 1, 1), (0, 0, 3)]):
            fed = [(slot, at, count) for slot, at, count in zip(slots, done, feeds, strict=True) if count]
            chunks = [Chunk(slot, at, [10 + nth + slot.row] * count, count) for slot, at, count in fed]
            rows.append(engine.packed.step(cache, chunks))
            done = [before + count for before, count in zip(done, feeds, strict=True)]
    return torch.cat(rows)


@pytest.mark.parametrize("name", [name for name, (*_, path) in ARCHITECTURES.items() if path != "plain"])
def test_a_replayed_layer_gives_the_same_bits(name, monkeypatch):
    engine = Engine(lambda: tiny_model(name), EngineOptions())
    replayed = logits_of_steps(engine)
    monkeypatch.setattr(replay, "MOST_TOKENS", 0)
    assert torch.equal(replayed, logits_of_steps(engine))
    # Gemma 4's layers pass keys to each other in a dict.
    assert engine.describe()["kernels"]["replayed_layers"] == (0 if name == "gemma4" else 4)


def test_a_layer_that_gives_python_a_value_is_never_replayed():
    def load():
        model = tiny_model("llama")
        model.model.layers[1].mlp.register_forward_hook(lambda _, __, result: seen.append(bool(result[0, -1, 0])))
        return model

    seen = []
    engine = Engine(load, EngineOptions())
    seen.clear()
    logits_of_steps(engine)
    assert (len(seen), engine.describe()["kernels"]["replayed_layers"]) == (7, 3)
