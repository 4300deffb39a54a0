"""One step's attention for all its sequences, in one call for those that decode and one for those that read."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn.functional import pad

from devicemark.engine.attention import CachedAttention
from devicemark.engine.cache import Cache, Chunk, Slot
from devicemark.engine.cpu.kernels import attention as kernels
from devicemark.engine.cpu.kernels.compiler import Kernel
from devicemark.engine.cpu.toolkit import KINDS, WORTH_SHARING, Toolkit, readable

Tensor = torch.Tensor
_NO_WINDOW = 2**30


@dataclass(frozen=True)
class _Call:
    kernel: Kernel
    # For each tile: its chunk's offset in the packed row, position and first place, and its first and last rows.
    tiles: Tensor


def _tiles(chunk: Chunk, offset: int, group: int, size: int) -> list[tuple[int, ...]]:
    rows = len(chunk.tokens) * group
    return [(offset, chunk.position, chunk.slot.start, at, min(at + size, rows) - 1) for at in range(0, rows, size)]


def _heads(query: Tensor, key: Tensor, value: Tensor, scale: float | None, held_as: torch.dtype) -> kernels.Heads:
    (batch, heads, tokens, width), (_, key_heads, _, value_width) = query.shape, value.shape
    if batch != 1 or heads % key_heads or key.shape != (1, key_heads, tokens, width) or value.shape[2] != tokens:
        raise ValueError("the keys and values do not fit the queries")
    return kernels.Heads(heads // key_heads, width, value_width, float(scale or width**-0.5), KINDS[held_as])


def _read(
    toolkit: Toolkit, calls: list[_Call], query: Tensor, pools: tuple[Tensor, ...], window: int | None, *mask: int
) -> Tensor:
    (keys, values), query = pools, readable(query)
    (_, heads, tokens, _), (key_heads, places, width) = query.shape, values.shape
    result = query.new_empty((1, tokens, heads, width))
    given = query.data_ptr(), *query.stride()[1:3], keys.data_ptr(), values.data_ptr(), places, result.data_ptr()
    for call in calls:
        count = call.tiles.shape[0]
        toolkit.run(
            call.kernel, count * key_heads, call.tiles.data_ptr(), count, *given, heads, window or _NO_WINDOW, *mask
        )
    return result


class CompiledAttention(CachedAttention):
    def __init__(self, toolkit: Toolkit, cache: Cache, chunks: list[Chunk]) -> None:
        super().__init__(cache, chunks, torch.device("cpu"))
        self._toolkit = toolkit
        self._plans: dict[kernels.Heads, list[_Call]] = {}

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        heads = _heads(query, key, value, scale, self._toolkit.dtype)
        if query.shape[2] != self.offsets[-1]:
            raise ValueError("the queries are not those of the step's tokens")
        home = self.home_of(layer, key, value)
        if home == layer:
            self._store(heads, layer, readable(key), readable(value))
        if (calls := self._plans.get(heads)) is None:
            calls = self._plans[heads] = self._plan(heads)
        return _read(self._toolkit, calls, query, self.cache.keys_and_values[home], window)

    def _store(self, heads: kernels.Heads, layer: int, key: Tensor, value: Tensor) -> None:
        keys, values = self.cache.pools_for(layer, key, value, self._toolkit.dtype)
        self._toolkit.run(
            self._toolkit.kernel(kernels.write_store, heads),
            self.offsets[-1],
            *(self.places.data_ptr(), self.cache.places, key.shape[1]),
            *(key.data_ptr(), *key.stride()[1:3], keys.data_ptr()),
            *(value.data_ptr(), *value.stride()[1:3], values.data_ptr()),
            shared=key.numel() > WORTH_SHARING // 16,
        )

    def _plan(self, heads: kernels.Heads) -> list[_Call]:
        few, many, size = [], [], kernels.many_rows(self._toolkit.target)
        for chunk, offset in zip(self.chunks, self.offsets, strict=False):
            if len(chunk.tokens) == 1 or len(chunk.tokens) * heads.group <= size // 2:
                few += _tiles(chunk, offset, heads.group, heads.few_rows)
            else:
                many += _tiles(chunk, offset, heads.group, size)
        calls = []
        if few:
            calls.append(_Call(self._toolkit.kernel(kernels.write_few_rows, heads), torch.tensor(few)))
        if many:
            calls.append(_Call(self._toolkit.kernel(kernels.write_many_rows, heads, False), torch.tensor(many)))
        return calls


class MaskedAttention:
    """Attention within one row, with no cache. `seen(window)` is [query, key], and shows no query a later key."""

    def __init__(self, toolkit: Toolkit, seen: Callable[[int | None], Tensor]) -> None:
        self._toolkit, self._seen = toolkit, seen
        self._plans: dict[tuple[kernels.Heads, int | None], tuple[_Call, Tensor]] = {}

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        heads, size = _heads(query, key, value, scale, torch.float32), kernels.many_rows(self._toolkit.target)
        if (heads, window) not in self._plans:
            mask = pad(self._seen(window).T.repeat_interleave(heads.group, 1), (0, size)).contiguous()
            tiles = torch.tensor(_tiles(Chunk(Slot(0), 0, [0] * len(mask), 0), 0, heads.group, size))
            self._plans[heads, window] = _Call(self._toolkit.kernel(kernels.write_many_rows, heads, True), tiles), mask
        call, mask = self._plans[heads, window]
        pools = readable(key)[0].contiguous(), readable(value)[0].contiguous()
        return _read(self._toolkit, [call], query, pools, None, mask.data_ptr(), mask.shape[1])
