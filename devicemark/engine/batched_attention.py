"""Attention on a GPU: FlashAttention where it serves, and otherwise torch's own, in few calls and few shapes."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from devicemark.engine.attention import SHORT_CHUNK, CachedAttention, additive, visible
from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.flash_attention import FlashStep, Heads, flash_serves

Tensor = torch.Tensor
# Not cuDNN's, which builds a plan for each shape.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# MPS keeps a graph and buffers for each shape, so lengths are rounded up and the excess is masked.
_HISTORY_STEP = 256
_LONG_HISTORY = 1024


def _fills_device_alone(device: torch.device) -> bool:
    """Whether one sequence is worth a call. CUDA's kernel would give it only a few of its many processors."""
    return device.type != "cuda"


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@dataclass(frozen=True)
class _Batch:
    tokens: Tensor  # [sequences, queries]: where each query stands in the packed row
    places: Tensor | slice  # [sequences, history] to copy, or the run of one sequence, to read where it lies
    mask: Tensor

    def history(self, pool: Tensor) -> Tensor:
        return pool[None, :, self.places] if isinstance(self.places, slice) else pool[:, self.places].transpose(0, 1)


class BatchedAttention(CachedAttention):
    def __init__(self, cache: Cache, chunks: list[Chunk], device: torch.device) -> None:
        super().__init__(cache, chunks, device)
        self._flash: FlashStep | None = None
        self._batches: dict[tuple[int | None, int], list[_Batch]] = {}

    def read(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None) -> Tensor:
        group = query.shape[2]
        if flash_serves(
            Heads(self.device, query.dtype, len(keys), group, keys.shape[2], values.shape[2], bool(window))
        ):
            self._flash = self._flash or FlashStep(self.chunks, self.cache.places, self.device)
            return self._flash.read(query, keys, values, scale, window)
        if (window, group) not in self._batches:
            self._batches[window, group] = [
                self._batch(alike, window, group, query.dtype) for alike in self._sort(window)
            ]
        result = query.new_empty(*query.shape[:3], values.shape[2])
        with sdpa_kernel(_BACKENDS):
            for batch in self._batches[window, group]:
                rows = query[:, batch.tokens].transpose(0, 1).flatten(2, 3)
                attended = scaled_dot_product_attention(
                    rows, batch.history(keys), batch.history(values), attn_mask=batch.mask, scale=scale
                )
                # Padding repeats a query, so it writes that query's own result again.
                result[:, batch.tokens] = torch.unflatten(attended, 2, (-1, group)).transpose(0, 1)
        return result

    def _sort(self, window: int | None) -> list[list[int]]:
        """The chunks of each call, by index. Like goes with like, to pad little."""
        alone, alike = [], defaultdict(list)
        for index, chunk in enumerate(self.chunks):
            size, history = len(chunk.tokens), chunk.end - chunk.first_seen(window)
            if history > _HISTORY_STEP and _fills_device_alone(self.device):
                alone.append([index])
            else:
                alike[size > 1, size > SHORT_CHUNK, history > _LONG_HISTORY].append(index)
        batches = list(alike.values())
        if _fills_device_alone(self.device):
            batches = [batch + batch[: _power_of_two(len(batch)) - len(batch)] for batch in batches]
        return alone + batches

    def _batch(self, indices: list[int], window: int | None, group: int, dtype: torch.dtype) -> _Batch:
        chunks = [self.chunks[index] for index in indices]
        fields = [
            (self.offsets[index], len(chunk.tokens), chunk.position, chunk.first_seen(window), chunk.slot.start)
            for index, chunk in zip(indices, chunks, strict=True)
        ]
        offset, size, position, first, start = torch.tensor(fields, device=self.device).T[..., None]
        queries = _power_of_two(max(len(chunk.tokens) for chunk in chunks))
        steps = torch.arange(queries, device=self.device).minimum(size - 1)
        longest = max(chunk.end - chunk.first_seen(window) for chunk in chunks)
        length = min(longest + -longest % _HISTORY_STEP, self.cache.places)
        # A run that would pass the cache's end begins earlier.
        last_begin = self.cache.places - length
        places = (start + first).clamp(max=last_begin) + torch.arange(length, device=self.device)
        seen = visible(start + position + steps, places, window) & (places >= start)[:, None]
        mask = additive(seen, dtype).repeat_interleave(group, 1)[:, None]
        if len(chunks) > 1:
            return _Batch(offset + steps, places, mask)
        begin = min(chunks[0].slot.start + chunks[0].first_seen(window), last_begin)
        return _Batch(offset + steps, slice(begin, begin + length), mask)
