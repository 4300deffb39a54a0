"""Recurrent layers in a packed row: chunks of equal length are batched, and their states gathered from the cache."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from transformers.cache_utils import Cache as LayerCache
from transformers.cache_utils import LinearAttentionLayer

from devicemark.engine.cache import Cache, Chunk, chunk_offsets

_KINDS = ("conv_states", "recurrent_states")


class Recurrence:
    """One step's recurrent layers. Each chunk length costs a call, so drafts are not used on this path."""

    def __init__(self, cache: Cache, chunks: list[Chunk], states: int, device: torch.device) -> None:
        self._cache, self._chunks, self._states, self._device = cache, chunks, states, device

    @cached_property
    def _batches(self) -> list[tuple[torch.Tensor, torch.Tensor, bool]]:
        groups, batches = defaultdict(list), []
        for chunk, offset in zip(self._chunks, chunk_offsets(self._chunks), strict=False):
            groups[len(chunk.tokens), chunk.position > 0].append((offset, chunk.slot.row))
        for (length, continues), members in groups.items():
            offsets, rows = torch.tensor(members, device=self._device).T
            batches.append((offsets[:, None] + torch.arange(length, device=self._device), rows, continues))
        return batches

    def mix(self, layer: int, forward: Callable[..., torch.Tensor], hidden: torch.Tensor) -> torch.Tensor:
        result = None
        for tokens, rows, continues in self._batches:
            state = LinearAttentionLayer(number_of_states=self._states)
            if continues:
                self._load(state, layer, rows)
            # Passed positionally, since the argument's name differs between versions of transformers.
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
                if (cached := self._cache.states.get((layer, kind, nth))) is not None:
                    getattr(state, kind)[nth] = cached[rows]
                    getattr(state, f"is_{kind}_initialized")[nth] = True
                    if kind == "conv_states":
                        state.conv_kernel_size[nth] = cached.shape[-1]

    def _store(self, state: Any, layer: int, rows: torch.Tensor) -> None:
        for kind in _KINDS:
            for nth, new in getattr(state, kind).items():
                if new is not None:
                    self._cache.state_for((layer, kind, nth), new.shape[1:], new.dtype, new.device)[rows] = new
