"""Attention directly on the KV cache, a block of positions at a time, with an online softmax in float32.

A row is one query head of one token, and a task is a tile of the rows that share a key head. `write_few_rows` is for
decode steps, which are bound by memory bandwidth. `write_many_rows` is for prefill and long drafts.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from devicemark.engine.cpu.kernels.cached_rows import CompressedRows, Rows
from devicemark.engine.cpu.kernels.code import Array, Code, Target, Variable
from devicemark.engine.cpu.kernels.maths import exp, fold, sums
from devicemark.engine.cpu.kernels.values import Value

_BLOCK = 32
# Finite, because -inf minus -inf would be NaN in a row whose keys have all been masked so far.
_LOWEST_SCORE = -1e30


class Heads(NamedTuple):
    group: int
    key_width: int
    value_width: int
    scale: float
    cache_kind: str
    is_compressed: bool = False

    def cached(self, code: Code, name: str) -> Rows | CompressedRows:
        return CompressedRows(code, name) if self.is_compressed else Rows(code, name, self.cache_kind)

    def cached_widths(self) -> dict[str, int]:
        widths = CompressedRows.widths if self.is_compressed else Rows.widths
        return widths("key", self.key_width) | widths("value", self.value_width)

    def few_rows(self, tokens: int) -> int:
        """The rows of a tile. A short draft's share one pass over the cache."""
        return min(4, 1 << (tokens * self.group - 1).bit_length())


def many_rows(target: Target) -> int:
    return 2 * target.lanes


class _Tile:
    """A row of `tiles` is the chunk's offset, position and slot start, and then the tile's first and last row."""

    def __init__(self, code: Code, heads: Heads) -> None:
        self._code, self._heads = code, heads
        [table], [self._result] = code.arrays("tiles", kind="i64"), code.arrays("result")
        self._queries, self._head_stride, self._token_stride = code.strided("query")
        self.keys, self.values = heads.cached(code, "key"), heads.cached(code, "value")
        tiles, capacity, self._query_heads, self._window = code.integers("tile_count", "capacity", "heads", "window")
        self._head = code.task // tiles
        entry = table + code.task % tiles * 5
        self._offset, self._position, start, self.first_row, self._last_row = (entry[nth] for nth in range(5))
        # The cached row of position 0.
        self.start = self._head * capacity + start
        self._begin = (self._position + self.first_row // heads.group - self._window + 1).at_least(0)
        self.end = self._position + self._last_row // heads.group + 1
        self.row_count = self._last_row - self.first_row + 1

    def blocks(self) -> Iterator[tuple[Value, Value]]:
        """A loop over the positions that the tile attends to. Yields each block's first position, and its length."""
        for block in self._code.range(self._begin, self.end, _BLOCK):
            later, end = self.start + block + 2 * _BLOCK, self.start + self.end
            for cached, width in ((self.keys, self._heads.key_width), (self.values, self._heads.value_width)):
                cached.prefetch_overflows(later * width, _BLOCK * width, end * width)
            yield block, (self.end - block).at_most(_BLOCK)

    def row(self, nth: Value) -> tuple[Array, Array, Value]:
        """The row's query, result and token position. Rows past the end of the tile repeat its last row."""
        row, group = (self.first_row + nth).at_most(self._last_row), self._heads.group
        token, head = self._offset + row // group, self._head * group + row % group
        query = self._queries + token * self._token_stride + head * self._head_stride
        result = self._result + (token * self._query_heads + head) * self._heads.value_width
        return query, result, (self._position + row // group).cast("trunc", "i32")

    def masked(self, scores: Value, row_positions: Value, key_position: Value) -> Value:
        distance = row_positions - key_position.cast("trunc", "i32")
        return scores.where((distance > -1) & (distance < self._window.cast("trunc", "i32")), -math.inf)


class _Softmax:
    """The running maximum and the sum of the weights, for a vector of rows."""

    def __init__(self, code: Code) -> None:
        self.top, self.total = code.variable(code.vector(_LOWEST_SCORE)), code.variable()

    def update_max(self, top: Value) -> Value:
        """Returns the factor by which all earlier weights must be rescaled."""
        rescale = exp(self.top.value - top)
        self.top.value, self.total.value = top, self.total.value * rescale
        return rescale

    def exponentiate(self, scores: Array, at: Value) -> None:
        weights = exp(scores.load(at) - self.top.value)
        scores.store(at, weights)
        self.total.value += weights


def _padded(code: Code, width: int) -> int:
    return width + -width % code.lanes


def write_few_rows(code: Code, heads: Heads, rows: int) -> None:
    """Vectors run along a head's width. A vector of scores is [position, row].

    A block's values are prefetched while its keys are read, and the next block's keys while its values are.
    """
    tile, lanes = _Tile(code, heads), code.lanes
    key_width, value_width = _padded(code, heads.key_width), _padded(code, heads.value_width)
    queries, outputs = code.scratch(rows * key_width), code.scratch(rows * value_width)
    scores, by_lane = code.scratch(_BLOCK * rows), code.scratch(lanes)
    for row in code.range(0, rows):
        query, _, position = tile.row(row)
        for at, count in code.spans(heads.key_width):
            queries.store(row * key_width + at, query.load(at, count) * heads.scale)
        for at in code.range(0, value_width, lanes):
            outputs.store(row * value_width + at, code.vector(0))
        for nth in range(lanes // rows):
            by_lane.of("i32")[row + nth * rows] = position - nth
    scores_of = _few_compressed_scores if heads.is_compressed else _few_scores
    positions, softmax = by_lane.of("i32").raw(lanes), _Softmax(code)
    for block, length in tile.blocks():
        top = code.variable(softmax.top.value)
        for at in code.range(0, length, lanes // rows):
            masked = tile.masked(scores_of(code, heads, rows, tile, queries, block + at), positions, block + at)
            scores.store(at * rows, masked)
            top.value = top.value.at_least(masked)
        by_lane.store(0, softmax.update_max(fold(top.value, Value.at_least, rows)))
        for at in code.range(0, length * rows, lanes):
            softmax.exponentiate(scores, at)
        values, next_keys = (tile.start + block) * heads.value_width, (tile.start + block + _BLOCK) * heads.key_width
        # As many vectors of each row as the registers hold.
        most = min(8, lanes // rows)
        for column, count in code.spans(heads.value_width, max(tile.values.step, lanes * most)):
            for first in range(0, count, lanes * most):
                size, left = min(count - first, lanes * most), column + first
                targets = [[outputs + left + n * value_width + at for at in range(0, size, lanes)] for n in range(rows)]
                totals = [[code.variable(one.load(0) * by_lane[row]) for one in targets[row]] for row in range(rows)]
                for at in code.range(0, length):
                    tile.keys.prefetch(next_keys + left * _BLOCK + at * size, size)
                    parts = tile.values.load(values + at * heads.value_width + column, count)[first // lanes :]
                    _add_outer_product(totals, [scores[at * rows + row] for row in range(rows)], parts[:most])
                _store_all(targets, totals)
    by_lane.store(0, fold(softmax.total.value, Value.__add__, rows))
    for row in code.range(0, rows):
        result = tile.row(row)[1]
        for at, count in code.spans(heads.value_width):
            result.store(at, outputs.load(row * value_width + at) / by_lane[row], count)


def _few_scores(code: Code, heads: Heads, rows: int, tile: _Tile, queries: Array, first: Value) -> Value:
    width = heads.key_width
    keys = [(tile.start + (first + nth).at_most(tile.end - 1)) * width for nth in range(code.lanes // rows)]
    totals = [[code.variable() for _ in range(rows)] for _ in keys]
    for at, count in code.spans(width):
        tile.values.prefetch((tile.start + first) * heads.value_width + at * len(keys), count * len(keys))
        parts = [queries.load(at + row * _padded(code, width)) for row in range(rows)]
        _add_outer_product(totals, [tile.keys.load(key + at, count)[0] for key in keys], parts)
    return sums([total.value for of_key in totals for total in of_key])


def _few_compressed_scores(code: Code, heads: Heads, rows: int, tile: _Tile, queries: Array, first: Value) -> Value:
    """The same sums, a key at a time, to fit in the registers. On plain rows this order is slower."""
    width, lanes, products = heads.key_width, code.lanes, code.scratch(code.lanes**2)
    query_parts = [[queries.load(at + row * width) for row in range(rows)] for at in range(0, width, lanes)]
    for nth in code.range(0, (tile.end - first).at_most(lanes // rows)):
        key, totals = tile.start + first + nth, [code.variable() for _ in range(rows)]
        tile.values.prefetch(key * heads.value_width, heads.value_width)
        for at in range(0, width, tile.keys.step):
            for piece, part in enumerate(tile.keys.load(key * width + at, tile.keys.step), at // lanes):
                _add_outer_product([totals], [part], query_parts[piece])
        for row, total in enumerate(totals):
            products.store((nth * rows + row) * lanes, total.value)
    return sums([products.load(nth * lanes) for nth in range(lanes)])


def write_many_rows(code: Code, heads: Heads, has_mask: bool) -> None:
    """Each lane is a row. A mask is [position, row], and applies on top of the causal mask."""
    tile, rows, lanes = _Tile(code, heads), many_rows(code.target), code.lanes
    mask = (code.arrays("mask", kind="i1")[0].of("i8"), code.integers("mask_stride")[0]) if has_mask else None
    key_width, value_width = _padded(code, heads.key_width), _padded(code, heads.value_width)
    queries, outputs = code.scratch(rows * key_width), code.scratch(rows * value_width)
    keys, values = code.scratch(_BLOCK * key_width), code.scratch(_BLOCK * value_width)
    scores, by_lane, halves, step = code.scratch(_BLOCK * rows), code.scratch(rows), (0, lanes), lanes // 2
    for row in code.range(0, rows):
        query, _, by_lane.of("i32")[row] = tile.row(row)
        for at in code.range(0, heads.key_width):
            queries[at * rows + row] = query[at] * heads.scale
    for at in code.range(0, rows * value_width, lanes):
        outputs.store(at, code.vector(0))
    softmaxes = [_Softmax(code) for _ in halves]
    for block, length in tile.blocks():
        start = tile.start + block
        for copy, cached, width in ((keys, tile.keys, heads.key_width), (values, tile.values, heads.value_width)):
            for key in code.range(0, length):
                for at, count in code.spans(width, cached.step):
                    for piece, part in enumerate(cached.load((start + key) * width + at, count)):
                        copy.store(key * _padded(code, width) + at + piece * lanes, part)
        tops = [code.variable(softmax.top.value) for softmax in softmaxes]
        for first in code.range(0, length, step):
            totals = [[code.variable() for _ in halves] for _ in range(step)]
            for at in code.range(0, heads.key_width):
                tile.keys.prefetch((start + first + _BLOCK) * heads.key_width + at * step, step)
                factors = [keys[(first + nth) * key_width + at] for nth in range(step)]
                _add_outer_product(totals, factors, [queries.load(at * rows + half) for half in halves])
            for nth, of_key in enumerate(totals):
                for half, total, top in zip(halves, of_key, tops, strict=True):
                    position = block + first + nth
                    masked = tile.masked(total.value, (by_lane.of("i32") + half).raw(lanes), position)
                    if mask:
                        allowed = mask[0] + position.at_most(tile.end - 1) * mask[1] + tile.first_row + half
                        masked = masked.where(allowed.raw(lanes) > 0, -math.inf)
                    scores.store((first + nth) * rows + half, masked)
                    top.value = top.value.at_least(masked)
        rescales = [softmax.update_max(top.value) for softmax, top in zip(softmaxes, tops, strict=True)]
        for at in code.range(0, length):
            for half, softmax in zip(halves, softmaxes, strict=True):
                softmax.exponentiate(scores, at * rows + half)
        for column in code.range(0, value_width, step):
            targets = [[outputs + (column + nth) * rows + half for half in halves] for nth in range(step)]
            totals = [[code.variable(p.load(0) * by) for p, by in zip(two, rescales, strict=True)] for two in targets]
            for at in code.range(0, length):
                tile.values.prefetch((start + _BLOCK) * heads.value_width + column * _BLOCK + at * step, step)
                factors = [values[at * value_width + column + nth] for nth in range(step)]
                _add_outer_product(totals, factors, [scores.load(at * rows + half) for half in halves])
            _store_all(targets, totals)
    for at in code.range(0, heads.value_width):
        for half, softmax in zip(halves, softmaxes, strict=True):
            outputs.store(at * rows + half, outputs.load(at * rows + half) / softmax.total.value)
    for row in code.range(0, tile.row_count):
        result = tile.row(row)[1]
        for at in code.range(0, heads.value_width):
            result[at] = outputs[at * rows + row]


def _add_outer_product(totals: list[list[Variable]], factors: list[Value], parts: list[Value]) -> None:
    for of_factor, factor in zip(totals, factors, strict=True):
        for total, part in zip(of_factor, parts, strict=True):
            total.add_product(part, factor)


def _store_all(targets: list[list[Array]], totals: list[list[Variable]]) -> None:
    for row_targets, row_totals in zip(targets, totals, strict=True):
        for target, total in zip(row_targets, row_totals, strict=True):
            target.store(0, total.value)


def write_store(code: Code, heads: Heads) -> None:
    """A task writes one token's keys and values to the KV cache."""
    position = code.arrays("cache_positions", kind="i64")[0][code.task]
    capacity, key_heads = code.integers("capacity", "key_heads")
    for name, width in (("key", heads.key_width), ("value", heads.value_width)):
        new, head_stride, token_stride = code.strided(name)
        cached = heads.cached(code, name)
        for head in code.range(0, key_heads):
            source = new + code.task * token_stride + head * head_stride
            for at, count in code.spans(width, cached.step):
                cached.store((head * capacity + position) * width + at, source + at, count)
