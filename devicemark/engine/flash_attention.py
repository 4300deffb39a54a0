"""torch's variable-length FlashAttention: one call for each layer, directly on the KV cache.

The operator is private, and supports only some GPUs, dtypes and head sizes, so it is tested before use.
"""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from devicemark.engine.attention import InPlaceAttention
from devicemark.engine.cache import Cache, Chunk, Slot, chunk_offsets

_TRIAL_CAPACITY = 1024
_TRIAL_WINDOW = 50
# Each chunk's slot start, position and length. FlashAttention has a separate kernel for decode-only steps.
_TRIAL_STEPS = (((300, 690, 1), (5, 0, 1), (20, 131, 1)), ((300, 650, 9), (200, 0, 70), (20, 131, 1)))
_TOLERANCE = 0.03


@dataclass(frozen=True)
class Heads:
    device: torch.device
    dtype: torch.dtype
    count: int
    group: int
    key_width: int
    value_width: int
    has_window: bool


class FlashStep:
    def __init__(self, chunks: list[Chunk], capacity: int, device: torch.device) -> None:
        sizes, lengths = [len(chunk.tokens) for chunk in chunks], [chunk.end for chunk in chunks]
        self._longest = max(sizes), max(lengths)
        # Given the lengths, the operator treats the key offsets as start positions, so slots may have gaps.
        rows = [chunk_offsets(chunks), [*(chunk.slot.start for chunk in chunks), capacity], [*lengths, 0]]
        self._offsets, self._starts, self._lengths = torch.tensor(rows, dtype=torch.int32, device=device)

    def read(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None) -> Tensor:
        """Query and result are [key heads, tokens, group, width]."""
        result: Tensor = torch.ops.aten._flash_attention_forward(
            query.transpose(0, 1).flatten(1, 2).contiguous(),
            keys.transpose(0, 1),
            values.transpose(0, 1),
            self._offsets,
            self._starts,
            *self._longest,
            dropout_p=0.0,
            is_causal=True,
            return_debug_mask=False,
            scale=scale,
            window_size_left=window - 1 if window else None,
            window_size_right=0 if window else None,
            seqused_k=self._lengths[:-1],
        )[0]
        return torch.unflatten(result, 1, (len(keys), -1)).transpose(0, 1)


@cache
def flash_is_usable(heads: Heads) -> bool:
    """The self-check runs every type of layer, so this is decided before generation starts."""
    steps = [[Chunk(Slot(0, start), at, [0] * size, 0) for start, at, size in step] for step in _TRIAL_STEPS]
    try:
        return all(_agrees(heads, chunks) for chunks in steps)
    except (RuntimeError, AttributeError):
        return False


def _agrees(heads: Heads, chunks: list[Chunk]) -> bool:
    generator = torch.Generator().manual_seed(0)
    sizes, window = [len(chunk.tokens) for chunk in chunks], _TRIAL_WINDOW if heads.has_window else None
    shapes = (
        (sum(sizes), heads.group, heads.key_width),
        (_TRIAL_CAPACITY, heads.key_width),
        (_TRIAL_CAPACITY, heads.value_width),
    )
    tensors = [torch.randn(heads.count, *shape, generator=generator).to(heads.dtype) for shape in shapes]
    scale = 0.7 * heads.key_width**-0.5
    query, keys, values = (tensor.to(heads.device) for tensor in tensors)
    result = FlashStep(chunks, _TRIAL_CAPACITY, heads.device).read(query, keys, values, scale, window).float().cpu()
    query, keys, values = (tensor.float() for tensor in tensors)
    on_cpu = InPlaceAttention(Cache(_TRIAL_CAPACITY, 1), chunks, torch.device("cpu"))
    expected = on_cpu.read(query, keys, values, scale, window)
    pairs = zip(result.split_with_sizes(sizes, 1), expected.split_with_sizes(sizes, 1), strict=True)
    return all((actual - reference).norm() <= _TOLERANCE * reference.norm() for actual, reference in pairs)
