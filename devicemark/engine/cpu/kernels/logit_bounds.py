"""The kernels that make an 8-bit copy of the output layer, and bound the logits with it. x86 only.

The copy has the panels of `matmul`, and keeps each output's weights for a group of inputs together.
"""

from devicemark.engine.cpu.kernels.code import Array, Code, Target, Variable
from devicemark.engine.cpu.kernels.maths import ROUNDER, fold
from devicemark.engine.cpu.kernels.matmul import as_float32
from devicemark.engine.cpu.kernels.values import Value

WEIGHT_LEVELS = 127
# Added to each weight, since the processor multiplies unsigned bytes by signed ones.
WEIGHT_OFFSET = 128
_TILE_ROWS = 6


def multiplies_bytes(target: Target) -> bool:
    """Whether a row is rounded to 8 bits, for twice the speed of 16."""
    return "+avx512vnni" in target.features


def _group_inputs(target: Target) -> int:
    """As many as fill 32 bits of a row."""
    return 4 if multiplies_bytes(target) else 2


def write_quantize(code: Code, kind: str) -> None:
    """A task is a panel, whose weights are taken as (weight - `mean`) * `factors`.

    For each output it also gives the scale, and the squared norms of its weights and errors.
    """
    [inputs], width, group = code.integers("inputs"), 2 * code.lanes, _group_inputs(code.target)
    weights = code.arrays("weights", kind=kind)[0] + code.task * inputs * width
    quantized = code.arrays("quantized", kind="i8")[0] + code.task * inputs * width
    scales, squares, errors = (one + code.task * width for one in code.arrays("scales", "squares", "errors"))
    mean, factors = code.arrays("mean", "factors")

    def weight_at(first: Value, nth: int, half: int) -> Value:
        stored = as_float32(weights + (first + nth // 2 * 2) * width, nth % 2, half)
        return (stored - mean[first + nth]) * factors[first + nth]

    for half in range(2):
        top, square, error = code.variable(code.vector(1e-30)), code.variable(), code.variable()
        for at in code.range(0, inputs, group):
            for weight in (weight_at(at, nth, half) for nth in range(group)):
                top.value = top.value.at_least(weight.apply("fabs"))
                square.add_product(weight, weight)
        scale, inverse = top.value / WEIGHT_LEVELS, code.vector(WEIGHT_LEVELS) / top.value
        for at in code.range(0, inputs, group):
            items = code.constant("i32", 0, code.lanes)
            for nth in range(group):
                weight = weight_at(at, nth, half)
                rounded = weight.fma(inverse, ROUNDER)
                rest = (rounded - ROUNDER).fma(scale * -1, weight)
                error.add_product(rest, rest)
                items |= ((rounded.bits_as("i32") + WEIGHT_OFFSET) & 0xFF) << 8 * nth
            quantized[at * width + half * group * code.lanes] = items if group == 4 else items.cast("trunc", "i16")
        for target, value in ((scales, scale), (squares, square.value), (errors, error.value)):
            target.store(half * code.lanes, value)


def write_bounds(code: Code) -> None:
    """A task is a panel. For each row it gives the largest of its logits' `estimates`, and of their upper `bounds`.

    A row's sums start at its `starts`, which cancels the weights' offset. They may wrap around on the way.
    """
    inputs, rows, panels = code.integers("inputs", "rows", "panels")
    lanes, group = code.lanes, _group_inputs(code.target)
    [quantized], [starts] = code.arrays("quantized", kind="i8"), code.arrays("starts", kind="i64")
    [activations] = code.arrays("activations", kind="i8" if multiplies_bytes(code.target) else "i16")
    scales, slacks, sizes = (one + code.task * 2 * lanes for one in code.arrays("scales", "slacks", "sizes"))
    (steps, norms, residuals), results = code.arrays("steps", "norms", "residuals"), code.arrays("estimates", "bounds")
    size, tiles, group_bytes = inputs * 2 * lanes, (rows + _TILE_ROWS - 1) // _TILE_ROWS, group * 2 * lanes
    quantized += code.task * size
    # Each tile prefetches a part of the next panel.
    ahead, prefetch_step = code.variable(size), (tiles + group_bytes - 1) // tiles
    for top in code.range(0, rows, _TILE_ROWS):
        for height in range(1, _TILE_ROWS + 1):
            with code.when((rows - top).at_most(_TILE_ROWS).equals(height)):
                firsts = [starts[top + row].cast("trunc", "i32").broadcast(lanes) for row in range(height)]
                totals = [[code.variable(first) for _ in range(2)] for first in firsts]
                for at in code.range(0, inputs, group):
                    (quantized + ahead.value).prefetch(group_bytes)
                    ahead.value += prefetch_step
                    _add_group(totals, activations + top * inputs + at, inputs, quantized + at * 2 * lanes)
                for row, row_totals in enumerate(totals):
                    halves = []
                    for left, total in zip((0, lanes), row_totals, strict=True):
                        estimate = total.value.cast("sitofp", "float") * scales.load(left) * steps[top + row]
                        slack = slacks.load(left).fma(norms[top + row], sizes.load(left) * residuals[top + row])
                        halves.append((estimate, estimate + slack))
                    for result, first, second in zip(results, *halves, strict=True):
                        result.store((top + row) * panels + code.task, fold(first.at_least(second), Value.at_least), 1)


def _add_group(totals: list[list[Variable]], activations: Array, inputs: Value, weights: Array) -> None:
    """Adds the terms of a group of inputs to every accumulator."""
    code, lanes = weights.code, weights.code.lanes
    count, is_bytes = _group_inputs(code.target) * lanes, multiplies_bytes(code.target)
    multiply_pairs = "llvm.x86.avx512.pmaddw.d.512" if code.target.has_avx512 else "llvm.x86.avx2.pmadd.wd"
    columns = [(weights + half * count).raw(count) for half in range(2)]
    columns = [column.bits_as("i32", lanes) if is_bytes else column.cast("zext", "i16") for column in columns]
    for row, row_totals in enumerate(totals):
        group = (activations + inputs * row).of("i32")[0].broadcast(lanes)
        for total, column in zip(row_totals, columns, strict=True):
            if is_bytes:
                total.value = code.call("llvm.x86.avx512.vpdpbusd.512", total.value, total.value, column, group)
            else:
                total.value += code.call(multiply_pairs, total.value, column, group.bits_as("i16", count))
