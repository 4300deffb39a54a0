"""A linear layer's matrix multiplication, which reads each weight once and accumulates in float32.

The weights are packed in panels of two vectors of outputs, input after input, so that a thread reads contiguous memory.
bfloat16 weights are packed in pairs of inputs, as the AVX-512 dot product takes them. The rows of activations are first
packed in tiles, each as [block of inputs, row, input].
"""

from devicemark.engine.cpu.kernels.code import Array, Code, Target, Variable
from devicemark.engine.cpu.kernels.maths import silu
from devicemark.engine.cpu.kernels.values import Value

BLOCK = 32
# A panel is multiplied by this many tiles while it is in the processor's cache.
TILES_PER_TASK = 8
_BYTES_AHEAD = 8192


def max_tile_height(target: Target) -> int:
    """The accumulators of such a tile fill three quarters of the registers."""
    return 12 if target.has_avx512 else 6


def write_pack_weights(code: Code, kind: str) -> None:
    """A task transposes one panel from [output, input] to [input, output]. A pair of bfloat16 moves as one i32."""
    [inputs], width, unit = code.integers("inputs"), 2 * code.lanes, "half" if kind == "half" else "i32"
    inputs = inputs // 2 if kind == "bfloat" else inputs
    source, target = (one.of(unit) + code.task * inputs * width for one in code.arrays("source", "target", kind=kind))
    for first in code.range(0, inputs, BLOCK // 2):
        for output in code.range(0, width):
            for at in range(BLOCK // 2):
                target[(first + at) * width + output] = source[output * inputs + first + at]


def write_pack_rows(code: Code, inputs: int, kind: str, gated: bool) -> None:
    """A task is a row. A `gated` row has two halves, and stands for silu(first) * second."""
    (source, workspace), (rows, height) = code.arrays("source", "workspace"), code.integers("rows", "height")
    source += code.task * (2 * inputs if gated else inputs)
    top = code.task // height * height
    packed = workspace.of(kind) + top * (inputs + -inputs % BLOCK) + (code.task - top) * BLOCK
    height = height.at_most(rows - top)
    for start, count in code.spans(inputs, BLOCK):
        for at in range(0, BLOCK, code.lanes):
            part = code.vector(0)
            if at < count:
                part = source.load(start + at, min(code.lanes, count - at))
                if gated:
                    part = silu(part) * source.load(start + at + inputs, min(code.lanes, count - at))
            packed.store(start * height + at, part)


def write_matmul(code: Code, weight_kind: str, row_kind: str) -> None:
    """A task is one of the `chosen` panels against up to TILES_PER_TASK tiles."""
    workspace, bias, result = code.arrays("workspace", "bias", "result")
    [weights], packed = code.arrays("weights", kind=weight_kind), workspace.of(row_kind)
    rows, height, inputs, panels = code.integers("rows", "height", "inputs", "panels")
    [chosen], [chosen_count] = code.arrays("chosen", kind="i64"), code.integers("chosen_count")
    width, panel = 2 * code.lanes, chosen[code.task % chosen_count]
    weights += panel * inputs * width
    first = code.task // chosen_count * height * TILES_PER_TASK
    end = rows.at_most(first + height * TILES_PER_TASK)
    tiles = (end - first + height - 1) // height
    # Each tile prefetches a part of the next panel, which keeps the memory bus busy.
    ahead = code.variable((inputs * width).where(tiles > 1, _BYTES_AHEAD // weights.item_bytes))
    prefetch_step = (tiles + 2 * width - 1) // tiles
    for top in code.range(first, end, height):
        for tile_rows in range(1, max_tile_height(code.target) + 1):
            with code.when(height.at_most(end - top).equals(tile_rows)):
                totals = [[code.variable() for _ in range(2)] for _ in range(tile_rows)]
                for block in code.range(0, inputs, BLOCK):
                    for pair in code.range(0, BLOCK, 2):
                        for at in range(0, 2 * width * weights.item_bytes, 64):
                            (weights + ahead.value + prefetch_step * at // (2 * width * weights.item_bytes)).prefetch()
                        ahead.value += prefetch_step
                        tile = packed + top * inputs + block * tile_rows + pair
                        _add_pair(code, totals, tile, weights + (block + pair) * width)
                for row, row_totals in enumerate(totals):
                    for half, total in enumerate(row_totals):
                        column = panel * width + half * code.lanes
                        result.store((top + row) * panels * width + column, total.value + bias.load(column))


def _add_pair(code: Code, totals: list[list[Variable]], tile: Array, weights: Array) -> None:
    """Adds the terms of two inputs to every accumulator."""
    lanes = code.lanes
    if tile.kind == "bfloat":
        columns = [(weights + half * 2 * lanes).raw(2 * lanes) for half in range(2)]
        for row, row_totals in enumerate(totals):
            pair = (tile + row * BLOCK).of("i32")[0].broadcast(lanes).bits_as("bfloat", 2 * lanes)
            for total, column in zip(row_totals, columns, strict=True):
                total.value = code.call("llvm.x86.avx512bf16.dpbf16ps.512", total.value, total.value, column, pair)
        return
    for nth in range(2):
        columns = [as_float32(weights, nth, half) for half in range(2)]
        for row, row_totals in enumerate(totals):
            activation = tile[row * BLOCK + nth].broadcast(lanes)
            for total, column in zip(row_totals, columns, strict=True):
                total.add_product(column, activation)


def as_float32(weights: Array, nth: int, half: int) -> Value:
    lanes = weights.code.lanes
    if weights.kind != "bfloat":
        return weights.load((2 * nth + half) * lanes)
    # With 16 registers, keeping the pairs for their second halves would push an accumulator out to memory.
    pairs = (weights.of("i32") + half * lanes).raw(lanes, volatile=not weights.code.target.has_avx512)
    return (pairs & -0x10000 if nth else pairs << 16).bits_as("float")
