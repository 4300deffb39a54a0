"""Attention on the CPU kernels: in each layer, one call for all decode chunks and one for all prefill chunks."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from devicemark.engine.attention import CachedAttention
from devicemark.engine.cache import Cache, Chunk, Slot
from devicemark.engine.cpu.context import PARALLEL_THRESHOLD, KernelContext
from devicemark.engine.cpu.kernels import attention as kernels
from devicemark.engine.cpu.kernels.cached_rows import GROUP
from devicemark.engine.cpu.kernels.kernel import FLOAT_KINDS, Kernel

_NO_WINDOW = 2**30
# A kernel with its tiles bound, and the number of tiles.
_Call = tuple[Kernel, int]


def _tiles(chunk: Chunk, offset: int, group: int, size: int) -> list[tuple[int, ...]]:
    rows = len(chunk.tokens) * group
    return [(offset, chunk.position, chunk.slot.start, at, min(at + size, rows) - 1) for at in range(0, rows, size)]


def _bind_tiles(kernel: Kernel, tiles: list[tuple[int, ...]], capacity: int) -> _Call:
    return kernel.bind(tiles=torch.tensor(tiles), tile_count=len(tiles), capacity=capacity), len(tiles)


def _heads(query: Tensor, key: Tensor, value: Tensor, scale: float | None, cache_dtype: torch.dtype) -> kernels.Heads:
    (batch, heads, tokens, width), (_, key_heads, value_tokens, value_width) = query.shape, value.shape
    if batch != 1 or heads % key_heads or key.shape != (1, key_heads, tokens, width) or value_tokens != tokens:
        raise ValueError("the keys and values do not fit the queries")
    return kernels.Heads(heads // key_heads, width, value_width, float(scale or width**-0.5), FLOAT_KINDS[cache_dtype])


def _is_worth_compressing(context: KernelContext, heads: kernels.Heads) -> bool:
    """With more query heads to a key head, or on a slower processor, arithmetic is the limit."""
    is_whole_groups = heads.key_width % GROUP == heads.value_width % GROUP == 0
    return context.multiplies_bfloat16(context.dtype) and heads.group <= 2 and is_whole_groups


def _attend(calls: list[_Call], query: Tensor, value: Tensor, cached: dict[str, Tensor], window: int | None) -> Tensor:
    (_, heads, tokens, _), (_, key_heads, _, width) = query.shape, value.shape
    result, window = query.new_empty((1, tokens, heads, width)), window or _NO_WINDOW
    for run, tiles in calls:
        run(tiles * key_heads, parallel=True, query=query, result=result, heads=heads, window=window, **cached)
    return result


class _Plan(NamedTuple):
    """What all of a step's layers with the same heads share."""

    store: Kernel
    calls: list[_Call]
    # The widths of a layer's cached tensors, by the names of the kernels' parameters.
    widths: dict[str, int]
    dtype: torch.dtype


class CompiledAttention(CachedAttention):
    def __init__(self, context: KernelContext, cache: Cache, chunks: list[Chunk]) -> None:
        super().__init__(cache, chunks, torch.device("cpu"))
        self._context = context
        self._plans: dict[kernels.Heads, _Plan] = {}

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        heads, tokens = _heads(query, key, value, scale, self._context.dtype), self.offsets[-1]
        if query.shape[2] != tokens:
            raise ValueError("the queries are not those of the step's tokens")
        plan = self._plans.get(heads) or self._plans.setdefault(heads, self._plan(heads))
        owner, key_heads = self.owner_of(layer, key, value), key.shape[1]
        tensors = self.cache.layer_tensors(owner, key_heads, plan.widths.values(), plan.dtype, self.device)
        cached = dict(zip(plan.widths, tensors, strict=True))
        if owner == layer:
            parallel = key.numel() > PARALLEL_THRESHOLD // 16
            plan.store(tokens, parallel=parallel, key=key, value=value, key_heads=key_heads, **cached)
        return _attend(plan.calls, query, value, cached, window)

    def _plan(self, heads: kernels.Heads) -> _Plan:
        heads = heads._replace(is_compressed=_is_worth_compressing(self._context, heads))
        few, many, size = defaultdict[int, list[tuple[int, ...]]](list), [], kernels.many_rows(self._context.target)
        for chunk, offset in zip(self.chunks, self.offsets, strict=False):
            if len(chunk.tokens) == 1 or len(chunk.tokens) * heads.group <= size // 2:
                rows = heads.few_rows(len(chunk.tokens))
                few[rows] += _tiles(chunk, offset, heads.group, rows)
            else:
                many += _tiles(chunk, offset, heads.group, size)
        kernel, capacity = self._context.kernel, self.cache.capacity
        calls = [_bind_tiles(kernel(kernels.write_few_rows, heads, rows), few[rows], capacity) for rows in few]
        if many:
            calls.append(_bind_tiles(kernel(kernels.write_many_rows, heads, False), many, capacity))
        store = kernel(kernels.write_store, heads).bind(cache_positions=self.cache_positions, capacity=capacity)
        return _Plan(store, calls, heads.cached_widths(), torch.int16 if heads.is_compressed else self._context.dtype)


class MaskedAttention:
    """Attention within one row, with no KV cache. `mask(window)` is [query, key], and must be causal."""

    def __init__(self, context: KernelContext, mask: Callable[[int | None], Tensor]) -> None:
        self._context, self._mask = context, mask
        self._plans: dict[tuple[kernels.Heads, int | None], _Call] = {}

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        heads, size = _heads(query, key, value, scale, torch.float32), kernels.many_rows(self._context.target)
        if (heads, window) not in self._plans:
            mask = pad(self._mask(window).T.repeat_interleave(heads.group, 1), (0, size)).contiguous()
            tiles = _tiles(Chunk(Slot(0), 0, [0] * len(mask), 0), 0, heads.group, size)
            kernel = self._context.kernel(kernels.write_many_rows, heads, True).bind(
                mask=mask, mask_stride=mask.shape[1]
            )
            self._plans[heads, window] = _bind_tiles(kernel, tiles, key.shape[2])
        cached = {"key_cache": key[0].contiguous(), "value_cache": value[0].contiguous()}
        return _attend([self._plans[heads, window]], query, value, cached, None)
