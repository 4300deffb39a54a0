"""Upper bounds on the logits, from an 8-bit copy of the output layer. x86 only.

The copy has the panels of `matmul`, and each of its 16-bit items holds one output's weights for a pair of inputs.
"""

from devicemark.engine.cpu.kernels.code import Array, Code, Variable
from devicemark.engine.cpu.kernels.maths import ROUNDER, fold
from devicemark.engine.cpu.kernels.matmul import as_float32
from devicemark.engine.cpu.kernels.values import Value

WEIGHT_LEVELS = 127
_TILE_ROWS = 6


def write_quantize(code: Code, kind: str) -> None:
    """A task is a panel. For each output it also gives the scale, and the squared norms of its weights and errors."""
    [inputs], width = code.integers("inputs"), 2 * code.lanes
    weights = code.arrays("weights", kind=kind)[0] + code.task * inputs * width
    quantized = code.arrays("quantized", kind="i16")[0] + code.task * inputs * code.lanes
    scales, squares, errors = (one + code.task * width for one in code.arrays("scales", "squares", "errors"))
    for half in range(2):
        top, square, error = code.variable(code.vector(1e-30)), code.variable(), code.variable()
        for pair in code.range(0, inputs, 2):
            for weight in (as_float32(weights + pair * width, nth, half) for nth in range(2)):
                top.value = top.value.at_least(weight.apply("fabs"))
                square.add_product(weight, weight)
        scale, inverse = top.value / WEIGHT_LEVELS, code.vector(WEIGHT_LEVELS) / top.value
        for pair in code.range(0, inputs, 2):
            bytes_ = []
            for weight in (as_float32(weights + pair * width, nth, half) for nth in range(2)):
                rounded = weight.fma(inverse, ROUNDER)
                rest = (rounded - ROUNDER).fma(scale * -1, weight)
                error.add_product(rest, rest)
                bytes_.append(rounded.bits_as("i32") & 0xFF)
            quantized[pair * code.lanes + half * code.lanes] = (bytes_[0] + (bytes_[1] << 8)).cast("trunc", "i16")
        for target, value in ((scales, scale), (squares, square.value), (errors, error.value)):
            target.store(half * code.lanes, value)


def write_bounds(code: Code) -> None:
    """A task is a panel. For each row it gives the most that any of the panel's logits can be."""
    inputs, rows, panels = code.integers("inputs", "rows", "panels")
    (quantized, activations), lanes = code.arrays("quantized", "activations", kind="i16"), code.lanes
    scales, slacks, steps, norms, result = code.arrays("scales", "slacks", "steps", "norms", "result")
    size, tiles = inputs * lanes, (rows + _TILE_ROWS - 1) // _TILE_ROWS
    quantized += code.task * size
    # Each tile prefetches a part of the next panel.
    ahead, prefetch_step = code.variable(size), (tiles + 2 * lanes - 1) // tiles
    for top in code.range(0, rows, _TILE_ROWS):
        for height in range(1, _TILE_ROWS + 1):
            with code.when((rows - top).at_most(_TILE_ROWS).equals(height)):
                totals = [[code.variable(code.constant("i32", 0, lanes)) for _ in range(2)] for _ in range(height)]
                for pair in code.range(0, inputs, 2):
                    (quantized + ahead.value).prefetch()
                    ahead.value += prefetch_step
                    _add_pair(totals, activations + top * inputs + pair, inputs, quantized + pair * lanes)
                for row, row_totals in enumerate(totals):
                    bounds = []
                    for half, total in enumerate(row_totals):
                        at = (code.task * 2 + half) * lanes
                        estimate = total.value.cast("sitofp", "float") * scales.load(at) * steps[top + row]
                        bounds.append(slacks.load(at).fma(norms[top + row], estimate))
                    highest = fold(bounds[0].at_least(bounds[1]), Value.at_least)
                    result.store((top + row) * panels + code.task, highest, 1)


def _add_pair(totals: list[list[Variable]], activations: Array, inputs: Value, weights: Array) -> None:
    """Adds the terms of two inputs to every accumulator."""
    code, lanes = weights.code, weights.code.lanes
    multiply_pairs = "llvm.x86.avx512.pmaddw.d.512" if lanes == 16 else "llvm.x86.avx2.pmadd.wd"
    columns = [(weights + half * lanes).of("i8").raw(2 * lanes).cast("sext", "i16") for half in range(2)]
    for row, row_totals in enumerate(totals):
        both = (activations + inputs * row).of("i32")[0].broadcast(lanes).bits_as("i16", 2 * lanes)
        for total, column in zip(row_totals, columns, strict=True):
            total.value += code.call(multiply_pairs, total.value, column, both)
