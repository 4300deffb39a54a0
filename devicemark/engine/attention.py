"""Attention for a packed row of chunks, each against its own sequence's cache.

Query heads that share a key head are folded into the query length, so keys and values are never repeated.
"""

from dataclasses import dataclass
from itertools import accumulate

import torch
from torch.nn.functional import scaled_dot_product_attention

from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.linear import has_one_dnn, one_dnn_product

Tensor = torch.Tensor
SHORT_CHUNK = 32
_SHORT_HISTORY = 1024
_LARGE_ROWS = 24
# oneDNN compiles a kernel for each new shape, so lengths are rounded up, and the excess is masked.
_LENGTH_STEP = 128
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def visible(queries: Tensor, keys: Tensor, window: int | None) -> Tensor:
    """From positions [..., q] and [..., k], which keys each query may see."""
    distance = queries[..., :, None] - keys[..., None, :]
    return (distance >= 0) & (distance < window) if window else distance >= 0


def additive(mask: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros(mask.shape, dtype=dtype, device=mask.device).masked_fill_(~mask, float("-inf"))


class CachedAttention:
    """One step's attention. Subclasses differ only in how they read the cache."""

    def __init__(self, cache: Cache, chunks: list[Chunk], device: torch.device) -> None:
        self.cache, self.chunks, self.device = cache, chunks, device
        self.offsets = [0, *accumulate(len(chunk.tokens) for chunk in chunks)]
        places = [chunk.slot.start + at for chunk in chunks for at in range(chunk.position, chunk.end)]
        self._places = torch.tensor(places, device=device)
        self._written: list[tuple[Tensor, Tensor, int]] = []

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """From [1, heads, tokens, width] to [1, tokens, heads, width]."""
        # Gemma's later layers are handed an earlier layer's keys, which are stored once.
        home = next((home for k, v, home in self._written if k is key and v is value), None)
        if home is None:
            if any(layer == written[2] for written in self._written):
                raise NotImplementedError("a layer attends twice in one pass")
            self.cache.write(home := layer, self._places, key[0], value[0])
            self._written.append((key, value, layer))
        keys, values = self.cache.keys_and_values[home]
        tokens, heads = query.shape[2], query.shape[1]
        grouped = torch.unflatten(query[0], 0, (keys.shape[0], -1)).transpose(1, 2).contiguous()
        return self.read(grouped, keys, values, scale, window).transpose(0, 1).reshape(1, tokens, heads, -1)

    def read(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None) -> Tensor:
        """Query and result are [key heads, tokens, group, width]."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Span:
    """The places that one chunk attends to."""

    start: int
    length: int
    mask: Tensor | None

    def attend(self, rows: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        keys, values = keys.narrow(2, self.start, self.length), values.narrow(2, self.start, self.length)
        return scaled_dot_product_attention(rows, keys, values, attn_mask=self.mask, scale=scale)


class _LargeSpan(_Span):
    """Only with AVX-512 do oneDNN's products beat torch's own attention. The mask covers the last places."""

    def attend(self, rows: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        assert self.mask is not None
        rows = rows * (scale or rows.shape[-1] ** -0.5)
        places, heads = slice(self.start, self.start + self.length), []
        for queries, key, value in zip(rows[0], keys[0, :, places], values[0, :, places], strict=True):
            weights = one_dnn_product(queries, key)
            weights[:, -self.mask.shape[1] :] += self.mask
            heads.append(one_dnn_product(torch.softmax(weights, -1, out=weights), value.T))
        return torch.stack(heads)[None]


class InPlaceAttention(CachedAttention):
    """For a CPU: one call a sequence, straight on the cache, with no padding and no copy."""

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
        first = chunk.first_seen(window)
        start, length = chunk.slot.start + first, chunk.end - first
        if len(chunk.tokens) == 1:
            return _Span(start, length, None)

        def mask(begin: int, end: int) -> Tensor:
            seen = visible(torch.arange(chunk.position, chunk.end), torch.arange(begin, end), window)
            return additive(seen, dtype).repeat_interleave(group, 0)

        is_large = _HAS_AVX512 and len(chunk.tokens) * group >= _LARGE_ROWS and length >= _SHORT_HISTORY
        padded = length + -length % _LENGTH_STEP
        if is_large and not window and dtype == torch.float32 and start + padded <= self.cache.places and has_one_dnn():
            return _LargeSpan(start, padded, mask(chunk.position, padded))
        return _Span(start, length, mask(first, chunk.end))
