"""How the kernels keep a layer's keys or its values. A row is one head at one position.

On AVX-512, bfloat16 rows can be compressed without loss, in groups of four vectors. A group's numbers nearly always
span under 16 powers of two, so once a base is subtracted, four bits of each exponent are zero. The first three vectors
keep the fourth in those spare bits. Where they are not all zero, they go to an overflow vector, and the base is odd.
"""

from functools import reduce

from devicemark.engine.cpu.kernels.code import Array, Code
from devicemark.engine.cpu.kernels.values import Value

# A compressed cache's tensors, as the ends of the kernels' parameter names.
PARTS = ["cache", "overflow", "bases"]
_VECTOR = 32
GROUP = 4 * _VECTOR
_SPARE_SHIFT = 11
_SPARE = 15 << _SPARE_SHIFT
_GROUPS_AHEAD = 64


def compressed_widths(width: int) -> list[int]:
    """Of each of PARTS, in 16-bit items."""
    return [width // GROUP * items for items in (3 * _VECTOR, _VECTOR, 1)]


class Rows:
    """The rows of the parameter `name`, as they are. An index is a row times the width, plus a column."""

    def __init__(self, code: Code, name: str, kind: str) -> None:
        [self._rows], self.step = code.arrays(f"{name}_cache", kind=kind), code.lanes

    def store(self, at: Value, floats: Array, count: int) -> None:
        """Up to `step` items."""
        self._rows.store(at, floats.load(0, count), count)

    def load(self, at: Value, count: int, end: Value) -> list[Value]:
        """As vectors of float32. It may look ahead, but not as far as `end`."""
        return [self._rows.load(at + start, size) for start, size in self._rows.code.pieces(count)]

    def prefetch(self, at: Value, count: int) -> None:
        (self._rows + at).prefetch(count)


class CompressedRows:
    """The same for compressed rows, which are stored and loaded a whole group at a time."""

    step = GROUP

    def __init__(self, code: Code, name: str) -> None:
        self._code = code
        self._rows, self._overflow, self._bases = code.arrays(*(f"{name}_{part}" for part in PARTS), kind="i16")

    def store(self, at: Value, floats: Array, count: int) -> None:
        code, group, rounded = self._code, at // GROUP, self._code.scratch(GROUP // 2).of("bfloat")
        for start, size in code.spans(GROUP):
            rounded.store(start, floats.load(start), size)
        # Interleaving the halves lets one instruction turn either into float32.
        order = [nth // 2 + nth % 2 * code.lanes for nth in range(_VECTOR)]
        vectors = [(rounded + nth * _VECTOR).of("i16").raw(_VECTOR).shuffle(order) for nth in range(4)]
        base = (_largest([one & 0x7FFF for one in vectors]) | 1) - (2**_SPARE_SHIFT - 1)
        vectors = [one - base for one in vectors]
        # With its sign moved to the low end, the last vector's 12 bits lie together.
        last = (vectors[3] << 1) | (vectors[3] >> 15)
        for nth in range(3):
            self._rows[(group * 3 + nth) * _VECTOR] = vectors[nth] & ~_SPARE | _to_spare(last, nth)
        overflow, self._bases[group] = _from_spares(vectors), base
        with code.when(_largest([overflow]).cast("zext", "i32") > 0):
            self._overflow[group * _VECTOR], self._bases[group] = overflow, base | 1

    def load(self, at: Value, count: int, end: Value) -> list[Value]:
        code, group = self._code, at // GROUP
        # An overflow that had to come from memory would take as long as fifty groups.
        later = (group + _GROUPS_AHEAD).at_most(end // GROUP - 1)
        (self._bases + later + 2 * _GROUPS_AHEAD).prefetch()
        (self._overflow + later * _VECTOR).prefetch_if((self._bases[later] & 1) > 0)
        base, stored = self._bases[group], [(self._rows + (group * 3 + nth) * _VECTOR).raw(_VECTOR) for nth in range(3)]
        last = _from_spares(stored)
        vectors = [code.variable(one + base) for one in (*(one & ~_SPARE for one in stored), last >> 1 | last << 15)]
        with code.when((base & 1) > 0):
            overflow = (self._overflow + group * _VECTOR).raw(_VECTOR)
            for nth, vector in enumerate(vectors):
                vector.value += _to_spare(overflow, nth) - 1
        pairs = [vector.value.bits_as("i32", code.lanes) for vector in vectors]
        return [half.bits_as("float") for pair in pairs for half in (pair << 16, pair & -(2**16))]

    def prefetch(self, at: Value, count: int) -> None:
        (self._rows + at // 4 * 3).prefetch(count * 3 // 4)


def _largest(vectors: list[Value]) -> Value:
    """As unsigned numbers."""
    code = vectors[0].listing
    largest = reduce(lambda one, other: code.call(f"llvm.umax.v{_VECTOR}i16", one, one, other), vectors)
    return code.call(f"llvm.vector.reduce.umax.v{_VECTOR}i16", code.constant("i16", 0), largest)


def _to_spare(source: Value, nth: int) -> Value:
    """The `nth` four bits of `source`, moved to the spare bits."""
    return ((source >> 4 * nth) << _SPARE_SHIFT) & _SPARE


def _from_spares(sources: list[Value]) -> Value:
    parts = [((one & _SPARE) >> _SPARE_SHIFT) << 4 * nth for nth, one in enumerate(sources)]
    return reduce(lambda one, other: one | other, parts)
