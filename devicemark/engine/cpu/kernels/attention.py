"""Attention straight on the cache, a block of positions at a time, with a running softmax in float32.

A row is one query head of one token, and a task is a tile of the rows that share a key head. `write_few_rows` is for
decoding, which is bound by reading the cache. `write_many_rows` is for prompts and long drafts.
"""

import math
from dataclasses import dataclass

from devicemark.engine.cpu.kernels.code import Array, Code, Target, Variable
from devicemark.engine.cpu.kernels.maths import exp, fold, sums
from devicemark.engine.cpu.kernels.values import Value

_BLOCK = 32
# Finite, so that a row which has seen no key yet subtracts no infinity from another.
_LOWEST_SCORE = -1e30


@dataclass(frozen=True)
class Heads:
    group: int
    key_width: int
    value_width: int
    scale: float
    cache_kind: str

    @property
    def few_rows(self) -> int:
        return min(4, 1 << (self.group - 1).bit_length())


def many_rows(target: Target) -> int:
    return 2 * target.lanes


class _Tile:
    def __init__(self, code: Code, heads: Heads) -> None:
        self._code, self._heads = code, heads
        table, tiles = code.array("i64"), code.number()
        self._queries, self._head_stride, self._token_stride = code.array(), code.number(), code.number()
        keys, values, places = code.array(heads.cache_kind), code.array(heads.cache_kind), code.number()
        self._result, self._query_heads, self._window = code.array(), code.number(), code.number()
        self._head = code.task // tiles
        entry = table + code.task % tiles * 5
        self._offset, self._position, start, self.first_row, self._last_row = (entry[nth] for nth in range(5))
        self.keys = keys + (self._head * places + start) * heads.key_width
        self.values = values + (self._head * places + start) * heads.value_width
        self.begin = (self._position + self.first_row // heads.group - self._window + 1).at_least(0)
        self.end = self._position + self._last_row // heads.group + 1
        self.row_count = self._last_row - self.first_row + 1

    def row(self, nth: Value) -> tuple[Array, Array, Value]:
        """Its query, its result and its position. The rows past the tile's last repeat that one."""
        row, group = (self.first_row + nth).at_most(self._last_row), self._heads.group
        token, head = self._offset + row // group, self._head * group + row % group
        query = self._queries + token * self._token_stride + head * self._head_stride
        result = self._result + (token * self._query_heads + head) * self._heads.value_width
        return query, result, (self._position + row // group).cast("trunc", "i32")

    def masked(self, scores: Value, row_positions: Value, key_position: Value) -> Value:
        distance = row_positions - key_position.cast("trunc", "i32")
        return scores.where((distance > -1) & (distance < self._window.cast("trunc", "i32")), -math.inf)


class _Softmax:
    """The greatest score so far and the sum of the weights, for a vector of rows."""

    def __init__(self, code: Code) -> None:
        self.top, self.total = code.variable(code.vector(_LOWEST_SCORE)), code.variable()

    def raise_top(self, top: Value) -> Value:
        """Returns the factor by which all earlier weights shrink."""
        shrink = exp(self.top.value - top)
        self.top.value, self.total.value = top, self.total.value * shrink
        return shrink

    def weigh(self, scores: Array, at: Value) -> None:
        weights = exp(scores.load(at) - self.top.value)
        scores.store(at, weights)
        self.total.value += weights


def _padded(code: Code, width: int) -> int:
    return width + -width % code.lanes


def write_few_rows(code: Code, heads: Heads) -> None:
    """Vectors run along a head's width. A vector of scores is [position, row].

    A block's values are fetched while its keys are read, and the next block's keys while its values are.
    """
    tile, rows, lanes = _Tile(code, heads), heads.few_rows, code.lanes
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
    positions, softmax = by_lane.of("i32").raw(lanes), _Softmax(code)
    for block in code.range(tile.begin, tile.end, _BLOCK):
        length, top = (tile.end - block).at_most(_BLOCK), code.variable(softmax.top.value)
        for at in code.range(0, length, lanes // rows):
            found = tile.masked(_few_scores(code, heads, tile, queries, block + at), positions, block + at)
            scores.store(at * rows, found)
            top.value = top.value.at_least(found)
        by_lane.store(0, softmax.raise_top(fold(top.value, Value.at_least, rows)))
        for at in code.range(0, length * rows, lanes):
            softmax.weigh(scores, at)
        values, next_keys = tile.values + block * heads.value_width, tile.keys + (block + _BLOCK) * heads.key_width
        for column, count in code.spans(heads.value_width, lanes * min(8, lanes // rows)):
            pieces = code.pieces(count)
            places = [[outputs + column + row * value_width + at for at, _ in pieces] for row in range(rows)]
            totals = [[code.variable(place.load(0) * by_lane[row]) for place in places[row]] for row in range(rows)]
            for at in code.range(0, length):
                (next_keys + column * _BLOCK + at * count).prefetch(count)
                parts = [values.load(at * heads.value_width + column + start, size) for start, size in pieces]
                _add_outer_product(totals, [scores[at * rows + row] for row in range(rows)], parts)
            _store_all(places, totals)
    by_lane.store(0, fold(softmax.total.value, Value.__add__, rows))
    for row in code.range(0, rows):
        result = tile.row(row)[1]
        for at, count in code.spans(heads.value_width):
            result.store(at, outputs.load(row * value_width + at) / by_lane[row], count)


def _few_scores(code: Code, heads: Heads, tile: _Tile, queries: Array, first: Value) -> Value:
    rows, width = heads.few_rows, heads.key_width
    keys = [tile.keys + (first + nth).at_most(tile.end - 1) * width for nth in range(code.lanes // rows)]
    totals = [[code.variable() for _ in range(rows)] for _ in keys]
    for at, count in code.spans(width):
        (tile.values + first * heads.value_width + at * len(keys)).prefetch(count * len(keys))
        parts = [queries.load(at + row * _padded(code, width)) for row in range(rows)]
        _add_outer_product(totals, [key.load(at, count) for key in keys], parts)
    return sums([total.value for of_key in totals for total in of_key])


def write_many_rows(code: Code, heads: Heads, has_mask: bool) -> None:
    """Each lane is a row. A mask is bytes, as [position, row], and hides keys that would otherwise be seen."""
    tile, rows, lanes = _Tile(code, heads), many_rows(code.target), code.lanes
    mask = (code.array("i8"), code.number()) if has_mask else None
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
    for block in code.range(tile.begin, tile.end, _BLOCK):
        length = (tile.end - block).at_most(_BLOCK)
        for copy, held, width in ((keys, tile.keys, heads.key_width), (values, tile.values, heads.value_width)):
            for place in code.range(0, length):
                for at, count in code.spans(width):
                    copy.store(place * _padded(code, width) + at, held.load((block + place) * width + at, count))
        tops = [code.variable(softmax.top.value) for softmax in softmaxes]
        for first in code.range(0, length, step):
            totals = [[code.variable() for _ in halves] for _ in range(step)]
            for at in code.range(0, heads.key_width):
                (tile.keys + (block + first + _BLOCK) * heads.key_width + at * step).prefetch()
                factors = [keys[(first + nth) * key_width + at] for nth in range(step)]
                _add_outer_product(totals, factors, [queries.load(at * rows + half) for half in halves])
            for nth, of_key in enumerate(totals):
                for half, total, top in zip(halves, of_key, tops, strict=True):
                    position = block + first + nth
                    found = tile.masked(total.value, (by_lane.of("i32") + half).raw(lanes), position)
                    if mask:
                        seen = mask[0] + position.at_most(tile.end - 1) * mask[1] + tile.first_row + half
                        found = found.where(seen.raw(lanes) > 0, -math.inf)
                    scores.store((first + nth) * rows + half, found)
                    top.value = top.value.at_least(found)
        shrinks = [softmax.raise_top(top.value) for softmax, top in zip(softmaxes, tops, strict=True)]
        for at in code.range(0, length):
            for half, softmax in zip(halves, softmaxes, strict=True):
                softmax.weigh(scores, at * rows + half)
        for column in code.range(0, value_width, step):
            places = [[outputs + (column + nth) * rows + half for half in halves] for nth in range(step)]
            totals = [[code.variable(p.load(0) * by) for p, by in zip(pair, shrinks, strict=True)] for pair in places]
            for at in code.range(0, length):
                (tile.values + (block + _BLOCK) * heads.value_width + column * _BLOCK + at * step).prefetch()
                factors = [values[at * value_width + column + nth] for nth in range(step)]
                _add_outer_product(totals, factors, [scores.load(at * rows + half) for half in halves])
            _store_all(places, totals)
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


def _store_all(places: list[list[Array]], totals: list[list[Variable]]) -> None:
    for some_places, some_totals in zip(places, totals, strict=True):
        for place, total in zip(some_places, some_totals, strict=True):
            place.store(0, total.value)


def write_store(code: Code, heads: Heads) -> None:
    """A task puts one token's keys and values in the cache."""
    place, places, count = code.array("i64")[code.task], code.number(), code.number()
    for width in (heads.key_width, heads.value_width):
        new, head_stride, token_stride, held = code.array(), code.number(), code.number(), code.array(heads.cache_kind)
        for head in code.range(0, count):
            for at, size in code.spans(width):
                part = new.load(code.task * token_stride + head * head_stride + at, size)
                held.store((head * places + place) * width + at, part, size)
