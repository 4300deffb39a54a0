"""Lossless compression of bfloat16 weights to 12 bits, for AVX-512.

A weight's high byte is its sign and most of its exponent, and a layer has few different ones. Each is stored as a 4-bit
index into a table. A group is two pairs of inputs in one of `matmul`'s panels: 64 low bytes for each pair, and then
64 bytes of indices. An outlier, whose high byte is not in the table, is stored as zero here and in full elsewhere.
"""

from devicemark.engine.cpu.kernels.code import Array, Code
from devicemark.engine.cpu.kernels.values import Value

TABLE_SIZE, GROUP_INPUTS = 16, 4
# The weights of a panel's pair of inputs, which are also the bytes of a vector.
PAIR_WEIGHTS = 64
GROUP_BYTES = 3 * PAIR_WEIGHTS
# The order in which two vectors of bytes are interleaved by one instruction for each half of the pair.
_HALVES = [[at // 8 * 16 + 8 * half + at % 8 for at in range(PAIR_WEIGHTS // 2)] for half in range(2)]
_ORDER = [(_HALVES[0] + _HALVES[1]).index(at) for at in range(PAIR_WEIGHTS)]


def write_compress(code: Code) -> None:
    """A task is a panel. It leaves only the outliers in `panels`, and marks the pairs that have any.

    The table must start with zero.
    """
    [groups], [panels] = code.integers("groups"), code.arrays("panels", kind="bfloat")
    (table, target), [has_outliers] = code.arrays("table", "target", kind="i8"), code.arrays("has_outliers", kind="i1")
    for group in code.range(code.task * groups, (code.task + 1) * groups):
        indices = []
        for nth in range(2):
            pair = (panels + (group * 2 + nth) * PAIR_WEIGHTS).of("i16")
            weights = pair.raw(PAIR_WEIGHTS)
            high, index = (weights >> 8).cast("trunc", "i8"), code.constant("i8", 0, PAIR_WEIGHTS)
            for entry in range(1, TABLE_SIZE):
                index = code.constant("i8", entry).broadcast(PAIR_WEIGHTS).where(high.equals(table[entry]), index)
            kept = weights.where(_looked_up(table, index).equals(high), 0)
            pair[0] = outliers = weights - kept
            is_clean = outliers.equals(0).bits_as("i64", 0).equals(-1)
            has_outliers.of("i8")[group * 2 + nth] = code.constant("i8", 0).where(is_clean, 1)
            target[group * GROUP_BYTES + nth * PAIR_WEIGHTS] = kept.cast("trunc", "i8").shuffle(_ORDER)
            indices.append(index.shuffle(_ORDER))
        target[group * GROUP_BYTES + 2 * PAIR_WEIGHTS] = indices[0] + (indices[1] << 4)


def decompressed(group: Array, table: Array, nth: int) -> list[Value]:
    """The two vectors of bfloat16 of the group's `nth` pair."""
    low, indices = (group + nth * PAIR_WEIGHTS).raw(PAIR_WEIGHTS), (group + 2 * PAIR_WEIGHTS).raw(PAIR_WEIGHTS)
    high = _looked_up(table, indices >> 4 if nth else indices & 15)
    orders = [[at + byte * PAIR_WEIGHTS for at in half for byte in range(2)] for half in _HALVES]
    return [low.shuffle(order, high).bits_as("bfloat", PAIR_WEIGHTS // 2) for order in orders]


def _looked_up(table: Array, indices: Value) -> Value:
    repeated = table.raw(TABLE_SIZE).shuffle([at % TABLE_SIZE for at in range(PAIR_WEIGHTS)])
    return table.code.call("llvm.x86.avx512.pshuf.b.512", repeated, repeated, indices)
