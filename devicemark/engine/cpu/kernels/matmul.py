"""A linear layer's matrix multiplication, which reads each weight once and accumulates in float32.

The weights are packed in panels of two vectors of outputs, input after input, so that a thread reads contiguous memory.
bfloat16 weights are packed in pairs of inputs, as the AVX-512 dot product takes them. The rows of activations are first
packed in tiles, each as [block of inputs, row, input].
"""

from devicemark.engine.cpu.kernels import compression
from devicemark.engine.cpu.kernels.code import LINE_BYTES, Array, Code, Target, Variable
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


class _Panel:
    """A task's weights. They are read a group of inputs at a time."""

    group_inputs = 2

    def __init__(self, code: Code, kind: str, panel: Value, inputs: Value) -> None:
        [weights] = code.arrays("weights", kind=kind)
        self.group_bytes = self.group_inputs * 2 * code.lanes * weights.item_bytes
        self.bytes = inputs // self.group_inputs * self.group_bytes
        self.start, self._kind = weights.of("i8") + panel * self.bytes, kind

    def add_group(self, totals: list[list[Variable]], tile: Array, group: Array) -> None:
        _add_pair(totals, tile, group.of(self._kind))

    def add_outliers(self, totals: list[list[Variable]], tile: Array) -> None:
        """Only compressed weights have any."""


class _CompressedPanel:
    """The same for compressed weights. Their outliers are further pairs of inputs, with zeros for the rest."""

    group_inputs, group_bytes = compression.GROUP_INPUTS, compression.GROUP_BYTES

    def __init__(self, code: Code, kind: str, panel: Value, inputs: Value) -> None:
        weights, self._table = code.arrays("weights", "table", kind="i8")
        [self._outliers] = code.arrays("outliers", kind=kind)
        self._inputs, firsts = code.arrays("outlier_inputs", "first_outliers", kind="i64")
        self.bytes = inputs // self.group_inputs * self.group_bytes
        self.start, self._first, self._end = weights + panel * self.bytes, firsts[panel], firsts[panel + 1]
        for at in code.range(self._first, self._end):
            (self._inputs + at).prefetch()
            (self._outliers + at * compression.PAIR_WEIGHTS).prefetch(compression.PAIR_WEIGHTS)

    def add_group(self, totals: list[list[Variable]], tile: Array, group: Array) -> None:
        for nth in range(2):
            _add_bfloat16_pair(totals, tile + 2 * nth, compression.decompressed(group, self._table, nth))

    def add_outliers(self, totals: list[list[Variable]], tile: Array) -> None:
        for at in tile.code.range(self._first, self._end):
            first = self._inputs[at]
            pair = tile + first // BLOCK * (BLOCK * len(totals)) + first % BLOCK
            _add_pair(totals, pair, self._outliers + at * compression.PAIR_WEIGHTS)


def write_matmul(code: Code, weight_kind: str, row_kind: str, is_compressed: bool) -> None:
    """A task is one of the `chosen` panels against up to TILES_PER_TASK tiles. The result has only those panels."""
    workspace, bias, result = code.arrays("workspace", "bias", "result")
    rows, height, inputs, chosen_count = code.integers("rows", "height", "inputs", "chosen_count")
    width, nth = 2 * code.lanes, code.task % chosen_count
    index = code.arrays("chosen", kind="i64")[0][nth]
    arguments = code, weight_kind, index, inputs
    panel = _CompressedPanel(*arguments) if is_compressed else _Panel(*arguments)
    first = code.task // chosen_count * height * TILES_PER_TASK
    end = rows.at_most(first + height * TILES_PER_TASK)
    tiles = (end - first + height - 1) // height
    # Each tile prefetches a part of the next panel, which keeps the memory bus busy.
    ahead = code.variable(panel.bytes.where(tiles > 1, _BYTES_AHEAD))
    prefetch_step = (tiles + panel.group_bytes - 1) // tiles
    for top in code.range(first, end, height):
        tile = workspace.of(row_kind) + top * inputs
        for tile_rows in range(1, max_tile_height(code.target) + 1):
            with code.when(height.at_most(end - top).equals(tile_rows)):
                totals = [[code.variable() for _ in range(2)] for _ in range(tile_rows)]
                for block in code.range(0, inputs, BLOCK):
                    for at in code.range(0, BLOCK, panel.group_inputs):
                        for line in range(0, panel.group_bytes, LINE_BYTES):
                            (panel.start + ahead.value + prefetch_step * line // panel.group_bytes).prefetch()
                        ahead.value += prefetch_step
                        group = panel.start + (block + at) * (panel.group_bytes // panel.group_inputs)
                        panel.add_group(totals, tile + block * tile_rows + at, group)
                panel.add_outliers(totals, tile)
                for row, row_totals in enumerate(totals):
                    for half, total in enumerate(row_totals):
                        biased = total.value + bias.load(index * width + half * code.lanes)
                        result.store(((top + row) * chosen_count + nth) * width + half * code.lanes, biased)


def _add_bfloat16_pair(totals: list[list[Variable]], tile: Array, columns: list[Value]) -> None:
    code = tile.code
    for row, row_totals in enumerate(totals):
        pair = (tile + row * BLOCK).of("i32")[0].broadcast(code.lanes).bits_as("bfloat", 2 * code.lanes)
        for total, column in zip(row_totals, columns, strict=True):
            total.value = code.call("llvm.x86.avx512bf16.dpbf16ps.512", total.value, total.value, column, pair)


def _add_pair(totals: list[list[Variable]], tile: Array, weights: Array) -> None:
    """Adds the terms of two inputs to every accumulator."""
    lanes = tile.code.lanes
    if tile.kind == "bfloat":
        _add_bfloat16_pair(totals, tile, [(weights + half * 2 * lanes).raw(2 * lanes) for half in range(2)])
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
