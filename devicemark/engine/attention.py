"""Attention for a packed row of chunks, each of which attends to its own slot of the KV cache.

Query heads that share a key head are folded into the query length, so keys and values are never repeated.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from devicemark.engine.cache import Cache, Chunk, chunk_offsets
from devicemark.engine.layout import Unsupported

SHORT_CHUNK = 32


def visible(queries: Tensor, keys: Tensor, window: int | None) -> Tensor:
    """The causal, sliding-window mask [..., q, k] for token positions [..., q] and [..., k]."""
    distance = queries[..., :, None] - keys[..., None, :]
    return (distance >= 0) & (distance < window) if window else distance >= 0


def additive(mask: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros(mask.shape, dtype=dtype, device=mask.device).masked_fill_(~mask, float("-inf"))


class CachedAttention:
    """One step's attention. Subclasses differ only in how they read the cache."""

    def __init__(self, cache: Cache, chunks: list[Chunk], device: torch.device) -> None:
        self.cache, self.chunks, self.device = cache, chunks, device
        self.offsets = chunk_offsets(chunks)
        positions = [chunk.slot.start + at for chunk in chunks for at in range(chunk.position, chunk.end)]
        self.cache_positions = torch.tensor(positions, device=device)
        self._written: dict[int, tuple[int, Tensor, Tensor]] = {}
        self._layers: set[int] = set()

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """From [1, heads, tokens, width] to [1, tokens, heads, width]."""
        owner = self.owner_of(layer, key, value)
        if owner == layer:
            self.cache.write(layer, self.cache_positions, key[0], value[0])
        keys, values = self.cache.keys_and_values[owner]
        tokens, heads = query.shape[2], query.shape[1]
        grouped = torch.unflatten(query[0], 0, (keys.shape[0], -1)).transpose(1, 2).contiguous()
        return self.read(grouped, keys, values, scale, window).transpose(0, 1).reshape(1, tokens, heads, -1)

    def owner_of(self, layer: int, key: Tensor, value: Tensor) -> int:
        """The layer whose cache holds these keys. Gemma's KV-shared layers are passed those of an earlier layer."""
        if (written := self._written.get(id(key))) and written[2] is value:
            return written[0]
        if layer in self._layers:
            raise Unsupported("a layer attends twice in one pass")
        self._layers.add(layer)
        self._written[id(key)] = layer, key, value
        return layer

    def read(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None) -> Tensor:
        """Query and result are [key heads, tokens, group, width]."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Span:
    """The cache positions that one chunk attends to."""

    start: int
    length: int
    mask: Tensor | None

    def attend(self, rows: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        keys, values = keys.narrow(2, self.start, self.length), values.narrow(2, self.start, self.length)
        return scaled_dot_product_attention(rows, keys, values, attn_mask=self.mask, scale=scale)


class InPlaceAttention(CachedAttention):
    """For a CPU without the compiled kernels: one call for each sequence, directly on the KV cache."""

    def __init__(self, cache: Cache, chunks: list[Chunk], device: torch.device) -> None:
        super().__init__(cache, chunks, device)
        self._spans: dict[tuple[int | None, int], list[_Span]] = {}

    def read(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None) -> Tensor:
        group = query.shape[2]
        if (window, group) not in self._spans:
            self._spans[window, group] = [self._span(chunk, window, group, query.dtype) for chunk in self.chunks]
        queries = query.flatten(1, 2)[None].split_with_sizes([len(chunk.tokens) * group for chunk in self.chunks], 2)
        keys, values = keys[None], values[None]
        results = [
            span.attend(rows, keys, values, scale)
            for rows, span in zip(queries, self._spans[window, group], strict=True)
        ]
        return torch.unflatten(torch.cat(results, 2)[0], 1, (-1, group))

    def _span(self, chunk: Chunk, window: int | None, group: int, dtype: torch.dtype) -> _Span:
        first = chunk.window_start(window)
        start, length = chunk.slot.start + first, chunk.end - first
        if len(chunk.tokens) == 1:
            return _Span(start, length, None)
        mask = visible(torch.arange(chunk.position, chunk.end), torch.arange(first, chunk.end), window)
        return _Span(start, length, additive(mask, dtype).repeat_interleave(group, 0))
