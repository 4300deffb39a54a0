"""Attention on a GPU, where a call costs more than the padding that saves one."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch.nn.functional import scaled_dot_product_attention

from devicemark.engine.attention import SHORT_CHUNK, CachedAttention, additive, visible
from devicemark.engine.cache import Cache, Chunk

Tensor = torch.Tensor
_SHORT_HISTORY = 1024


@dataclass(frozen=True)
class _Batch:
    tokens: Tensor  # [sequences, longest chunk]: where each query stands in the packed row
    places: Tensor  # [sequences, longest history]
    mask: Tensor


class BatchedAttention(CachedAttention):
    """For a GPU: at most six calls, whatever the number of sequences. Like is batched with like, to pad little."""

    def __init__(self, cache: Cache, chunks: list[Chunk], device: torch.device) -> None:
        super().__init__(cache, chunks, device)
        self._batches: dict[tuple[int | None, int], list[_Batch]] = {}

    def read(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None) -> Tensor:
        group = query.shape[2]
        if (window, group) not in self._batches:
            self._batches[window, group] = self._plan(window, group, query.dtype)
        result = query.new_empty(*query.shape[:3], values.shape[2])
        for batch in self._batches[window, group]:
            attended = scaled_dot_product_attention(
                query[:, batch.tokens].transpose(0, 1).flatten(2, 3),
                keys[:, batch.places].transpose(0, 1),
                values[:, batch.places].transpose(0, 1),
                attn_mask=batch.mask,
                scale=scale,
            )
            # Padding repeats a chunk's last query, so it writes that query's own result again.
            result[:, batch.tokens] = torch.unflatten(attended, 2, (-1, group)).transpose(0, 1)
        return result

    def _plan(self, window: int | None, group: int, dtype: torch.dtype) -> list[_Batch]:
        alike = defaultdict(list)
        for chunk, offset in zip(self.chunks, self.offsets, strict=False):
            size, first = len(chunk.tokens), chunk.first_seen(window)
            kind = size > 1, size > SHORT_CHUNK, chunk.end - first > _SHORT_HISTORY
            alike[kind].append((offset, size, chunk.position, first, chunk.end - first, chunk.slot.start))
        batches = []
        for members in alike.values():
            offset, sizes, position, firsts, history, start = torch.tensor(members, device=self.device).T[..., None]
            steps = torch.arange(max(member[1] for member in members), device=self.device).minimum(sizes - 1)
            seen = firsts + torch.arange(max(member[4] for member in members), device=self.device)
            mask = additive(visible(position + steps, seen, window), dtype).repeat_interleave(group, 1)
            batches.append(_Batch(offset + steps, start + seen.minimum(firsts + history - 1), mask[:, None]))
        return batches
