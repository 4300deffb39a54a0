"""Attention on a GPU: FlashAttention where it works, and otherwise padded batches on torch's SDPA."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from devicemark.engine.attention import SHORT_CHUNK, CachedAttention, additive, visible
from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.flash_attention import FlashStep, Heads, flash_is_usable

# Not cuDNN's, which builds a plan for each shape.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# MPS keeps a graph and buffers for each shape, so lengths are rounded up and the excess is masked.
_HISTORY_STEP = 256
_LONG_HISTORY = 1024
# Copying this much takes about as long as a call's overhead, so a larger history is read in place, by its own call.
_BYTES_WORTH_A_CALL = 2**22


def _one_sequence_fills_device(device: torch.device) -> bool:
    """On CUDA, attention for a single sequence would occupy only a few of the GPU's multiprocessors."""
    return device.type != "cuda"


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


@dataclass(frozen=True)
class _Batch:
    tokens: Tensor  # [sequences, queries]: each query's index in the packed row
    positions: Tensor | slice  # [sequences, history] to gather, or one sequence's range to read in place
    mask: Tensor

    def history(self, cached: Tensor) -> Tensor:
        gathered = cached[:, self.positions]
        return gathered[None] if isinstance(self.positions, slice) else gathered.transpose(0, 1)


class BatchedAttention(CachedAttention):
    def __init__(self, cache: Cache, chunks: list[Chunk], device: torch.device) -> None:
        super().__init__(cache, chunks, device)
        self._flash: FlashStep | None = None
        self._batches: dict[tuple[int | None, int, int], list[_Batch]] = {}
        # By window: the last keys that were read, with each batch's history of them and of their values.
        self._histories: dict[int | None, tuple[Tensor, list[tuple[Tensor, Tensor]]]] = {}
        self._is_shared = False

    def read(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None) -> Tensor:
        group = query.shape[2]
        if flash_is_usable(
            Heads(self.device, query.dtype, len(keys), group, keys.shape[2], values.shape[2], bool(window))
        ):
            self._flash = self._flash or FlashStep(self.chunks, self.cache.capacity, self.device)
            return self._flash.read(query, keys, values, scale, window)
        position_bytes = keys[:, 0].nbytes + values[:, 0].nbytes
        if (kind := (window, group, position_bytes)) not in self._batches:
            similar = self._group(window, position_bytes)
            self._batches[kind] = [self._batch(indices, window, group, query.dtype) for indices in similar]
        batches, result = self._batches[kind], query.new_empty(*query.shape[:3], values.shape[2])
        with sdpa_kernel(_BACKENDS):
            for batch, history in zip(batches, self._histories_of(batches, keys, values, window), strict=True):
                rows = query[:, batch.tokens].transpose(0, 1).flatten(2, 3)
                attended = scaled_dot_product_attention(rows, *history, attn_mask=batch.mask, scale=scale)
                # Padding repeats a query, so it writes that query's own result again.
                result[:, batch.tokens] = torch.unflatten(attended, 2, (-1, group)).transpose(0, 1)
        return result

    def owner_of(self, layer: int, key: Tensor, value: Tensor) -> int:
        owner = super().owner_of(layer, key, value)
        self._is_shared = owner != layer
        return owner

    def _histories_of(
        self, batches: list[_Batch], keys: Tensor, values: Tensor, window: int | None
    ) -> Iterable[tuple[Tensor, Tensor]]:
        """Gemma's last layers all read one layer's keys, so their copy is kept. Any other is freed after its call."""
        histories = ((batch.history(keys), batch.history(values)) for batch in batches)
        if not self._is_shared:
            return histories
        if window not in self._histories or self._histories[window][0] is not keys:
            self._histories[window] = keys, list(histories)
        return self._histories[window][1]

    def _group(self, window: int | None, position_bytes: int) -> list[list[int]]:
        """The indices of the chunks of each call. Similar lengths share a call, to minimise padding."""
        alone, similar = [], defaultdict(list)
        for index, chunk in enumerate(self.chunks):
            size, history = len(chunk.tokens), chunk.end - chunk.window_start(window)
            if history * position_bytes > _BYTES_WORTH_A_CALL and _one_sequence_fills_device(self.device):
                alone.append([index])
            else:
                similar[size > 1, size > SHORT_CHUNK, history > _LONG_HISTORY].append(index)
        batches = list(similar.values())
        if _one_sequence_fills_device(self.device):
            batches = [batch + batch[: _power_of_two(len(batch)) - len(batch)] for batch in batches]
        return alone + batches

    def _batch(self, indices: list[int], window: int | None, group: int, dtype: torch.dtype) -> _Batch:
        chunks = [self.chunks[index] for index in indices]
        fields = [
            (self.offsets[index], len(chunk.tokens), chunk.position, chunk.window_start(window), chunk.slot.start)
            for index, chunk in zip(indices, chunks, strict=True)
        ]
        offset, size, position, first, start = torch.tensor(fields, device=self.device).T[..., None]
        queries = _power_of_two(max(len(chunk.tokens) for chunk in chunks))
        steps = torch.arange(queries, device=self.device).minimum(size - 1)
        longest = max(chunk.end - chunk.window_start(window) for chunk in chunks)
        length = min(longest + -longest % _HISTORY_STEP, self.cache.capacity)
        # A range that would pass the end of the cache starts earlier.
        last_begin = self.cache.capacity - length
        positions = (start + first).clamp(max=last_begin) + torch.arange(length, device=self.device)
        allowed = visible(start + position + steps, positions, window) & (positions >= start)[:, None]
        mask = additive(allowed, dtype).repeat_interleave(group, 1)[:, None]
        if len(chunks) > 1:
            return _Batch(offset + steps, positions, mask)
        begin = min(chunks[0].slot.start + chunks[0].window_start(window), last_begin)
        return _Batch(offset + steps, slice(begin, begin + length), mask)
