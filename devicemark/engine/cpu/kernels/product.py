"""A linear layer's product, which reads each weight once and sums in float32.

The weights lie in panels of two vectors' worth of outputs, input after input, so that a thread reads one unbroken
stream. bfloat16 weights lie in pairs of inputs, as the processors that multiply them want. The rows of activations are
first arranged in tiles, each as [block of inputs, row, input].
"""

from devicemark.engine.cpu.kernels.code import Array, Code, Target, Variable
from devicemark.engine.cpu.kernels.maths import silu
from devicemark.engine.cpu.kernels.values import Value

BLOCK = 32
# So many tiles meet each panel in turn, while it is in the processor's cache.
TILES_PER_TASK = 8
_BYTES_AHEAD = 8192


def tallest_tile(target: Target) -> int:
    """Its sums fill three quarters of the registers."""
    return 12 if target.is_wide else 6


def write_lay_out(code: Code, kind: str) -> None:
    """A task turns one panel from [output, input] to [input, output]. A pair of bfloat16 moves as one i32."""
    source, target, inputs, width = code.array(kind), code.array(kind), code.number(), 2 * code.lanes
    source, target = source + code.task * inputs * width, target + code.task * inputs * width
    for first in code.range(0, inputs, BLOCK // 2):
        for output in code.range(0, width):
            for at in range(BLOCK // 2):
                target[(first + at) * width + output] = source[output * inputs + first + at]


def write_arrange(code: Code, inputs: int, kind: str, gated: bool) -> None:
    """A task is a row. A `gated` row has two halves, and stands for silu(first) * second."""
    source, stride, arranged, rows, height = code.array(), code.number(), code.array(kind), code.number(), code.number()
    source += code.task * stride
    top = code.task // height * height
    arranged += top * (inputs + -inputs % BLOCK) + (code.task - top) * BLOCK
    height = height.at_most(rows - top)
    for start, count in code.spans(inputs, BLOCK):
        for at in range(0, BLOCK, code.lanes):
            part = code.vector(0)
            if at < count:
                part = source.load(start + at, min(code.lanes, count - at))
                if gated:
                    part = silu(part) * source.load(start + at + inputs, min(code.lanes, count - at))
            arranged.store(start * height + at, part)


def write_product(code: Code, weight_kind: str, row_kind: str) -> None:
    """A task is one panel against up to TILES_PER_TASK tiles."""
    arranged, weights, bias, result = code.array(row_kind), code.array(weight_kind), code.array(), code.array()
    rows, height, inputs, panels = code.number(), code.number(), code.number(), code.number()
    width, panel = 2 * code.lanes, code.task % panels
    weights += panel * inputs * width
    first = code.task // panels * height * TILES_PER_TASK
    end = rows.at_most(first + height * TILES_PER_TASK)
    tiles = (end - first + height - 1) // height
    # Several tiles fetch a share each of the next panel, so that memory is busy all the while.
    ahead = code.variable((inputs * width).where(tiles > 1, _BYTES_AHEAD // weights.item_bytes))
    pace = (tiles + 2 * width - 1) // tiles
    for top in code.range(first, end, height):
        for tall in range(1, tallest_tile(code.target) + 1):
            with code.when(height.at_most(end - top).equals(tall)):
                totals = [[code.variable() for _ in range(2)] for _ in range(tall)]
                for block in code.range(0, inputs, BLOCK):
                    for pair in code.range(0, BLOCK, 2):
                        for at in range(0, 2 * width * weights.item_bytes, 64):
                            (weights + ahead.value + pace * at // (2 * width * weights.item_bytes)).prefetch()
                        ahead.value += pace
                        tile = arranged + top * inputs + block * tall + pair
                        _add_pair(code, totals, tile, weights + (block + pair) * width)
                for row, row_totals in enumerate(totals):
                    for half, total in enumerate(row_totals):
                        column = panel * width + half * code.lanes
                        result.store((top + row) * panels * width + column, total.value + bias.load(column))


def _add_pair(code: Code, totals: list[list[Variable]], tile: Array, weights: Array) -> None:
    """Two inputs' terms of every sum."""
    lanes = code.lanes
    if tile.kind == "bfloat":
        columns = [(weights + half * 2 * lanes).raw(2 * lanes) for half in range(2)]
        for row, row_totals in enumerate(totals):
            pair = (tile + row * BLOCK).of("i32")[0].spread(lanes).bits_as("bfloat", 2 * lanes)
            for total, column in zip(row_totals, columns, strict=True):
                total.value = code.call("llvm.x86.avx512bf16.dpbf16ps.512", total.value, total.value, column, pair)
        return
    for nth in range(2):
        columns = [_widened(weights, nth, half) for half in range(2)]
        for row, row_totals in enumerate(totals):
            activation = tile[row * BLOCK + nth].spread(lanes)
            for total, column in zip(row_totals, columns, strict=True):
                total.add_product(column, activation)


def _widened(weights: Array, nth: int, half: int) -> Value:
    lanes = weights.code.lanes
    if weights.kind != "bfloat":
        return weights.load((2 * nth + half) * lanes)
    pairs = (weights.of("i32") + half * lanes).raw(lanes)
    return (pairs & -0x10000 if nth else pairs << 16).bits_as("float")
