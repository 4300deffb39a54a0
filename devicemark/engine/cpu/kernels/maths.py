"""Vector functions, accurate to float32 precision. All of them propagate NaN."""

import math
from collections.abc import Callable

from devicemark.engine.cpu.kernels.code import Array, Code
from devicemark.engine.cpu.kernels.values import Value

_MIN_EXPONENT, _MAX_EXPONENT = -87.0, 88.0
# Adding this rounds a small float to a whole number, and leaves that number in the low bits.
ROUNDER = 1.5 * 2**23
# The leading part of ln 2 has so few bits that its multiples are exact.
_LN2_HEAD = 355 / 512


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    result = x.listing.constant("float", coefficients[-1], x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def exp(x: Value) -> Value:
    bounded = x.at_least(_MIN_EXPONENT).at_most(_MAX_EXPONENT)
    rounded = bounded.fma(1 / math.log(2), ROUNDER)
    doublings = rounded - ROUNDER
    rest = doublings.fma(_LN2_HEAD - math.log(2), doublings.fma(-_LN2_HEAD, bounded))
    power = ((rounded.bits_as("i32") + 127) << 23).bits_as("float")
    result = _polynomial(rest, [1 / math.factorial(n) for n in range(8)]) * power
    return x.listing.constant("float", 0, x.lanes).where(x < _MIN_EXPONENT, result)


def reciprocal(x: Value) -> Value:
    return x.listing.constant("float", 1, x.lanes) / x


def sigmoid(x: Value) -> Value:
    return reciprocal(exp(x * -1) + 1)


def silu(x: Value) -> Value:
    return x / (exp(x * -1) + 1)


def softplus(x: Value) -> Value:
    """max(x, 0) + ln(1 + y) for y = exp(-|x|), by the series of 2 atanh(y / (2 + y))."""
    small = exp(x.apply("fabs") * -1)
    ratio = small / (small + 2)
    return ratio.fma(_polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(8)]), x.at_least(0))


def fold(vector: Value, combine: Callable[[Value, Value], Value], period: int = 1) -> Value:
    """Each lane becomes the combination of all the lanes that lie a multiple of `period` from it."""
    while period < vector.lanes:
        vector = combine(vector, vector.shuffle([lane ^ period for lane in range(vector.lanes)]))
        period *= 2
    return vector


def sums(vectors: list[Value]) -> Value:
    """Lane n of the result is the sum of vector n. There are as many vectors as lanes."""
    lanes = half = len(vectors)
    while half := half // 2:
        own = [lane + lanes if lane & half else lane for lane in range(lanes)]
        across = [(lane ^ half) + lanes if lane & half else lane ^ half for lane in range(lanes)]
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [first.shuffle(own, second) + first.shuffle(across, second) for first, second in pairs]
    return vectors[0]


def inverse_norm(code: Code, row: Array, width: int, divisor: float, epsilon: float) -> Value:
    """1 / sqrt(the sum of the row's squares / divisor + epsilon), in every lane."""
    squares = code.variable()
    for at, count in code.spans(width):
        part = row.load(at, count)
        squares.add_product(part, part)
    return reciprocal((fold(squares.value, Value.__add__) / divisor + epsilon).apply("sqrt"))
