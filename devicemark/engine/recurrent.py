"""Recurrent layers in a packed row: chunks of one length form a batch, with each sequence's state gathered for it."""

from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from transformers.cache_utils import Cache as LayerCache
from transformers.cache_utils import LinearAttentionLayer

from devicemark.engine.cache import Cache, Chunk

_KINDS = ("conv_states", "recurrent_states")


class Recurrence:
    """One step's recurrent layers. Each length of chunk costs a call, so chunks here never hold drafts."""

    def __init__(self, cache: Cache, chunks: list[Chunk], states: int, device: torch.device) -> None:
        self._cache, self._states = cache, states
        alike = defaultdict(list)
        for chunk, offset in zip(chunks, accumulate((len(chunk.tokens) for chunk in chunks), initial=0), strict=False):
            alike[len(chunk.tokens), chunk.position > 0].append((offset, chunk.slot.row))
        self._batches = []
        for (length, continues), members in alike.items():
            offsets, rows = torch.tensor(members, device=device).T
            self._batches.append((offsets[:, None] + torch.arange(length, device=device), rows, continues))

    def mix(self, layer: int, forward: Callable[..., torch.Tensor], hidden: torch.Tensor) -> torch.Tensor:
        result = None
        for tokens, rows, continues in self._batches:
            state = LinearAttentionLayer(number_of_states=self._states)
            if continues:
                self._load(state, layer, rows)
            # By position, since the argument's name differs between versions of transformers.
            mixed = forward(hidden[0, tokens], LayerCache(layers=[state] * (layer + 1)))
            self._store(state, layer, rows)
            if result is None:
                result = mixed.new_empty(1, hidden.shape[1], mixed.shape[2])
            result[0, tokens] = mixed
        assert result is not None
        return result

    def _load(self, state: Any, layer: int, rows: torch.Tensor) -> None:
        for nth in range(self._states):
            state.has_previous_state[nth] = True
            for kind in _KINDS:
                if (held := self._cache.states.get((layer, kind, nth))) is not None:
                    getattr(state, kind)[nth] = held[rows]
                    getattr(state, f"is_{kind}_initialized")[nth] = True
                    if kind == "conv_states":
                        state.conv_kernel_size[nth] = held.shape[-1]

    def _store(self, state: Any, layer: int, rows: torch.Tensor) -> None:
        for kind in _KINDS:
            for nth, new in getattr(state, kind).items():
                if new is not None:
                    self._cache.state_for((layer, kind, nth), new.shape[1:], new.dtype, new.device)[rows] = new
